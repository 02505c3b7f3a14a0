//! Everything that one press of "Start" makes: Redis, etcd, the nodes, an item and some jobs.
//!
//! Nothing is carried from one session to the next, so no fault, lock or late write can be.
//! A node is a sale server and a scheduler together, as on one machine: a fault strikes both.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::Config;
use crate::faults::Fault;
use crate::run::{Options, require};
use crate::sale::live::{Audit, Till};
use crate::sale::{self, Strategy};
use crate::{Result, jobs, text};

pub const JOBS: u32 = 6;
const AMPLE: u64 = 10_000_000;
const MOST_WORK_MS: u64 = 5_000;
const JOB_PERIOD: Duration = Duration::from_secs(2);
/// Long enough to see on the timeline, and for a kill to land in a run now and then.
const JOB_WORK: Duration = Duration::from_millis(500);
/// For the textbook scheduler: a run is over, and its lock gone, before the late node wants it.
const LATENESS: Duration = Duration::from_millis(900);

/// What the presenter chooses.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terms {
    #[serde(with = "by_name")]
    pub strategy: Strategy,
    /// With none, it is ample.
    pub stock: Option<u64>,
    pub work_ms: u64,
    #[serde(with = "by_name")]
    pub scheduler: jobs::Strategy,
}

pub struct Session {
    pub terms: Terms,
    pub sale: sale::live::Live,
    pub jobs: jobs::live::Live,
    _folder: TempDir,
}

/// The first item of a session: the way to it, and its judge.
pub type Opened = (Arc<Till>, Audit);

impl Default for Terms {
    fn default() -> Self {
        Self {
            strategy: Strategy::Batched,
            stock: None,
            work_ms: 0,
            scheduler: jobs::Strategy::Baton,
        }
    }
}

impl Terms {
    pub fn work(&self) -> Duration {
        Duration::from_millis(self.work_ms)
    }

    pub fn total(&self) -> u64 {
        self.stock.unwrap_or(AMPLE)
    }
}

impl Session {
    pub async fn start(config: &Config, terms: Terms) -> Result<(Self, Opened)> {
        // A sale that is meant to sell out must do so before it is replaced.
        let most = config.keep / 2;
        let message = format!("the stock must be from 1 to {}, or left ample", text::count(most));
        require(terms.stock.is_none_or(|stock| (1..=most).contains(&stock)), &message)?;
        require(terms.work_ms <= MOST_WORK_MS, "the work must be at most 5,000 ms")?;

        let folder = baton_testbed::temp_dir()?;
        let options = |name| Options {
            nodes: config.nodes.into(),
            ttl: config.ttl,
            out: Some(folder.path().join(name)),
            ..Options::default()
        };
        let sale = sale::live::Live::start(sale::Config {
            strategy: terms.strategy,
            stock: terms.total(),
            work: terms.work(),
            options: options("sale"),
            ..sale::Config::default()
        });
        let jobs = jobs::live::Live::start(jobs::Config {
            strategy: terms.scheduler,
            jobs: JOBS,
            every: JOB_PERIOD,
            work: JOB_WORK,
            late: (terms.scheduler == jobs::Strategy::Textbook).then_some(LATENESS),
            options: options("jobs"),
            ..jobs::Config::default()
        });
        let (sale, jobs) = tokio::try_join!(sale, jobs)?;
        let opened = sale.open(1).await?;
        Ok((Self { terms, sale, jobs, _folder: folder }, opened))
    }

    pub fn nodes(&self) -> usize {
        self.sale.stack.addrs().len()
    }

    pub fn fault_on(&self, node: usize) -> Option<Fault> {
        let faults = self.sale.stack.in_force();
        faults.iter().find(|fault| fault.node == Some(node)).map(|record| record.fault)
    }

    pub async fn inject(&self, fault: Fault, node: usize) -> Result<()> {
        let is_offered = matches!(fault, Fault::Kill | Fault::Pause | Fault::Partition);
        require(is_offered, "the faults here are kill, pause and partition")?;
        require(self.fault_on(node).is_none(), "that node has a fault already: heal it first")?;
        self.sale.stack.inject(fault, node).await?;
        self.jobs.stack.inject(fault, node).await
    }

    pub async fn heal(&self, node: usize) -> Result<()> {
        let (sale, jobs) = (&self.sale.stack, &self.jobs.stack);
        let (sale, jobs) = tokio::join!(sale.heal_node(node), jobs.heal_node(node));
        sale.and(jobs)
    }
}

/// A choice, spelt as its flag spells it.
mod by_name {
    use clap::ValueEnum;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(choice: &impl ValueEnum, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&crate::text::flag_value(choice))
    }

    pub fn deserialize<'a, T: ValueEnum, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
        T::from_str(&String::deserialize(from)?, true).map_err(de::Error::custom)
    }
}
