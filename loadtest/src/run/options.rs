//! The flags that every workload takes.

use std::path::PathBuf;
use std::time::Duration;

use baton_common::cli::parse_duration;

use crate::faults::{Choice, Fault};
use crate::{Error, Result};

const MOST_NODES: usize = 32;
pub(crate) const LONGEST_RUN: Duration = Duration::from_secs(24 * 3600);

/// How long, on how many nodes, under which faults, and what counts as too slow.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Run")]
pub struct Options {
    /// How many processes to start
    #[arg(long, default_value_t = 3, value_name = "N")]
    pub nodes: usize,
    /// How long to apply load; lengthened so that each fault happens once [default: 10s]
    #[arg(long, value_parser = parse_duration, value_name = "DUR")]
    pub duration: Option<Duration>,
    /// The TTL of locks and leases
    #[arg(long, default_value = "2s", value_parser = parse_duration, value_name = "DUR")]
    pub ttl: Duration,
    /// Faults to inject, one at a time: kill, pause, partition, delay, lost-reply, store-restart,
    /// failover, clock-skew, or all
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub faults: Vec<Choice>,
    /// Repeats an earlier run's faults and traffic [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The run folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Fail if the 99th percentile of latency is above this
    #[arg(long, value_parser = parse_duration, value_name = "DUR")]
    pub max_p99: Option<Duration>,
    /// Fail below this many answers a second; busy and unknown do not count
    #[arg(long, value_name = "N")]
    pub min_rate: Option<f64>,
    /// The `loadtest` executable to run as each node, if it is not the running program.
    #[arg(skip)]
    pub program: Option<PathBuf>,
    /// Faults that a script will force. The stack is made ready for them, and none is scheduled.
    #[arg(skip)]
    pub scripted: Vec<Fault>,
}

impl Default for Options {
    fn default() -> Self {
        crate::cli::defaults()
    }
}

impl Options {
    pub(super) fn validate(&self) -> Result<()> {
        let is_a_span = |span: Duration| span >= Duration::from_millis(1) && span <= LONGEST_RUN;
        require((1..=MOST_NODES).contains(&self.nodes), "--nodes must be from 1 to 32")?;
        require(self.duration.is_none_or(is_a_span), "--duration must be from 1ms to 24h")?;
        require(is_a_span(self.ttl), "--ttl must be from 1ms to 24h")?;
        let is_a_rate = |rate: f64| rate.is_finite() && rate > 0.0;
        require(self.min_rate.is_none_or(is_a_rate), "--min-rate must be above 0")
    }

    /// The flags that give these options again.
    pub(super) fn flags(&self) -> Vec<String> {
        let usual = Self::default();
        let span = |name, span| format!("--{name} {}", crate::text::flag_duration(span));
        let faults: Vec<_> = self.faults.iter().map(Choice::to_string).collect();
        let flags = [
            (self.nodes != usual.nodes).then(|| format!("--nodes {}", self.nodes)),
            self.duration.map(|duration| span("duration", duration)),
            (self.ttl != usual.ttl).then(|| span("ttl", self.ttl)),
            (!faults.is_empty()).then(|| format!("--faults {}", faults.join(","))),
            self.max_p99.map(|limit| span("max-p99", limit)),
            self.min_rate.map(|rate| format!("--min-rate {rate}")),
        ];
        flags.into_iter().flatten().collect()
    }
}

/// Wrong usage, unless the value of `flag` would fit in a run.
pub(crate) fn require_fits(flag: &str, span: Duration) -> Result<()> {
    require(span <= LONGEST_RUN, &format!("{flag} must be at most 24h"))
}

/// Wrong usage, with this message, unless `holds`.
pub(crate) fn require(holds: bool, message: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Usage(message.to_owned())) }
}
