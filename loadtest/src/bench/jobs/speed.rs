//! How many runs a second three nodes keep up with, and how late they start.
//!
//! An occurrence counts once, at its first start, however often a design repeats it.

use std::time::Duration;

use baton_testbed::{Etcd, Proxy};

use super::cluster::{Cluster, sleep_until};
use super::witness::NOTE;
use super::{LEASE_TTL, NODES, OVERLOAD};
use crate::Result;
use crate::bench::Sample;

/// A rate is sustained if 99% of the occurrences start within this of falling due.
const ON_TIME: Duration = Duration::from_millis(250);
const WARM_UP: Duration = Duration::from_millis(500);
const FIRST_RATE: u32 = 1000;
/// The search ends when the highest rate is known to within this share.
const PRECISION: f64 = 0.1;

/// What one steady load achieved.
#[derive(Default)]
pub(super) struct Trial {
    /// Occurrences started per second.
    pub rate: f64,
    /// Of each occurrence that was due, in order. One that did not start is infinitely late.
    lateness_ms: Vec<f64>,
    repeats: usize,
    /// The nodes', and etcd's.
    cpu_us_per_run: [f64; 2],
}

/// Finds the highest rate that a design sustains, with jobs that are each due every second.
pub(super) async fn sustained(strategy: &str, duration: Duration) -> Result<Trial> {
    let (mut best, mut enough, mut too_much) = (Trial::default(), 0, None);
    loop {
        let rate = match too_much {
            None => (enough * 4).max(FIRST_RATE),
            Some(limit)
                if f64::from(limit - enough) <= (f64::from(enough) * PRECISION).max(10.0) =>
            {
                return Ok(best);
            }
            Some(limit) => enough.midpoint(limit),
        };
        let trial = at_rate(strategy, rate, duration).await?;
        if trial.lateness(0.99) <= ON_TIME.as_secs_f64() * 1e3 {
            (best, enough) = (trial, rate);
        } else {
            too_much = Some(rate);
        }
    }
}

pub(super) async fn at_rate(strategy: &str, rate: u32, duration: Duration) -> Result<Trial> {
    let cluster = Cluster::start(strategy, NODES, LEASE_TTL).await?;
    trial(cluster, (rate.max(1), Duration::from_secs(1)), duration).await
}

/// Offers far more than either design can serve.
pub(super) async fn overloaded(strategy: &str, nodes: usize, duration: Duration) -> Result<Sample> {
    let cluster = Cluster::start(strategy, nodes, LEASE_TTL).await?;
    Ok(trial(cluster, OVERLOAD, duration).await?.throughput())
}

/// An overload and then a light load, with `delay` added to each round trip to etcd.
pub(super) async fn far_away(strategy: &str, delay: Duration, length: Duration) -> Result<Sample> {
    let run = async |load| {
        let etcd = Etcd::start().await?;
        let link = Proxy::start(etcd.addr()).await?;
        link.delay(delay);
        let cluster = Cluster::on(etcd.url_via(&link), etcd, strategy, NODES, LEASE_TTL).await?;
        trial(cluster, load, length).await
    };
    let (heavy, light) = (run(OVERLOAD).await?, run((500, Duration::from_secs(1))).await?);
    Ok(Sample::new()
        .with("runs/s", heavy.rate)
        .with("p50 late ms", light.lateness(0.5))
        .with("p99 late ms", light.lateness(0.99))
        .with("repeats", (heavy.repeats + light.repeats) as f64))
}

async fn trial(
    cluster: Cluster,
    (jobs, period): (u32, Duration),
    duration: Duration,
) -> Result<Trial> {
    let load = cluster.load(jobs, period, NOTE).await?;
    let (from, to) = (load.begins + WARM_UP, load.begins + WARM_UP + duration);
    sleep_until(from).await;
    let before = cluster.usage();
    sleep_until(to).await;
    let after = cluster.usage();
    sleep_until(to + ON_TIME).await;

    let window = from.as_microsecond()..to.as_microsecond();
    let mut starts = cluster.starts().await?;
    let all = starts.len();
    starts.dedup_by_key(|start| (start.job, start.due_us));
    let runs = starts.iter().filter(|start| window.contains(&start.began_us)).count() as f64;
    let due = starts.iter().filter(|start| window.contains(&start.due_us));
    let mut lateness_ms: Vec<f64> =
        due.map(|start| (start.began_us - start.due_us) as f64 / 1e3).collect();
    lateness_ms.sort_by(f64::total_cmp);
    lateness_ms.resize(load.due_between(from, to), f64::INFINITY);
    let cpu_us = |who: usize| after[who].cpu.saturating_sub(before[who].cpu).as_micros() as f64;
    Ok(Trial {
        rate: runs / duration.as_secs_f64(),
        lateness_ms,
        repeats: all - starts.len(),
        cpu_us_per_run: [0, 1].map(|who| cpu_us(who) / runs),
    })
}

impl Trial {
    pub fn throughput(&self) -> Sample {
        let [nodes, etcd] = self.cpu_us_per_run;
        Sample::new()
            .with("runs/s", self.rate)
            .with("node CPU µs/run", nodes)
            .with("etcd CPU µs/run", etcd)
            .with("repeats", self.repeats as f64)
    }

    pub fn punctuality(&self) -> Sample {
        Sample::new()
            .with("runs/s", self.rate)
            .with("p50 late ms", self.lateness(0.5))
            .with("p99 late ms", self.lateness(0.99))
            .with("repeats", self.repeats as f64)
    }

    fn lateness(&self, quantile: f64) -> f64 {
        let rank = (self.lateness_ms.len() as f64 * quantile) as usize;
        self.lateness_ms.get(rank).copied().unwrap_or(f64::INFINITY)
    }
}
