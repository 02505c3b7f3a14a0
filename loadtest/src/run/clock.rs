//! One time line for a whole run.
//!
//! It is the system's monotonic clock, so every process on this machine reads the same time and a
//! step of the wall clock cannot reorder a history.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// Microseconds: a time since the run began, or a length of time.
pub type Micros = u64;

/// A length of time in microseconds.
pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// The run's clock. Pass it to another process as text.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    monotonic_origin_us: u64,
    unix_origin_us: i64,
}

impl Clock {
    /// A clock that reads zero now.
    pub fn start() -> Self {
        Self {
            monotonic_origin_us: monotonic_us(),
            unix_origin_us: jiff::Timestamp::now().as_microsecond(),
        }
    }

    /// The time since the run began.
    pub fn now(&self) -> Micros {
        monotonic_us().saturating_sub(self.monotonic_origin_us)
    }

    /// The wall-clock time at which it read zero.
    pub fn origin_unix_us(&self) -> i64 {
        self.unix_origin_us
    }
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.monotonic_origin_us, self.unix_origin_us)
    }
}

impl FromStr for Clock {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (monotonic, unix) = text.split_once('@').unwrap_or((text, ""));
        Ok(Self { monotonic_origin_us: monotonic.parse()?, unix_origin_us: unix.parse()? })
    }
}

fn monotonic_us() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("POSIX requires a monotonic clock");
    micros(now.into())
}
