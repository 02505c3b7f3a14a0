//! How much happened, and how fast, for each outcome over time.
//!
//! Memory depends on the length of the run, not on the number of operations.

use std::ops::Range;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::run::{Manifest, Micros};

/// The grain at which work is placed against faults.
pub(crate) const TICK_US: Micros = 10_000;
/// A run is cut into at most about this many intervals, for charts and the latency log.
const INTERVALS: Micros = 100;

/// How an operation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    /// What it counts as.
    pub kind: Kind,
    /// One word, as it appears in tables.
    pub name: &'static str,
}

/// What an outcome counts as. A fast refusal must never pass for throughput.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// What the system is for: a sale, a run, a hold.
    Work,
    /// A true answer that changed nothing, such as "sold out".
    Refusal,
    /// No answer to the question: busy, unknown, lost.
    Failure,
}

impl Outcome {
    /// An outcome that is real work.
    pub const fn work(name: &'static str) -> Self {
        Self { name, kind: Kind::Work }
    }

    /// An outcome that is a true refusal.
    pub const fn refusal(name: &'static str) -> Self {
        Self { name, kind: Kind::Refusal }
    }

    /// An outcome that answers nothing.
    pub const fn failure(name: &'static str) -> Self {
        Self { name, kind: Kind::Failure }
    }
}

/// The counts and latencies of a run.
pub struct Measures {
    /// When the load ran.
    pub load: Range<Micros>,
    /// The length of each interval.
    pub interval_us: Micros,
    /// One for each outcome seen: work, then refusals, then failures.
    pub series: Vec<Series>,
}

/// The counts and latencies of one outcome.
pub struct Series {
    /// Which outcome.
    pub outcome: Outcome,
    /// The latencies of the operations that ended in each interval.
    pub intervals: Vec<Histogram<u64>>,
    ticks: Vec<u32>,
}

impl Measures {
    /// No operations yet.
    pub fn new(manifest: &Manifest) -> Self {
        let load = manifest.began_us..manifest.ended_us.max(manifest.began_us + 1);
        let shortest = (load.end - load.start) / INTERVALS;
        let interval_us = round_steps(TICK_US).find(|&step| step >= shortest).unwrap_or(shortest);
        Self { load, interval_us, series: Vec::new() }
    }

    /// Records an operation that ended at `at_us`. Those drained after the load count at its end.
    pub fn record(&mut self, outcome: Outcome, at_us: Micros, latency_us: Micros) {
        let since = at_us.clamp(self.load.start, self.load.end - 1) - self.load.start;
        let place = self.series.iter().position(|series| series.outcome == outcome);
        let place = place.unwrap_or_else(|| self.add(outcome));
        let series = &mut self.series[place];
        series.ticks[(since / TICK_US) as usize] += 1;
        let interval = ((since / self.interval_us) as usize).min(series.intervals.len() - 1);
        record(&mut series.intervals[interval], latency_us);
    }

    /// How many operations of these kinds ended within `when`, to the nearest 10 ms.
    pub fn count(&self, kinds: &[Kind], when: Range<Micros>) -> u64 {
        let tick = |at: Micros| at.saturating_sub(self.load.start).div_ceil(TICK_US) as usize;
        let chosen = self.series.iter().filter(|series| kinds.contains(&series.outcome.kind));
        let ticks = chosen.flat_map(|s| s.ticks.iter().take(tick(when.end)).skip(tick(when.start)));
        ticks.copied().map(u64::from).sum()
    }

    /// The latencies of every operation.
    pub fn overall(&self) -> Histogram<u64> {
        merge(self.series.iter().flat_map(|series| &series.intervals))
    }

    /// When each interval was. The last takes in the remainder, which alone would be too short.
    pub fn intervals(&self) -> impl ExactSizeIterator<Item = Range<Micros>> {
        let count = ((self.load.end - self.load.start) / self.interval_us).max(1) as usize;
        let start = |index: usize| self.load.start + index as Micros * self.interval_us;
        (0..count).map(move |i| start(i)..if i + 1 == count { self.load.end } else { start(i + 1) })
    }

    /// The latencies of every operation that ended in one interval.
    pub fn during(&self, interval: usize) -> Histogram<u64> {
        merge(self.series.iter().map(|series| &series.intervals[interval]))
    }

    /// How long the load ran.
    pub fn seconds(&self) -> f64 {
        (self.load.end - self.load.start) as f64 / 1e6
    }

    fn add(&mut self, outcome: Outcome) -> usize {
        let length = self.load.end - self.load.start;
        let series = Series {
            outcome,
            intervals: vec![histogram(); self.intervals().len()],
            ticks: vec![0; length.div_ceil(TICK_US) as usize],
        };
        let place = self.series.partition_point(|other| other.outcome < outcome);
        self.series.insert(place, series);
        place
    }
}

/// An empty histogram of microseconds, exact to three digits, that grows as needed.
pub fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three significant digits are allowed")
}

/// Records a latency, growing the histogram to hold it.
pub fn record(histogram: &mut Histogram<u64>, latency_us: Micros) {
    if histogram.record(latency_us).is_err() {
        histogram.saturating_record(latency_us);
    }
}

/// The sum of some histograms.
pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Histogram<u64>>) -> Histogram<u64> {
    parts.into_iter().fold(histogram(), |sum, part| sum + part)
}

/// 1, 2, 5, 10, 20, 50 ... times `unit`.
pub(crate) fn round_steps(unit: u64) -> impl Iterator<Item = u64> {
    let decades = std::iter::successors(Some(unit), |decade| decade.checked_mul(10));
    decades.flat_map(|decade| [1, 2, 5].map(|step| decade.saturating_mul(step)))
}
