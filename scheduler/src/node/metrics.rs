//! What a node tells its operators: metrics, and whether it can work.

use std::fmt::Display;
use std::time::Duration;

use baton_common::etcd::Etcd;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

use crate::clock::elapsed;
use crate::{Run, RunState};

pub(crate) struct Metrics {
    pub partitions: Gauge,
    pub running: Gauge,
    pub sessions: Counter,
    runs: Family<[(&'static str, &'static str); 1], Counter>,
    lateness: Histogram,
    jobs: Gauge,
    set_aside: Gauge,
    etcd_size: Gauge,
}

/// Why the node cannot work, if it cannot.
pub(crate) struct Health(Mutex<Result<(), String>>);

impl Metrics {
    pub fn new() -> Self {
        use RunState::{Failed, Lost, Skipped, Succeeded, TimedOut};
        let runs = Family::<_, Counter>::default();
        // Present from the start, or Prometheus would see no increase at the first failure.
        for state in [Succeeded, Failed, TimedOut, Lost, Skipped] {
            runs.get_or_create(&[("state", state.name())]).inc_by(0);
        }
        Self {
            partitions: Gauge::default(),
            running: Gauge::default(),
            sessions: Counter::default(),
            runs,
            lateness: Histogram::new(exponential_buckets(0.001, 2.0, 20)),
            jobs: Gauge::default(),
            set_aside: Gauge::default(),
            etcd_size: Gauge::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("scheduler");
        registry.register("runs", "Run records written, by state", self.runs.clone());
        registry.register("running", "Runs claimed and not yet recorded", self.running.clone());
        registry.register("partitions_owned", "Partition locks held", self.partitions.clone());
        registry.register("sessions", "Times this node has joined", self.sessions.clone());
        registry.register("jobs", "Jobs known to this node", self.jobs.clone());
        registry.register("jobs_set_aside", "Jobs that cannot be read", self.set_aside.clone());
        let help = "From an occurrence falling due to the start of its first attempt";
        registry.register_with_unit("lateness", help, Unit::Seconds, self.lateness.clone());
        let help = "The size of etcd's database, which its quota limits";
        registry.register_with_unit("etcd_size", help, Unit::Bytes, self.etcd_size.clone());
    }

    pub fn count_run(&self, state: RunState) {
        self.runs.get_or_create(&[("state", state.name())]).inc();
    }

    pub fn count_jobs(&self, (jobs, set_aside): (usize, usize)) {
        self.jobs.set(jobs as i64);
        self.set_aside.set(set_aside as i64);
    }

    pub fn note_start(&self, run: &Run, now: Timestamp) {
        if run.attempt == 1 {
            self.lateness.observe(elapsed(run.scheduled_at, now).as_secs_f64());
        }
    }

    /// Keeps the size of etcd up to date, for ever.
    pub async fn follow_etcd_size<Never>(&self, etcd: &Etcd) -> Never {
        loop {
            if let Ok(status) = etcd.call(async |mut client| client.status().await).await {
                self.etcd_size.set(status.db_size());
            }
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
    }
}

impl Health {
    pub fn new() -> Self {
        Self(Mutex::new(Err("the node is starting".to_owned())))
    }

    pub fn check(&self) -> Result<(), String> {
        self.0.lock().clone()
    }

    /// Logs only a change, so a retry loop does not flood the log.
    pub fn fail(&self, why: &dyn Display) {
        let fault = Err(why.to_string());
        if std::mem::replace(&mut *self.0.lock(), fault.clone()) != fault {
            tracing::error!("cannot work: {why}");
        }
    }

    pub fn mend(&self) {
        if std::mem::replace(&mut *self.0.lock(), Ok(())).is_err() {
            tracing::info!("ready");
        }
    }
}
