//! What a `locks` run can be asked for.

use std::time::Duration;

use baton_common::cli::parse_duration;
use baton_common::url::{StoreKind, StoreUrl};
use clap::{ValueEnum, value_parser};

use super::Mishap;
use crate::Result;
use crate::run::{Options, require, require_fits};
use crate::stack::Backend;
use crate::text::{flag_duration, flag_value, plural};

/// The set-up of a `locks` run.
#[derive(clap::Args, Clone, Debug)]
pub struct Config {
    /// The store to start [default: that of the strategy, or redis]
    #[arg(long, ignore_case = true, value_name = "B")]
    pub backend: Option<Backend>,
    /// Your own store. The run keeps to names of its own there, and removes them
    #[arg(long, env = "BATON_LOCK", hide_env_values = true, conflicts_with = "backend")]
    pub url: Option<StoreUrl>,
    /// Which lock to take. All but baton are the articles', and broken on purpose
    #[arg(long, default_value = "baton", ignore_case = true, value_name = "S")]
    pub strategy: Strategy,
    /// How many tasks take locks, dealt out among the nodes
    #[arg(long, default_value_t = 12, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000))]
    pub tasks: u32,
    /// How many locks they choose from
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub names: u32,
    /// How long each holder works
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "DUR")]
    pub work: Duration,
    /// Tries a second, in all [default: as fast as they are answered]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// What a task does when the lock is held
    #[arg(long, default_value = "queue", ignore_case = true)]
    pub wait: Wait,
    /// An accident to stage [default: the one that breaks the strategy, unless --faults is given]
    #[arg(long)]
    pub mishap: Option<Mishap>,
    /// Keep the token from the resource, so that the unfenced counter is the one judged
    #[arg(long)]
    pub no_fencing: bool,
    /// The flags that every workload takes.
    #[command(flatten)]
    pub options: Options,
}

/// The lock under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Strategy {
    /// Renews, queues, signals loss and gives fencing tokens
    Baton,
    /// Redis: SET NX, then DEL whoever holds it
    PlainDelete,
    /// Redis: SET NX, then delete it if still the owner
    NoRenewal,
    /// ZooKeeper: an ephemeral sequential node, with no word of loss
    ZkRecipe,
    /// etcd: grant a lease, put if absent, revoke
    LeasePerLock,
}

/// What a task does when the lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Wait {
    /// Waits for up to two TTLs
    Queue,
    /// Tries five times, with pauses that double from 100ms
    Backoff,
    /// Gives up at once
    Once,
}

impl Default for Config {
    fn default() -> Self {
        crate::cli::defaults()
    }
}

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        require_fits("--work", self.work)?;
        require(self.options.ttl >= Duration::from_millis(50), "--ttl must be at least 50ms")?;
        let outlasts_lease =
            self.store() != Backend::Etcd || self.options.ttl >= Duration::from_secs(2);
        require(outlasts_lease, "--ttl must be at least 2s on etcd, as its leases are")?;
        let is_shared = self.url.as_ref().is_none_or(|url| url.kind != StoreKind::Memory);
        require(is_shared, "memory:// cannot be shared among processes: use a real store")?;
        if let Some(needed) = self.strategy.backend() {
            let message =
                format!("{} runs only on {}", flag_value(&self.strategy), flag_value(&needed));
            require(self.store() == needed, &message)?;
        }
        let mishap = self.staged();
        let staging = format!("staging {} (see --mishap) needs", flag_value(&mishap));
        require(
            mishap == Mishap::None || self.options.nodes > 1,
            &format!("{staging} at least two nodes"),
        )?;
        require(
            mishap.fault().is_none() || self.url.is_none(),
            &format!("{staging} a store that loadtest started"),
        )
    }

    /// The kind of store, whoever started it.
    pub(super) fn store(&self) -> Backend {
        match self.url.as_ref().map(|url| url.kind) {
            Some(StoreKind::Redlock) => Backend::Redlock,
            Some(StoreKind::Etcd) => Backend::Etcd,
            Some(StoreKind::ZooKeeper) => Backend::Zk,
            Some(_) => Backend::Redis,
            None => self.backend.or(self.strategy.backend()).unwrap_or(Backend::Redis),
        }
    }

    pub(super) fn staged(&self) -> Mishap {
        self.mishap.unwrap_or(match self.strategy {
            _ if !self.options.faults.is_empty() => Mishap::None,
            Strategy::Baton => Mishap::None,
            Strategy::PlainDelete => Mishap::LateRelease,
            Strategy::NoRenewal | Strategy::LeasePerLock => Mishap::Overrun,
            Strategy::ZkRecipe => Mishap::CutOff,
        })
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.strategy == Strategy::Baton && !self.no_fencing
    }

    pub(super) fn title(&self) -> String {
        format!(
            "{} lock on {}, {} on {}, {}",
            flag_value(&self.strategy),
            flag_value(&self.store()),
            plural(self.tasks.into(), "task"),
            plural(self.options.nodes as u64, "node"),
            plural(self.names.into(), "name"),
        )
    }

    /// The flags that give this set-up again, without any password.
    pub(super) fn flags(&self) -> String {
        let store =
            self.url.as_ref().map_or(format!("--backend {}", flag_value(&self.store())), |url| {
                format!("--url {url}")
            });
        let flags = [
            Some(store),
            (self.strategy != Strategy::Baton)
                .then(|| format!("--strategy {}", flag_value(&self.strategy))),
            Some(format!("--tasks {} --names {}", self.tasks, self.names)),
            (!self.work.is_zero()).then(|| format!("--work {}", flag_duration(self.work))),
            self.rate.map(|rate| format!("--rate {rate}")),
            (self.wait != Wait::Queue).then(|| format!("--wait {}", flag_value(&self.wait))),
            self.mishap.map(|mishap| format!("--mishap {}", flag_value(&mishap))),
            self.no_fencing.then(|| "--no-fencing".into()),
        ];
        flags.into_iter().flatten().collect::<Vec<String>>().join(" ")
    }
}

impl Strategy {
    fn backend(self) -> Option<Backend> {
        match self {
            Self::Baton => None,
            Self::PlainDelete | Self::NoRenewal => Some(Backend::Redis),
            Self::ZkRecipe => Some(Backend::Zk),
            Self::LeasePerLock => Some(Backend::Etcd),
        }
    }
}
