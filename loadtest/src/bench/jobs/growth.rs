//! How costs grow with the number of jobs, and whether they grow with time.

use std::time::{Duration, Instant};

use baton_scheduler::{Action, Cron, Job, Schedule};

use super::cluster::{Cluster, PATIENCE, sleep_until};
use super::witness::NOTHING;
use super::{BATCHED, LEASE_TTL, MIB, NODES, OVERLOAD};
use crate::bench::Sample;
use crate::{Error, Result};

const SAMPLES: u32 = 60;

/// One node over `count` cron jobs that are due only on leap days.
pub(super) async fn stored(count: u32, idle_for: Duration) -> Result<Sample> {
    let mut cluster = Cluster::start(BATCHED, 0, LEASE_TTL).await?;
    let client = cluster.client.clone();
    let job = |n: u32| {
        let cron =
            Cron::new(&format!("{} {} {} 29 2 *", n % 60, n / 60 % 60, n / 3600 % 24), "UTC")?;
        Ok(Job::new(format!("job-{n}"), Schedule::Cron(cron), Action::Function(NOTHING.into())))
    };
    let jobs = (0..count).map(job).collect::<baton_scheduler::Result<_>>().map_err(Error::setup)?;
    let save_s = seconds(client.save(jobs)).await?;

    let began = Instant::now();
    cluster.nodes.push(cluster.launch(0).await?);
    cluster.settled().await?;
    // A node takes new jobs in turn, so this one runs only once it has read where the others stand.
    let often = Schedule::every(Duration::from_millis(10));
    let newest = Job::new("newest", often, Action::Function(NOTHING.into()));
    client.add(newest).await.map_err(Error::setup)?;
    while client.runs("newest").await.map_err(Error::setup)?.is_empty() {
        if began.elapsed() > PATIENCE {
            return Err(Error::Setup("the node did not take up its jobs".into()));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let start_up_s = began.elapsed().as_secs_f64();
    client.remove("newest").await.map_err(Error::setup)?;

    let [before, _] = cluster.usage();
    tokio::time::sleep(idle_for).await;
    let [after, _] = cluster.usage();
    Ok(Sample::new()
        .with("idle CPU %", after.cpu.saturating_sub(before.cpu).div_duration_f64(idle_for) * 100.0)
        .with("start-up s", start_up_s)
        .with("memory MiB", after.resident_bytes as f64 / MIB)
        .with("list s", seconds(client.list()).await?)
        .with("save s", save_s))
}

/// Runs flat out. Growth is the peak of the last third of the time over that of the middle third.
pub(super) async fn soak(duration: Duration) -> Result<Sample> {
    let cluster = Cluster::start(BATCHED, NODES, LEASE_TTL).await?;
    let load = cluster.load(OVERLOAD.0, OVERLOAD.1, NOTHING).await?;
    let etcd = cluster.etcd.client().await?;
    let (mut sizes, mut memory) = (Vec::new(), Vec::new());
    for sample in 1..=SAMPLES {
        sleep_until(load.begins + duration * sample / SAMPLES).await;
        let status = etcd.call(async |mut client| client.status().await).await;
        sizes.push(status.map_err(Error::setup)?.db_size() as f64 / MIB);
        memory.push(cluster.usage()[0].resident_bytes as f64 / MIB);
    }
    let (mut runs, mut sessions) = (0.0, 0.0);
    for node in &cluster.nodes {
        runs += node.metric("scheduler_lateness_seconds_count").await?;
        sessions += node.metric("scheduler_sessions_total").await?;
    }
    let peak = |series: &[f64], third: usize| {
        series
            .iter()
            .skip(third * series.len() / 3)
            .take(series.len() / 3)
            .copied()
            .fold(0.0, f64::max)
    };
    Ok(Sample::new()
        .with("runs/s", runs / duration.as_secs_f64())
        .with("etcd MiB", peak(&sizes, 2))
        .with("etcd growth", peak(&sizes, 2) / peak(&sizes, 1))
        .with("nodes MiB", peak(&memory, 2))
        .with("memory growth", peak(&memory, 2) / peak(&memory, 1))
        .with("leases lost", sessions - NODES as f64))
}

async fn seconds<T>(work: impl Future<Output = baton_scheduler::Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed().as_secs_f64()).map_err(Error::setup)
}
