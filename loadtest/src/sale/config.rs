//! The flags of `loadtest sale`.

use std::time::Duration;

use baton_common::cli::parse_duration;
use baton_seckill::Strategy;
use url::Url;

use super::drops;
use super::history::{MOST_ITEMS, Setup};
use crate::Result;
use crate::faults::Fault;
use crate::run::{LONGEST_RUN, Options, require, require_fits};
use crate::stack::{Backend, Launch};
use crate::text::{flag_duration, flag_value, plural};

const AMPLE: u64 = 100_000_000;

/// What to sell, to whom, and on which servers.
#[derive(clap::Args, Clone)]
pub struct Config {
    /// How the nodes sell
    #[arg(long, default_value = "batched", ignore_case = true, conflicts_with = "target")]
    pub strategy: Strategy,
    /// Where the locks are; orders are always in Redis
    #[arg(long, default_value = "redis", ignore_case = true, conflicts_with = "target")]
    pub backend: Backend,
    /// Time added inside the critical section, to make races easy to see
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "DUR", conflicts_with = "target")]
    pub work: Duration,
    /// Check that every order is notified; --faults implies it
    #[arg(long, conflicts_with = "target")]
    pub notify: bool,
    /// Load this server, not private ones; repeat it for each node
    #[arg(
        long,
        env = "BATON_TARGET",
        value_name = "URL",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub target: Vec<Url>,
    /// The target's admin token, to create, read and remove items
    #[arg(long, env = "BATON_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub admin_token: Option<String>,

    /// Units of each item
    #[arg(long, default_value_t = AMPLE, value_name = "N", help_heading = "Load")]
    pub stock: u64,
    /// How many items
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Load")]
    pub items: u32,
    /// Have half the buyers chase a stream of tiny items, so that a sell-out is always under way;
    /// --faults implies it unless --stock is given
    #[arg(long, help_heading = "Load")]
    pub drops: bool,
    /// How unevenly buyers choose items: 0 is evenly, 1 is Zipf's law
    #[arg(long, default_value_t = 0.0, value_name = "S", help_heading = "Load")]
    pub skew: f64,
    /// How many buyers. The run ends when each has had a turn; with --duration or --faults they
    /// come round again [default: always a new one]
    #[arg(long, value_name = "N", help_heading = "Load")]
    pub buyers: Option<u32>,
    /// Purchases that a buyer makes at once on each turn
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Load")]
    pub clicks: u32,
    /// Each purchase is of 1 to this many units
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Load")]
    pub quantity: u16,
    /// The most units that a buyer may have [default: --quantity]
    #[arg(long, value_name = "N", help_heading = "Load")]
    pub per_buyer_limit: Option<u32>,
    /// Connections, in all, each with one request in flight
    #[arg(long, default_value_t = 100, value_name = "N", help_heading = "Load")]
    pub connections: usize,
    /// Requests a second, with latency counted from the planned time [default: as fast as answered]
    #[arg(long, value_name = "N", help_heading = "Load")]
    pub rate: Option<f64>,
    /// How long a request waits before it counts as unknown
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "DUR", help_heading = "Load")]
    pub timeout: Duration,
    /// How often an unknown purchase is sent again with its key [default: 3; 0 for the broken
    /// strategies, which ignore keys]
    #[arg(long, value_name = "N", help_heading = "Load")]
    pub retries: Option<u8>,
    /// The percentage of purchases sent twice at once with one key
    #[arg(long, default_value_t = 0, value_name = "PERCENT", help_heading = "Load")]
    pub resend: u8,

    /// The flags that every workload takes.
    #[command(flatten)]
    pub options: Options,
}

impl Default for Config {
    fn default() -> Self {
        crate::cli::defaults()
    }
}

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        require_fits("--work", self.work)?;
        require(self.stock <= 1_000_000_000_000, "--stock must be at most 1,000,000,000,000")?;
        require((1..=MOST_ITEMS).contains(&self.items), "--items must be from 1 to 1,000,000")?;
        require((0.0..=10.0).contains(&self.skew), "--skew must be from 0 to 10")?;
        let counts = [self.buyers.unwrap_or(1), self.clicks, self.quantity.into(), self.limit()];
        let message = "--buyers, --clicks, --quantity and --per-buyer-limit must be at least 1";
        require(!counts.contains(&0), message)?;
        require(self.resend <= 100, "--resend must be from 0 to 100")?;
        let message = "--connections must be from the number of nodes to 100,000";
        require((self.nodes()..=100_000).contains(&self.connections), message)?;
        let is_a_rate = |rate| (0.01..=1e8).contains(&rate);
        require(self.rate.is_none_or(is_a_rate), "--rate must be from 0.01 to 100,000,000")?;
        let timeouts = Duration::from_millis(1)..=LONGEST_RUN;
        require(timeouts.contains(&self.timeout), "--timeout must be from 1ms to 24h")?;
        require(self.options.ttl >= Duration::from_millis(50), "--ttl must be at least 50ms")?;

        if self.strategy.is_unsafe() {
            require(self.backend == Backend::Redis, "this strategy has only --backend redis")?;
            require(!self.notify, "this strategy sends no notifications: drop --notify")?;
        }
        require(self.target.len() <= 256, "--target can be given at most 256 times")?;
        for url in &self.target {
            let is_plain = url.scheme() == "http" && url.username().is_empty();
            let is_plain = is_plain && url.password().is_none() && url.query().is_none();
            require(is_plain, "--target must be http://HOST[:PORT][/PATH], with no TLS or login")?;
            let message =
                "--faults strikes only servers that loadtest starts: drop it, or --target";
            require(self.options.faults.is_empty(), message)?;
        }
        Ok(())
    }

    /// No node reads its own wall clock to sell, and the broken strategies need a single Redis.
    pub(super) fn applicable_faults(&self) -> Vec<Fault> {
        let applies = |fault: &Fault| match fault {
            Fault::ClockSkew => false,
            Fault::Failover => !self.strategy.is_unsafe(),
            _ => true,
        };
        Fault::ALL.into_iter().filter(applies).collect()
    }

    pub(super) fn backends(&self) -> Vec<Backend> {
        let mut backends = vec![Backend::Redis, self.backend];
        backends.dedup();
        backends
    }

    pub(super) fn node_arguments(
        &self,
        node: &Launch,
        token: &str,
        inbox: Option<&str>,
    ) -> Vec<String> {
        let flags = [
            ("--redis", Some(node.stores[0].clone())),
            ("--lock", node.stores.get(1).cloned()),
            ("--listen", Some(node.listen.to_string())),
            ("--admin-token", Some(token.to_owned())),
            ("--strategy", Some(flag_value(&self.strategy))),
            ("--lock-ttl", Some(flag_duration(self.options.ttl))),
            ("--work", Some(flag_duration(self.work))),
            ("--notify-url", inbox.map(str::to_owned)),
        ];
        let flags =
            flags.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?)));
        ["seckill", "serve", "--allow-unsafe"].map(str::to_owned).into_iter().chain(flags).collect()
    }

    pub(super) fn nodes(&self) -> usize {
        if self.target.is_empty() { self.options.nodes } else { self.target.len() }
    }

    fn limit(&self) -> u32 {
        self.per_buyer_limit.unwrap_or(self.quantity.into())
    }

    pub(super) fn retries(&self) -> u8 {
        self.retries.unwrap_or(if self.strategy.is_unsafe() { 0 } else { 3 })
    }

    fn notifies(&self) -> bool {
        self.notify || !(self.options.faults.is_empty() || self.strategy.is_unsafe())
    }

    fn has_drops(&self) -> bool {
        self.drops || (self.stock == AMPLE && !self.options.faults.is_empty())
    }

    /// How many purchases there are, if the buyers and not the clock end the run.
    pub(super) fn purchases(&self) -> Option<u32> {
        let is_timed = self.options.duration.is_some() || !self.options.faults.is_empty();
        self.buyers.filter(|_| !is_timed).map(|buyers| buyers.saturating_mul(self.clicks))
    }

    fn title(&self) -> String {
        let servers = match self.target.first() {
            Some(url) if self.target.len() == 1 => url.to_string(),
            Some(_) => plural(self.target.len() as u64, "target"),
            None => {
                let (strategy, backend) = (flag_value(&self.strategy), flag_value(&self.backend));
                format!("{strategy} on {backend}, {}", plural(self.nodes() as u64, "node"))
            }
        };
        let items = plural(self.items.into(), "item");
        let stock =
            if self.stock == AMPLE { "ample stock".to_owned() } else { plural(self.stock, "unit") };
        let drops = if self.has_drops() { " and a stream of tiny ones" } else { "" };
        let connections = plural(self.connections as u64, "connection");
        format!("{servers}, {items} with {stock}{drops}, {connections}")
    }

    /// What the run sells. The rest is filled in once it is known.
    pub(super) fn setup(&self, duration: Duration) -> Setup {
        Setup {
            title: self.title(),
            items: self.items,
            stock: self.stock,
            drops: if self.has_drops() { drops::enough_for(duration) } else { 0 },
            drop_stock: drops::STOCK,
            per_buyer_limit: self.limit(),
            rate: self.rate,
            notifies: self.notifies(),
            ..Setup::default()
        }
    }

    /// The flags that differ from their defaults, but never the token.
    pub(super) fn flags(&self) -> String {
        let usual = Self::default().settings();
        let changed = self.settings().into_iter().filter(|flag| !usual.contains(flag));
        changed.collect::<Vec<_>>().join(" ")
    }

    fn settings(&self) -> Vec<String> {
        let always = [
            format!("--strategy {}", flag_value(&self.strategy)),
            format!("--backend {}", flag_value(&self.backend)),
            format!("--work {}", flag_duration(self.work)),
            format!("--stock {}", self.stock),
            format!("--items {}", self.items),
            format!("--skew {}", self.skew),
            format!("--clicks {}", self.clicks),
            format!("--quantity {}", self.quantity),
            format!("--connections {}", self.connections),
            format!("--timeout {}", flag_duration(self.timeout)),
            format!("--resend {}", self.resend),
        ];
        let if_given = [
            self.buyers.map(|buyers| format!("--buyers {buyers}")),
            self.per_buyer_limit.map(|limit| format!("--per-buyer-limit {limit}")),
            self.rate.map(|rate| format!("--rate {rate}")),
            self.retries.map(|retries| format!("--retries {retries}")),
            self.drops.then(|| "--drops".to_owned()),
            self.notify.then(|| "--notify".to_owned()),
        ];
        let targets = self
            .target
            .iter()
            .map(|url| format!("--target '{}'", url.as_str().replace('\'', "%27")));
        always.into_iter().chain(if_given.into_iter().flatten()).chain(targets).collect()
    }
}
