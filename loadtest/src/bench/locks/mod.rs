//! The lock crate beside rslock, etcd's Lock service and `zookeeper-client`'s recipe.
//!
//! A cycle takes a lock and awaits its release. Every contender runs in fresh worker processes
//! against the same servers. Redis keeps nothing on disk here, so that the disk is not what is
//! measured; etcd and ZooKeeper sync every write, as they ship.

mod cases;
mod contenders;
mod stores;
pub mod worker;

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use self::cases::{BATON, Shape};
use self::stores::{Store, Stores};
use self::worker::{Job, Report, Work};
use super::{Bench, Case, Sample, Target};
use crate::{Error, Result, stack};

/// Long enough for a JVM to compile the paths that a contender uses.
const ZOOKEEPER_WARM_UP: Duration = Duration::from_secs(3);

pub async fn suite(bench: &mut Bench) -> Result<()> {
    for store in [Store::Redis, Store::Redlock, Store::Etcd, Store::ZooKeeper] {
        let (mut stores, duration) = (None, bench.duration());
        for (case, shape, contenders) in cases::of(store) {
            let measure = async |contender: &str| {
                let stores = match &mut stores {
                    Some(stores) => stores,
                    none => none.insert(warm_stores(store).await?),
                };
                cycle(stores, contender, shape, duration).await
            };
            bench.compare(case, &contenders, measure).await?;
        }
        drop(stores);
        held(bench, store).await?;
    }
    Ok(())
}

async fn warm_stores(store: Store) -> Result<Stores> {
    let stores = Stores::start(store).await?;
    if store == Store::ZooKeeper {
        let work = Work::Cycle { tasks: 8, names: 4, duration: ZOOKEEPER_WARM_UP };
        let warm = |contender| run(Job::new(store, stores.hosts(), contender, work), 1);
        try_join_all([BATON, store.peer()].map(warm)).await?;
    }
    Ok(stores)
}

async fn cycle(
    stores: &Stores,
    contender: &str,
    shape: Shape,
    duration: Duration,
) -> Result<Sample> {
    let run_for = async |hosts, duration| {
        let work =
            Work::Cycle { tasks: shape.tasks / shape.processes, names: shape.names, duration };
        let mut job = Job::new(stores.store, hosts, contender, work);
        if shape.long_names {
            job.prefix += &"锁".repeat(200);
        }
        run(job, shape.processes).await
    };
    let proxies = stores.proxies(shape.delay).await?;
    let proxied: Vec<_> = proxies.iter().map(|proxy| proxy.addr()).collect();
    let hosts = if shape.delay.is_zero() { stores.hosts() } else { proxied.clone() };
    let reports = run_for(hosts, duration).await?;

    let mut waits = Histogram::<u64>::new(3).map_err(Error::setup)?;
    for &(micros, count) in reports.iter().flat_map(|report| &report.waits_us) {
        waits.record_n(micros, count).map_err(Error::setup)?;
    }
    let timed: u64 = reports.iter().map(|report| report.timed_cycles).sum();

    // A proxy takes CPU, so it counts round trips in a short run of its own.
    let trips = || proxies[0].traffic().round_trips;
    let before = trips();
    let counted = run_for(proxied, duration / 8).await?;
    let cycles: u64 = counted.iter().map(|report| report.all_cycles).sum();
    Ok(Sample::new()
        .with("cycles/s", timed as f64 / duration.as_secs_f64())
        .with("p99 wait ms", waits.value_at_quantile(0.99) as f64 / 1e3)
        .with("worst wait ms", waits.max() as f64 / 1e3)
        .with("round trips", (trips() - before) as f64 / cycles as f64))
}

/// One client holds many locks for longer than their TTL.
async fn held(bench: &mut Bench, store: Store) -> Result<()> {
    let case = Case::new(format!("{}-held", store.name()), format!("{store}: many locks held"))
        .target(Target::under("lost", "100000", 1.0))
        .target(Target::at_most("bytes a lock", "100000", 1.25, "10000"))
        .once();
    let case = if store == Store::Redis { case } else { case.on_request() };
    let measure = async |count: &str| {
        let (stores, locks) = (Stores::start(store).await?, count.parse().map_err(Error::setup)?);
        let job = Job::new(store, stores.hosts(), BATON, Work::Hold { locks });
        let report = run(job, 1).await?.remove(0);
        Ok(Sample::new()
            .with("taken/s", locks as f64 / report.taking.as_secs_f64())
            .with("lost", report.lost as f64)
            .with("bytes a lock", report.memory_bytes as f64 / locks as f64))
    };
    bench.compare(case, &["10000", "100000"], measure).await
}

/// Starts the workers, sets them off together once all are connected, and collects their reports.
async fn run(job: Job, processes: usize) -> Result<Vec<Report>> {
    let job = serde_json::to_string(&job)?;
    let start = async |_| -> Result<_> {
        let mut command = tokio::process::Command::from(stack::command(["lock-bench", &job]));
        let mut worker =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let failed = || Error::setup("a lock worker did not start");
        let mut lines = BufReader::new(worker.stdout.take().ok_or_else(failed)?).lines();
        lines.next_line().await?.ok_or_else(failed)?;
        Ok((worker.stdin.take().ok_or_else(failed)?, lines, worker))
    };
    let mut workers = try_join_all((0..processes).map(start)).await?;
    let reports = workers.iter_mut().map(async |(input, lines, _)| {
        input.write_all(b"\n").await?;
        let report =
            lines.next_line().await?.ok_or_else(|| Error::setup("a lock worker failed"))?;
        Ok(serde_json::from_str(&report)?)
    });
    try_join_all(reports).await
}
