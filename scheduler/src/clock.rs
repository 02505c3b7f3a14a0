//! The wall clock, in whole milliseconds like every stored time.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

pub(crate) const TICK: SignedDuration = SignedDuration::from_millis(1);

/// The system's clock, skewed only for experiments.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clock {
    pub offset: SignedDuration,
}

impl Clock {
    pub fn now(self) -> Timestamp {
        whole_millisecond(self.exact())
    }

    /// Sleeps until `time`, or for a second if that is sooner, since the clock may step meanwhile.
    pub async fn nap_until(self, time: Option<Timestamp>) {
        const LONGEST: Duration = Duration::from_secs(1);
        let left = time.map_or(LONGEST, |time| elapsed(self.exact(), time).min(LONGEST));
        if !left.is_zero() {
            // Tokio's timers ring up to two milliseconds late, which is longer than a claim takes.
            futures_timer::Delay::new(left).await;
        }
    }

    fn exact(self) -> Timestamp {
        Timestamp::now() + self.offset
    }
}

/// The time from `from` to `to`, or zero if the clock went back.
pub(crate) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// Whether a job's cursor is further in the future than ordinary skew explains.
pub(crate) fn is_ahead(cursor: Option<Timestamp>, now: Timestamp) -> bool {
    cursor.is_some_and(|cursor| elapsed(now, cursor) > Duration::from_mins(1))
}

pub(crate) fn whole_millisecond(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}
