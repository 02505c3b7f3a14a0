//! Prometheus metrics. No label holds a lock's name, so their number is fixed.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::{Error, Lost};

type ByReason = Family<[(&'static str, &'static str); 1], Counter>;

pub struct Metrics {
    pub wait: Histogram,
    pub contended: Counter,
    pub round_trips: Counter,
    hold: Histogram,
    held: Gauge,
    refused: ByReason,
    lost: ByReason,
}

impl Metrics {
    pub fn new() -> Self {
        let durations = || Histogram::new(exponential_buckets(0.0001, 4.0, 12));
        let metrics = Self {
            wait: durations(),
            contended: Counter::default(),
            round_trips: Counter::default(),
            hold: durations(),
            held: Gauge::default(),
            refused: Family::default(),
            lost: Family::default(),
        };
        // Present from the start, or Prometheus would see no increase at the first loss.
        for why in [Lost::Expired, Lost::Revoked, Lost::HeldTooLong] {
            metrics.count_lost(why, 0);
        }
        metrics
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("baton_lock");
        registry.register_with_unit("wait", "Time to a grant", Unit::Seconds, self.wait.clone());
        registry.register_with_unit("hold", "Time held", Unit::Seconds, self.hold.clone());
        registry.register("held", "Locks held now", self.held.clone());
        registry.register("contended", "Grants that had to queue", self.contended.clone());
        registry.register("refused", "Calls that got no lock", self.refused.clone());
        registry.register("lost", "Locks lost while held", self.lost.clone());
        registry.register("round_trips", "Requests sent to the store", self.round_trips.clone());
    }

    pub fn hold_began(&self) {
        self.held.inc();
    }

    pub fn hold_ended(&self, after: Duration) {
        self.held.dec();
        self.hold.observe(after.as_secs_f64());
    }

    pub fn refused(&self, error: &Error) {
        let reason = match error {
            Error::Busy => "busy",
            Error::TimedOut => "timed_out",
            Error::Unavailable(_) => "unavailable",
            _ => "other",
        };
        self.refused.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn lost(&self, why: Lost) {
        self.count_lost(why, 1);
    }

    fn count_lost(&self, why: Lost, locks: u64) {
        let reason = match why {
            Lost::Expired => "expired",
            Lost::Revoked => "revoked",
            Lost::HeldTooLong => "held_too_long",
        };
        self.lost.get_or_create(&[("reason", reason)]).inc_by(locks);
    }
}
