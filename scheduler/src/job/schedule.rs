//! When a job falls due. An occurrence is a UTC instant, so every node computes the same ones.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;
use jiff::Timestamp;

use super::Cron;
use crate::clock::whole_millisecond;

/// When a job falls due. Times count in whole milliseconds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Schedule {
    Cron(Cron),
    /// At `anchor` and each `period` after it, however long runs take. Without an anchor, counted
    /// from when the schedule is saved.
    Every {
        period: Duration,
        anchor: Option<Timestamp>,
    },
    /// Once.
    At(Timestamp),
}

impl Schedule {
    /// Each `period`, counted from when the job is saved.
    pub fn every(period: Duration) -> Self {
        Self::Every { period, anchor: None }
    }

    /// The first occurrence after `time`, for a schedule that was saved at `saved_at`.
    pub(crate) fn next_after(&self, time: Timestamp, saved_at: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron(cron) => cron.next_after(time),
            Self::At(at) => Some(whole_millisecond(*at)).filter(|at| *at > time),
            Self::Every { period, anchor } => {
                let anchor = anchor.unwrap_or(saved_at).as_millisecond();
                let period = i64::try_from(period.as_millis()).ok()?;
                let passed = (time.as_millisecond() - anchor).checked_div_euclid(period)?;
                Timestamp::from_millisecond(anchor + (passed + 1).max(0) * period).ok()
            }
        }
    }

    /// The last occurrence up to `limit`, given one that is no later. Takes logarithmic time,
    /// however many lie between.
    pub(crate) fn last_up_to(
        &self,
        mut limit: Timestamp,
        mut known: Timestamp,
        saved_at: Timestamp,
    ) -> Timestamp {
        let next = |time, limit| self.next_after(time, saved_at).filter(|next| *next <= limit);
        while let Some(later) = next(known, limit) {
            let middle = whole_millisecond(later + limit.duration_since(later) / 2);
            (known, limit) = next(middle, limit).map_or((later, middle), |later| (later, limit));
        }
        known
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron(cron) => write!(f, "{} ({})", cron.expression(), cron.zone_name()),
            Self::Every { period, .. } => write!(f, "every {}", format_duration(*period)),
            Self::At(time) => write!(f, "at {time}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millisecond: i64) -> Timestamp {
        Timestamp::from_millisecond(millisecond).unwrap()
    }

    #[test]
    fn an_interval_counts_from_its_anchor() {
        let period = Duration::from_millis(300);
        assert_eq!(Schedule::every(period).next_after(at(1000), at(1000)), Some(at(1300)));
        assert_eq!(Schedule::every(period).next_after(at(1599), at(1000)), Some(at(1600)));
        let anchored = Schedule::Every { period, anchor: Some(at(5000)) };
        assert_eq!(anchored.next_after(at(1000), at(1000)), Some(at(5000)));
        assert_eq!(anchored.next_after(at(5000), at(1000)), Some(at(5300)));
    }

    #[test]
    fn bisection_finds_what_a_walk_finds() {
        let cron = Schedule::Cron(Cron::new("3,4,50 */7 * * * *", "UTC").unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        for schedule in [cron, Schedule::every(Duration::from_millis(70_001))] {
            let next = |time: &Timestamp| schedule.next_after(*time, at(0));
            let first = next(&at(0)).unwrap();
            for _ in 0..200 {
                let limit = at(random.i64(first.as_millisecond()..9_000_000));
                let walk = std::iter::successors(Some(first), next).take_while(|t| *t <= limit);
                assert_eq!(Some(schedule.last_up_to(limit, first, at(0))), walk.last());
            }
        }
    }
}
