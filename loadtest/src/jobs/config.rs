//! What a `jobs` run can be asked for.

use std::time::Duration;

use baton_common::cli::parse_duration;
use baton_common::url::{StoreKind, StoreUrl};
use url::Url;

use crate::Result;
use crate::run::{Options, require, require_fits};
use crate::text::flag_duration;

const MOST_JOBS: i64 = 100_000;
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// Enough for a short job to be over, and its lock gone, before the late node wants to run it.
const TEXTBOOK_LATENESS: Duration = Duration::from_millis(300);

/// The set-up of a `jobs` run.
#[derive(clap::Args, Clone, Debug)]
pub struct Config {
    /// Which scheduler to run
    #[arg(long, default_value = "baton", ignore_case = true)]
    pub strategy: Strategy,
    /// How many jobs, spread evenly over the period
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_JOBS))]
    pub jobs: u32,
    /// How often each job is due
    #[arg(long, default_value = "1s", value_parser = parse_duration, value_name = "DUR")]
    pub every: Duration,
    /// How long each run takes
    #[arg(long, default_value = "20ms", value_parser = parse_duration, value_name = "DUR")]
    pub work: Duration,
    /// How far the last node's clock is behind [default: 300ms for textbook, otherwise 0s]
    #[arg(long, value_parser = parse_duration, value_name = "DUR")]
    pub late: Option<Duration>,
    /// Your own etcd. The run keeps to a prefix of its own there, and removes it
    #[arg(long, env = "BATON_ETCD", hide_env_values = true, value_name = "URL")]
    pub etcd: Option<StoreUrl>,
    /// Start no nodes: give temporary HTTP jobs to those that are running on --etcd
    #[arg(long, requires_all = ["etcd", "witness_url"], conflicts_with_all = ["strategy", "late"])]
    pub attach: bool,
    /// How those nodes reach this program, such as http://127.0.0.1:9900. It listens on that port
    #[arg(long, env = "BATON_WITNESS_URL", value_name = "URL")]
    pub witness_url: Option<Url>,
    /// The flags that every workload takes.
    #[command(flatten)]
    pub options: Options,
}

/// The scheduler under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Strategy {
    /// Claims each occurrence
    Baton,
    /// Locks the job's name while it runs, as the article does. Broken on purpose
    Textbook,
}

impl Default for Config {
    fn default() -> Self {
        crate::cli::defaults()
    }
}

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        require_fits("--work", self.work)?;
        require_fits("--every", self.every)?;
        require_fits("--late", self.lateness())?;
        require(
            self.options.ttl >= Duration::from_secs(2),
            "--ttl must be at least 2s, as etcd's leases are",
        )?;
        let is_etcd = self.etcd.as_ref().is_none_or(|url| url.kind == StoreKind::Etcd);
        require(is_etcd, "--etcd must start with etcd://, http:// or https://")?;
        let is_http = self.witness_url.as_ref().is_none_or(|url| url.scheme() == "http");
        require(is_http, "--witness-url must start with http://")?;
        let is_a_period =
            self.every >= SHORTEST_PERIOD && self.every.subsec_nanos().is_multiple_of(1_000_000);
        require(is_a_period, "--every must be a whole number of milliseconds, and at least 10ms")
    }

    pub(super) fn is_textbook(&self) -> bool {
        self.strategy == Strategy::Textbook
    }

    pub(super) fn lateness(&self) -> Duration {
        self.late.unwrap_or(if self.is_textbook() { TEXTBOOK_LATENESS } else { Duration::ZERO })
    }

    /// The flags that give this set-up again, without any password.
    pub(super) fn flags(&self) -> String {
        let (every, work) = (flag_duration(self.every), flag_duration(self.work));
        let flags = [
            self.is_textbook().then(|| "--strategy textbook".into()),
            Some(format!("--jobs {} --every {every} --work {work}", self.jobs)),
            self.late.map(|late| format!("--late {}", flag_duration(late))),
            self.etcd.as_ref().map(|url| format!("--etcd {url}")),
            self.attach.then(|| "--attach".into()),
            self.witness_url.as_ref().map(|url| format!("--witness-url {url}")),
        ];
        flags.into_iter().flatten().collect::<Vec<String>>().join(" ")
    }
}
