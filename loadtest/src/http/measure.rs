//! Load that is counted and timed but not recorded, for benchmarks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Engine, Exchange, Load, Request, Traffic};
use crate::run::Clock;
use crate::{Result, measures};

/// What came back.
#[derive(Clone, Debug)]
pub struct Tally {
    /// How many answers had each status. Requests with no answer count under 0.
    pub by_status: BTreeMap<u16, u64>,
    /// How many 2xx answers each target gave.
    pub by_target: Vec<u64>,
    /// The latency of every request, in microseconds.
    pub latencies: Histogram<u64>,
    /// From the first request to the last answer.
    pub elapsed: Duration,
}

/// Applies `load`. `write` is given each request's number, counted from 0.
pub async fn measure(
    load: &Load,
    write: impl Fn(u64, &mut Request) + Send + Sync + 'static,
) -> Result<Tally> {
    let tally = Mutex::new(Tally {
        by_status: BTreeMap::new(),
        by_target: vec![0; load.targets.len()],
        latencies: measures::histogram(),
        elapsed: Duration::ZERO,
    });
    let counting = Arc::new(Counting { write, sent: AtomicU64::new(0), tally });
    let engine = Engine::connect(load).await?;
    engine.drive(Clock::start(), &CancellationToken::new(), Arc::clone(&counting)).await?;
    Ok(counting.tally.lock().clone())
}

impl Tally {
    /// How many answers had this status.
    pub fn count(&self, status: u16) -> u64 {
        self.by_status.get(&status).copied().unwrap_or_default()
    }

    /// Answers a second with this status.
    pub fn rate(&self, status: u16) -> f64 {
        self.per_second(self.count(status))
    }

    /// Answers a second of any status.
    pub fn total_rate(&self) -> f64 {
        self.per_second(self.latencies.len() - self.count(0))
    }

    /// The latency at a quantile from 0 to 1.
    pub fn latency_ms(&self, quantile: f64) -> f64 {
        self.latencies.value_at_quantile(quantile) as f64 / 1e3
    }

    fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64().max(1e-6)
    }
}

struct Counting<F> {
    write: F,
    sent: AtomicU64,
    tally: Mutex<Tally>,
}

impl<F: Fn(u64, &mut Request) + Send + Sync + 'static> Traffic for Counting<F> {
    type Op = ();

    fn next(&self, _target: usize, request: &mut Request) -> Option<()> {
        (self.write)(self.sent.fetch_add(1, Relaxed), request);
        Some(())
    }

    fn done(&self, (): (), exchange: &Exchange<'_>) {
        let status = exchange.answer.map_or(0, |(status, _)| status);
        let mut tally = self.tally.lock();
        *tally.by_status.entry(status).or_default() += 1;
        tally.by_target[exchange.target] += u64::from((200..300).contains(&status));
        measures::record(
            &mut tally.latencies,
            exchange.done_us.saturating_sub(exchange.planned_us),
        );
        tally.elapsed = Duration::from_micros(exchange.done_us);
    }
}
