//! What `/metrics` reports. No label names an item or a buyer, so their number is bounded.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone)]
pub struct Metrics {
    pub purchases: Labelled,
    pub latency: Histogram,
    pub batch_size: Histogram,
    pub busy_items: Gauge,
    pub refused_commits: Labelled,
    in_critical_section: Gauge,
    pub notifications: Labelled,
    pub notification_age: Histogram,
    pub backlog_events: Gauge,
    pub backlog_items: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            purchases: Family::default(),
            latency: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
            batch_size: Histogram::new(exponential_buckets(1.0, 2.0, 11)),
            busy_items: Gauge::default(),
            refused_commits: Family::default(),
            in_critical_section: Gauge::default(),
            notifications: Family::default(),
            notification_age: Histogram::new(exponential_buckets(0.25, 4.0, 8)),
            backlog_events: Gauge::default(),
            backlog_items: Gauge::default(),
        };
        let (ours, shared) = (registry.sub_registry_with_prefix("seckill"), metrics.clone());
        ours.register("purchases", "Purchases answered, by outcome", shared.purchases);
        ours.register("purchase_seconds", "Time taken to answer a purchase", shared.latency);
        ours.register("batch_size", "Purchases decided together", shared.batch_size);
        ours.register("busy_items", "Items that have a seller task", shared.busy_items);
        ours.register("refused_commits", "Commits refused, by reason", shared.refused_commits);
        ours.register("in_critical_section", "Tasks inside --work", shared.in_critical_section);
        ours.register("notifications", "Attempts to deliver, by result", shared.notifications);
        ours.register("notification_age_seconds", "Age at each attempt", shared.notification_age);
        ours.register("backlog_events", "Events picked up, not delivered", shared.backlog_events);
        ours.register("backlog_items", "Items with orders not picked up", shared.backlog_items);
        metrics
    }

    /// Counts a task until the result is dropped, as it is when the task's client hangs up.
    pub fn enter_critical_section(&self) -> impl Drop {
        struct Inside<'a>(&'a Gauge);
        impl Drop for Inside<'_> {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        self.in_critical_section.inc();
        Inside(&self.in_critical_section)
    }
}
