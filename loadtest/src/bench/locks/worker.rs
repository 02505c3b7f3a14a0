//! One worker process: `loadtest node lock-bench JOB`.
//!
//! It prints a line once it is connected, starts on a line of input, and prints its report.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use baton_common::cli::Exit;
use baton_testbed::Usage;
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::contenders::Contender;
use super::stores::Store;
use crate::{Error, Result};

const TAKEN_AT_ONCE: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub store: Store,
    pub hosts: Vec<SocketAddr>,
    pub contender: String,
    /// Starts every name, so that no run meets what an earlier one left in the store.
    pub prefix: String,
    work: Work,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Work {
    Cycle { tasks: usize, names: usize, duration: Duration },
    Hold { locks: usize },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub all_cycles: u64,
    /// Those that ended after the warm-up and before the time was up.
    pub timed_cycles: u64,
    /// Each length of wait, and how often it came.
    pub waits_us: Vec<(u64, u64)>,
    pub taking: Duration,
    pub lost: usize,
    pub memory_bytes: u64,
}

impl Job {
    pub fn new(store: Store, hosts: Vec<SocketAddr>, contender: &str, work: Work) -> Self {
        let prefix = format!("/bench{:08x}", fastrand::u32(..));
        Self { store, hosts, contender: contender.to_owned(), prefix, work }
    }
}

/// Runs the job that follows the program's name.
pub fn main(args: &[OsString]) -> ExitCode {
    let run = || -> Result<()> {
        let job = serde_json::from_slice(args.last().map_or(&[], |job| job.as_encoded_bytes()))?;
        let report = tokio::runtime::Runtime::new()?.block_on(work(job))?;
        println!("{}", serde_json::to_string(&report)?);
        Ok(())
    };
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(Exit::Failed, |()| Exit::Done)
        .into()
}

async fn work(job: Job) -> Result<Report> {
    let contender = Contender::connect(&job).await?;
    match (job.work, contender) {
        (Work::Cycle { tasks, names, duration }, contender) => {
            let mut ready = Vec::new();
            for task in 0..tasks {
                ready.push((
                    contender.for_task().await?,
                    format!("{}-{}", job.prefix, task % names),
                ));
            }
            await_the_start()?;
            cycle(ready, duration).await
        }
        (Work::Hold { locks: count }, Contender::Baton(locks)) => {
            await_the_start()?;
            hold(&locks, &job.prefix, count).await.map_err(Error::setup)
        }
        (Work::Hold { .. }, _) => Err(Error::setup("no peer renews its locks")),
    }
}

fn await_the_start() -> std::io::Result<usize> {
    println!("ready");
    std::io::stdin().read_line(&mut String::new())
}

async fn cycle(tasks: Vec<(Contender, String)>, duration: Duration) -> Result<Report> {
    let start = Instant::now() + duration / 8;
    let timed = start..start + duration;
    let mut running = JoinSet::new();
    for (mut contender, name) in tasks {
        let timed = timed.clone();
        running.spawn(async move {
            let mut waits = Histogram::<u64>::new(2).map_err(Error::setup)?;
            let (mut asked, mut all, mut in_time) = (Instant::now(), 0, 0);
            while asked < timed.end {
                let granted = contender.cycle(&name).await?;
                // A wait that outlasts the run counts too: it is the one that a starved task has.
                if granted >= timed.start {
                    let wait = granted - asked.max(timed.start);
                    waits.record(wait.as_micros() as u64).map_err(Error::setup)?;
                }
                asked = Instant::now();
                (all, in_time) = (all + 1, in_time + u64::from(timed.contains(&asked)));
            }
            Ok::<_, Error>((waits, all, in_time))
        });
    }
    let mut report = Report::default();
    for task in running.join_all().await {
        let (waits, all, in_time) = task?;
        report
            .waits_us
            .extend(waits.iter_recorded().map(|at| (at.value_iterated_to(), at.count_at_value())));
        report.all_cycles += all;
        report.timed_cycles += in_time;
    }
    Ok(report)
}

async fn hold(
    locks: &baton_lock::Locks,
    prefix: &str,
    count: usize,
) -> Result<Report, baton_lock::Error> {
    let memory = || Usage::of(std::process::id()).map_or(0, |usage| usage.resident_bytes);
    let (began, memory_before) = (Instant::now(), memory());
    let take = async |number| locks.lock(&format!("{prefix}-{number}")).await;
    let guards: Vec<_> =
        stream::iter(0..count).map(take).buffer_unordered(TAKEN_AT_ONCE).try_collect().await?;
    let taking = began.elapsed();
    tokio::time::sleep(locks.ttl() * 11 / 10).await;
    let memory_bytes = memory().saturating_sub(memory_before);
    // The store has the last word on whether each is still ours.
    let releases =
        stream::iter(guards).map(baton_lock::Guard::release).buffer_unordered(TAKEN_AT_ONCE);
    let lost = releases.filter(|released| std::future::ready(released.is_err())).count().await;
    Ok(Report { taking, lost, memory_bytes, ..Report::default() })
}
