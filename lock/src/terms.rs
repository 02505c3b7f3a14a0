//! What a caller asks for, and the timing that follows from a TTL.
//!
//! All times are local and monotonic. The one assumption is that, over a TTL, our clock is not
//! slower than the store's by more than a tenth.

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

const TTLS: RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_hours(24);

/// The conditions on which a lock is taken and kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    pub ttl: Duration,
    /// Whether to queue for a lock that is busy.
    pub waits: bool,
    /// Whether a held lock is renewed without being asked.
    pub renews: bool,
    pub max_hold: Option<Duration>,
}

/// The store keeps our place for at least `ttl` from when we *sent* the request that it accepted.
#[derive(Debug, Clone, Copy)]
pub struct Lease {
    pub sent: Instant,
    pub ttl: Duration,
}

impl Terms {
    pub const DEFAULT: Self =
        Self { ttl: Duration::from_secs(10), waits: true, renews: true, max_hold: None };

    pub fn check(&self) -> Result<(), Error> {
        if !TTLS.contains(&self.ttl) {
            return Err(Error::Invalid(format!("a TTL is from 50ms to 24h, not {:?}", self.ttl)));
        }
        Ok(())
    }
}

impl Lease {
    /// A lease for a request that is about to be sent.
    pub fn from_now(ttl: Duration) -> Self {
        Self { sent: Instant::now(), ttl }
    }

    pub fn renewal(self) -> Instant {
        self.sent + self.ttl / 3
    }

    /// When a holder must stop.
    pub fn deadline(self) -> Instant {
        self.expiry() - self.margin()
    }

    /// The earliest that the store may give the lock to another.
    pub fn expiry(self) -> Instant {
        self.sent + self.ttl
    }

    /// Covers clock drift, and gives a holder time to stop.
    pub fn margin(self) -> Duration {
        self.ttl / 10
    }
}

/// How long one request may take: short enough that a renewal which hangs leaves time for another.
pub fn request_timeout(ttl: Duration) -> Duration {
    (ttl / 3).clamp(Duration::from_millis(300), Duration::from_secs(3))
}

/// The pause after so many failures in a row. Jitter keeps clients from returning in step.
pub fn pause_after(failures: u32) -> Duration {
    let longest = Duration::from_millis(4 << failures.min(6));
    longest.mul_f64(rand::random_range(0.5..1.0))
}
