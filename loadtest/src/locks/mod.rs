//! The `locks` workload: nodes take locks, and add one to a pair of counters under each.
//!
//! The counters and the history are kept here, where no fault reaches, and the nodes only obey.
//! The run assumes that its nodes are on this machine, and so share its monotonic clock.

mod check;
mod closing;
mod config;
mod counters;
mod driver;
mod history;
mod load;
mod mishap;
pub(crate) mod node;
mod subject;
mod textbook;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;

use baton_common::etcd::Etcd;

pub(crate) use self::check::{
    FAILOVER_OVERLAPS, HOLDS_PER_TASK, LOG_WRITES, examine, mishap_story,
};
pub use self::check::{FENCED_REFUSALS, ONE_HOLDER, UNFENCED_COUNTER, UNFENCED_LOSSES};
pub use self::config::{Config, Strategy, Wait};
use self::driver::Driver;
use self::history::{PLAN, Plan};
pub use self::mishap::Mishap;
use crate::faults::Fault;
use crate::run::{Run, Workload};
use crate::scratch::Scratch;
use crate::stack::{Backend, Launch, Stack};
use crate::summary::Summary;
use crate::text::{flag_duration, flag_value};
use crate::trap::{self, Trap};
use crate::{Error, Result, judge};

/// Runs the workload under the mishap and the seeded faults of `config`. A fault on a node catches
/// a holder between its last look at its guard and its write.
pub async fn run(config: &Config) -> Result<Summary> {
    config.validate()?;
    let (store, mishap) = (config.store(), config.staged());
    let mut options = config.options.clone();
    options.scripted.extend(mishap.fault());
    let run = Run::begin(Workload::Locks, &options, &faults_for(store), config.flags())?;
    let mut scratch = Scratch::new();
    let driver = Arc::new(Driver::new(&run, config.names, format!("{}-", scratch.name)).await?);
    let stack = start(&run, config, driver.addrs()?, &mut scratch).await?;

    let trap = Trap::default();
    let faults = async |stack: &Stack| {
        mishap.play(&driver, stack, store).await?;
        trap::seeded(stack, &trap).await
    };
    let log_before = etcd_log_length(config, &stack).await;
    stack.during(faults, load::run(config, &driver, &trap)).await?;
    let log_after = etcd_log_length(config, &stack).await;
    closing::run(&driver).await;
    drop(stack);
    drop(scratch);

    driver.finish()?;
    let plan = Plan {
        title: config.title(),
        tasks: config.tasks,
        rate: config.rate,
        log_writes: log_after.zip(log_before).map(|(after, before)| after.saturating_sub(before)),
        has_tokens: config.strategy == Strategy::Baton,
        is_fenced: config.is_fenced(),
        failover_can_overlap: matches!(store, Backend::Redis | Backend::Etcd)
            && run.faults().contains(&Fault::Failover),
    };
    run.history().save_json(PLAN, &plan)?;
    judge::conclude(run).await
}

/// What a lock costs etcd is the entries that it adds to the Raft log. A user's etcd has others'.
async fn etcd_log_length(config: &Config, stack: &Stack) -> Option<u64> {
    if config.store() != Backend::Etcd || config.url.is_some() {
        return None;
    }
    let etcd = Etcd::connect(&stack.store_url(0).parse().ok()?).await.ok()?;
    let status = etcd.call(|mut etcd| async move { etcd.status().await }).await.ok()?;
    Some(status.raft_index())
}

/// No lock reads its node's wall clock, and Redlock has no leader.
fn faults_for(store: Backend) -> Vec<Fault> {
    let applies = |fault: &Fault| match fault {
        Fault::ClockSkew => false,
        Fault::Failover => store != Backend::Redlock,
        _ => true,
    };
    Fault::ALL.into_iter().filter(applies).collect()
}

async fn start(
    run: &Run,
    config: &Config,
    drivers: Vec<SocketAddr>,
    scratch: &mut Scratch,
) -> Result<Stack> {
    let (backends, theirs) = match &config.url {
        None => (vec![config.store()], None),
        Some(url) => {
            // Wrong usage, and a wrong address or password, show before the first node starts.
            Stack::external(run)?;
            let url = scratch.claim_prefix(url);
            if let Err(error) = baton_lock::Locks::connect(&url).await {
                scratch.abandon();
                return Err(Error::setup(error));
            }
            (Vec::new(), Some(url.with_secrets()))
        }
    };
    let (strategy, ttl, clock) =
        (flag_value(&config.strategy), flag_duration(config.options.ttl), run.clock());
    let arguments = move |node: &Launch| {
        vec![
            format!("BATON_LOCK={}", theirs.as_ref().unwrap_or_else(|| &node.stores[0])),
            "locker".into(),
            format!("--strategy={strategy}"),
            format!("--ttl={ttl}"),
            format!("--listen={}", node.listen),
            format!("--driver={}", drivers[node.index]),
            format!("--clock={clock}"),
        ]
    };
    Stack::start(run, &backends, arguments).await
}
