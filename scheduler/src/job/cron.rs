//! Cron expressions with Vixie cron's rules.
//!
//! `croner` matches wall-clock times. This layer adds the two rules on which it differs:
//! - The two day fields are ORed, unless either starts with `*`.
//! - A job is *fixed-time* unless its minute or hour field starts with `*`. A fixed time in a
//!   daylight-saving gap runs when the gap ends, and in a repeated hour on the first pass only.
//!   Other jobs follow the clock.

use std::sync::Arc;

use croner::parser::{CronParser, Year};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Timestamp, civil};

use crate::{Error, Result};

const LONGEST_EXPRESSION: usize = 1024;

/// A cron expression in a time zone.
#[derive(Debug, Clone)]
pub struct Cron(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    expression: String,
    pattern: croner::Cron,
    zone: TimeZone,
    fixed_time: bool,
}

impl Cron {
    /// Reads five fields, six with seconds first, or a macro such as `@daily`. `zone` is an IANA
    /// name such as `Europe/Paris`.
    pub fn new(expression: &str, zone: &str) -> Result<Self> {
        if expression.len() > LONGEST_EXPRESSION {
            let limit = format!("a cron expression is at most {LONGEST_EXPRESSION} bytes");
            return Err(Error::Invalid(limit));
        }
        let fields: Vec<&str> = expression.split_whitespace().collect();
        let expression = fields.join(" ");
        let bad =
            |why: String| Error::Invalid(format!("bad cron expression {expression:?}: {why}"));
        let starred = |field: &str| field.starts_with(['*', '?']);
        let (fixed_time, both_days) = match fields[..] {
            [name] if name.starts_with('@') && Self::is_macro(name) => {
                (!name.eq_ignore_ascii_case("@hourly"), false)
            }
            [minute, hour, day, _, weekday] | [_, minute, hour, day, _, weekday] => {
                (!starred(minute) && !starred(hour), starred(day) || starred(weekday))
            }
            _ => {
                let forms = "write five fields, six with seconds first, or one of";
                return Err(bad(format!("{forms} {}", MACROS.join(" "))));
            }
        };
        let parser =
            CronParser::builder().year(Year::Optional).dom_and_dow(both_days).sloppy_ranges(true);
        let pattern = parser.build().parse(&expression).map_err(|error| bad(error.to_string()))?;
        Ok(Self(Arc::new(Parsed { expression, pattern, zone: time_zone(zone)?, fixed_time })))
    }

    pub fn expression(&self) -> &str {
        &self.0.expression
    }

    pub fn zone(&self) -> &TimeZone {
        &self.0.zone
    }

    pub(crate) fn zone_name(&self) -> &str {
        self.zone().iana_name().unwrap_or("UTC")
    }

    /// The first occurrence after `time`, if there is any.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let Parsed { pattern, zone, fixed_time, .. } = &*self.0;
        let mut from = Timestamp::from_second(time.as_second() + 1).ok()?;
        // A transition may fall exactly on `from`, so the search starts in the offset before it.
        let (mut offset, mut offset_since) = (zone.to_offset(time), time);
        // Between two transitions, wall time and real time move together.
        loop {
            let wall = pattern.find_next_occurrence(&offset.to_datetime(from), true).ok()?;
            let found = offset.to_timestamp(wall).ok()?;
            match zone.following(offset_since).next().filter(|next| next.timestamp() <= found) {
                Some(transition) => {
                    (from, offset) = (transition.timestamp(), transition.offset());
                    offset_since = from;
                    let in_gap = wall < offset.to_datetime(from);
                    if *fixed_time && in_gap {
                        return Some(from);
                    }
                }
                None if *fixed_time && is_second_pass(zone, wall, offset) => {
                    from = Timestamp::from_second(found.as_second() + 1).ok()?;
                }
                None => return Some(found),
            }
        }
    }

    /// `croner` takes milliseconds to search as far as its last year, 5000. So this starts near the
    /// end, with room for the 28 years in which every date falls on every weekday.
    pub(crate) fn ever_fires(&self) -> bool {
        let near_the_end = civil::date(4970, 1, 1).at(0, 0, 0, 0);
        self.0.pattern.find_next_occurrence(&near_the_end, true).is_ok()
    }

    fn is_macro(name: &str) -> bool {
        MACROS.iter().any(|known| known.eq_ignore_ascii_case(name))
    }
}

const MACROS: [&str; 7] =
    ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];

impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        self.expression() == other.expression() && self.zone_name() == other.zone_name()
    }
}

impl Eq for Cron {}

pub(crate) fn time_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| {
        Error::Invalid(format!("unknown time zone {name:?}: use a name such as Europe/Paris"))
    })
}

fn is_second_pass(zone: &TimeZone, wall: civil::DateTime, offset: Offset) -> bool {
    let ambiguity = zone.to_ambiguous_timestamp(wall).offset();
    matches!(ambiguity, AmbiguousOffset::Fold { after, .. } if after == offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In 2027, Berlin skips 02:00-03:00 on 28 March and repeats it on 31 October.
    #[track_caller]
    fn check(expression: &str, after: &str, expected: &[&str]) {
        let cron = Cron::new(expression, "Europe/Berlin").unwrap();
        let mut time = after.parse().unwrap();
        for expected in expected {
            time = cron.next_after(time).unwrap();
            assert_eq!(time, expected.parse().unwrap(), "{expression}");
        }
    }

    #[test]
    fn a_fixed_time_in_the_gap_runs_once_when_the_gap_ends() {
        let expected = ["2027-03-28T03:00+02", "2027-03-29T02:10+02"];
        check("10,40 2 * * *", "2027-03-28T00:00+01", &expected);
        check("10,40 2 * * *", "2027-03-28T01:59:59.5+01", &expected);
    }

    #[test]
    fn a_fixed_time_in_the_repeated_hour_runs_on_the_first_pass_only() {
        let expected = ["2027-10-31T02:10+02", "2027-10-31T02:40+02", "2027-11-01T02:10+01"];
        check("10,40 2 * * *", "2027-10-31T00:00+02", &expected);
    }

    #[test]
    fn a_starred_time_follows_the_clock() {
        check("20 * * * *", "2027-03-28T01:30+01", &["2027-03-28T03:20+02"]);
        check("20 * * * *", "2027-10-31T02:00+02", &["2027-10-31T02:20+02", "2027-10-31T02:20+01"]);
    }

    #[test]
    fn day_fields_are_ored_unless_one_is_starred() {
        check(
            "0 0 13 * fri",
            "2027-01-09T00:00+01",
            &["2027-01-13T00:00+01", "2027-01-15T00:00+01"],
        );
        check("0 0 */2 * fri", "2027-01-02T00:00+01", &["2027-01-15T00:00+01"]);
    }

    #[test]
    fn the_rarest_schedules_fire_and_an_impossible_one_does_not() {
        let fires = |expression: &str| Cron::new(expression, "UTC").unwrap().ever_fires();
        // Each is a leap day that falls on one weekday.
        assert!((0..7).all(|weekday| fires(&format!("0 0 * 2 {weekday}#5"))));
        assert!(!fires("0 0 30 2 *"));
    }

    #[test]
    fn a_bad_expression_or_zone_is_named() {
        for expression in ["", "* * * *", "* * * * * * *", "61 * * * *", "@reboot", "é * * * *"] {
            let error = Cron::new(expression, "UTC").unwrap_err().to_string();
            assert!(error.contains(&format!("{expression:?}")), "{error}");
        }
        assert!(Cron::new("@daily", "Mars/Olympus").unwrap_err().to_string().contains("Olympus"));
    }
}
