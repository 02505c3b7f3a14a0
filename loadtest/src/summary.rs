//! The result of a run, as `summary.json` holds it and `--json` prints it.

use std::fmt;
use std::path::PathBuf;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::measures::round_steps;
use crate::report::terminal;
use crate::run::{Micros, Workload};
use crate::verdict::{Check, Status, Verdict};
use crate::{faults, text};

/// Everything that was concluded about a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The version of this document's layout.
    pub format: u32,
    /// Pass, fail or inconclusive.
    pub verdict: Verdict,
    /// What was put under load.
    pub workload: Workload,
    /// The set-up in a line.
    pub title: String,
    /// The command that repeats the run.
    pub command: String,
    /// What the faults and the traffic were drawn from.
    pub seed: u64,
    /// The run folder.
    pub folder: PathBuf,
    /// What the latencies are of, such as "lateness".
    pub latency_name: String,
    /// All operations together.
    pub total: Tally,
    /// The operations by outcome.
    pub outcomes: Vec<Tally>,
    /// The operations by stretch of the run, such as before and after the sell-out.
    pub phases: Vec<Tally>,
    /// At a fixed rate, all operations timed from their real send rather than the planned one.
    pub service_time: Option<Tally>,
    /// Figures particular to the workload, as name and value.
    pub facts: Vec<(String, String)>,
    /// What a reader must know before trusting the figures.
    pub warnings: Vec<String>,
    /// The faults that were injected.
    pub faults: Vec<faults::Record>,
    /// Every check, made or not.
    pub checks: Vec<Check>,
}

/// The count, rate and latency of some operations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    /// Which operations.
    pub name: String,
    /// How many.
    pub count: u64,
    /// Over how long.
    pub seconds: f64,
    /// How many a second.
    pub per_second: f64,
    /// How long they took.
    pub latency: Latency,
    /// How many took how long, from the first bin in use to the last.
    pub histogram: Vec<Bin>,
}

/// Percentiles of latency.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    /// The mean.
    pub mean_us: Micros,
    /// The median.
    pub p50_us: Micros,
    /// The 90th percentile.
    pub p90_us: Micros,
    /// The 99th percentile.
    pub p99_us: Micros,
    /// The 99.9th percentile.
    pub p999_us: Micros,
    /// The worst.
    pub max_us: Micros,
}

/// One bar of a histogram.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bin {
    /// Its upper bound.
    pub up_to_us: Micros,
    /// How many operations fell above the bin before, and within this one.
    pub count: u64,
}

impl Summary {
    /// The operations that ended this way, if there were any.
    pub(crate) fn outcome(&self, name: &str) -> Option<&Tally> {
        self.outcomes.iter().find(|tally| tally.name == name)
    }

    /// How many operations ended this way.
    pub fn count(&self, name: &str) -> u64 {
        self.outcome(name).map_or(0, |tally| tally.count)
    }

    /// How many operations a second ended this way.
    pub fn rate(&self, name: &str) -> f64 {
        self.outcome(name).map_or(0.0, |tally| tally.per_second)
    }

    /// The value of one of the workload's own figures.
    pub fn fact(&self, name: &str) -> Option<&str> {
        self.facts.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The check of this name.
    pub fn check(&self, name: &str) -> Option<&Check> {
        self.checks.iter().find(|check| check.name == name)
    }

    /// The checks that have this status.
    pub fn checks_that(&self, status: Status) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(move |check| check.status == status)
    }

    /// Every row of the table of figures.
    pub(crate) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        let total = (self.outcomes.len() != 1).then_some(&self.total);
        self.outcomes.iter().chain(total).chain(&self.service_time).chain(&self.phases)
    }

    /// The reason for the verdict, in a line.
    pub fn reason(&self) -> String {
        let list = |status| {
            let names: Vec<_> =
                self.checks_that(status).map(|check| format!("“{}”", check.name)).collect();
            names.join(", ")
        };
        match self.verdict {
            Verdict::Pass => format!("all {} checks held", self.checks_that(Status::Held).count()),
            Verdict::Fail => format!("violated {}", list(Status::Violated)),
            Verdict::Inconclusive => format!("could not show {}", list(Status::Unmade)),
        }
    }
}

impl fmt::Display for Summary {
    /// The whole result, as the command prints it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&terminal::summary(self))
    }
}

impl Tally {
    /// The heads of its cells.
    pub(crate) const COLUMNS: [&str; 8] =
        ["", "count", "per second", "p50", "p90", "p99", "p99.9", "max"];

    /// The tally as a row of a table.
    pub(crate) fn cells(&self) -> Vec<String> {
        let Latency { p50_us, p90_us, p99_us, p999_us, max_us, .. } = self.latency;
        let counts = [self.name.clone(), text::count(self.count), text::number(self.per_second)];
        counts
            .into_iter()
            .chain([p50_us, p90_us, p99_us, p999_us, max_us].map(text::span))
            .collect()
    }

    /// Sums up the latencies of operations that took place over `seconds`.
    pub(crate) fn new(name: &str, latencies: &Histogram<u64>, seconds: f64) -> Self {
        let at = |quantile| latencies.value_at_quantile(quantile);
        Self {
            name: name.to_owned(),
            count: latencies.len(),
            seconds,
            per_second: latencies.len() as f64 / seconds.max(1e-6),
            latency: Latency {
                mean_us: latencies.mean() as Micros,
                p50_us: at(0.5),
                p90_us: at(0.9),
                p99_us: at(0.99),
                p999_us: at(0.999),
                max_us: latencies.max(),
            },
            histogram: bins(latencies),
        }
    }
}

fn bins(latencies: &Histogram<u64>) -> Vec<Bin> {
    let mut bins = Vec::new();
    let mut counted = 0;
    for up_to_us in round_steps(10) {
        if counted == latencies.len() {
            break;
        }
        let count = latencies.count_between(0, up_to_us) - counted;
        counted += count;
        if counted > 0 {
            bins.push(Bin { up_to_us, count });
        }
    }
    bins
}
