//! The `jobs` workload: scheduler nodes run recurring jobs, and each run calls a witness.
//!
//! Starts are counted by the witness, so a scheduler cannot pass by keeping tidy records. The run
//! assumes only that it shares a wall clock with the nodes, give or take the skew it injects.

mod check;
mod config;
mod history;
mod ledger;
pub(crate) mod live;
mod setup;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use baton_scheduler::Client;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

pub use self::check::STARTS_ONCE;
pub(crate) use self::check::examine;
pub use self::config::{Config, Strategy};
use self::history::{PLAN, RECORDS, STARTS};
use self::ledger::Ledger;
use self::witness::{Names, Witness};
use crate::faults::Fault;
use crate::run::{Options, Run, Workload, micros};
use crate::scratch::Scratch;
use crate::stack::Stack;
use crate::summary::Summary;
use crate::trap::{self, Trap};
use crate::{Error, Result, judge};

/// How long the scheduler gets, beyond two TTLs, to finish its records once the run is over.
const SETTLING: Duration = Duration::from_secs(10);
/// On a busy machine, a node can be slow to get its share of the jobs.
const FIRST_RUN_WITHIN: Duration = Duration::from_secs(30);

/// Runs the workload under the seeded faults of `config`.
pub async fn run(config: &Config) -> Result<Summary> {
    run_with(config, trap::seeded).await
}

/// Runs the workload beside a script of faults, which can catch a node in the middle of a run.
async fn run_with(
    config: &Config,
    script: impl AsyncFnOnce(&Stack, &Trap) -> Result<()>,
) -> Result<Summary> {
    config.validate()?;
    let run = Run::begin(Workload::Jobs, &config.options, &Fault::ALL, config.flags())?;
    let mut scratch = Scratch::new();
    let (stack, url) = setup::stack(&run, config, &mut scratch).await?;
    let client = Client::connect(&url).await.map_err(Error::setup)?;
    let names = Names::new(&scratch.name, setup::node_names(config, &client).await?);
    observe(config, &stack, &client, names, script).await?;
    drop(stack);
    drop(scratch);
    judge::conclude(run).await
}

/// Baton's scheduler, with one node killed in the middle of a run.
pub async fn killed_mid_run(options: Options) -> Result<Summary> {
    let ttl = options.ttl;
    let duration = options.duration.or(Some(ttl * 2 + Duration::from_secs(3)));
    let config = Config { options: Options { duration, ..options }, ..Config::default() };
    run_with(&config, async |stack, trap| {
        tokio::time::sleep(config.every).await;
        let caught = trap.catch(0, FIRST_RUN_WITHIN).await;
        stack.inject(Fault::Kill, 0).await?;
        drop(caught);
        // It stays down until the others have had to take its jobs over.
        tokio::time::sleep(ttl + config.every).await;
        stack.heal().await?;
        tokio::time::sleep(ttl).await;
        Ok(())
    })
    .await
}

/// The article's scheduler, with one node's clock a little behind. It fails on every run.
pub(crate) async fn textbook_with_late_node(options: Options) -> Result<Summary> {
    let duration = options.duration.or(Some(Duration::from_secs(3)));
    let options = Options { duration, ..options };
    run(&Config { strategy: Strategy::Textbook, jobs: 5, options, ..Config::default() }).await
}

/// Adds the jobs, and saves what the witness and the scheduler say of them.
async fn observe(
    config: &Config,
    stack: &Stack,
    client: &Client,
    names: Names,
    script: impl AsyncFnOnce(&Stack, &Trap) -> Result<()>,
) -> Result<()> {
    let (run, history) = (stack.run(), stack.run().history());
    let (listener, witness_url) = setup::witness_address(config)?;
    let starts = history.table(STARTS)?;
    let table = starts.clone();
    let witness = Arc::new(Witness {
        run: run.clone(),
        record: Box::new(move |start| table.push(start)),
        names,
        work: config.work,
        trap: Trap::default(),
    });
    let shutdown = CancellationToken::new();
    let serving = tokio::spawn(Arc::clone(&witness).serve(listener, shutdown.clone()));
    let stop_serving = shutdown.drop_guard();

    let mut plan = setup::add_jobs(run, config, client, &witness.names, &witness_url).await?;
    let mut ledger = Ledger::new(client, &witness.names, history.table(RECORDS)?);
    let load = async {
        run.end_token().run_until_cancelled(ledger.follow(config.every)).await;
        Ok(())
    };
    stack.during(async |stack| script(stack, &witness.trap).await, load).await?;

    // The textbook scheduler cannot say when it is done, so its last second is left out.
    let in_flight =
        if plan.textbook { config.lateness() + Duration::from_secs(1) } else { Duration::ZERO };
    plan.last_due_unix_us = Timestamp::now().as_microsecond() - micros(in_flight) as i64;
    let patience = config.options.ttl * 2 + config.work + config.lateness() + SETTLING;
    ledger.settle(&plan, if plan.textbook { Duration::ZERO } else { patience }).await?;

    drop(stop_serving);
    serving.await.map_err(Error::setup)?;
    plan.nodes = witness.names.nodes();
    starts.finish()?;
    history.save_json(PLAN, &plan)
}
