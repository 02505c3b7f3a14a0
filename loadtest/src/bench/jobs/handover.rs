//! What jobs go through when a node is killed, when all restart, and when etcd fails over.

use std::collections::HashSet;
use std::time::Duration;

use baton_scheduler::RunState;
use baton_testbed::EtcdCluster;
use jiff::Timestamp;

use super::cluster::{Cluster, sleep_until};
use super::witness::{NOTE, Start};
use super::{BATCHED, LEASE_TTL, NODES};
use crate::bench::Sample;
use crate::{Error, Result};

/// etcd's shortest lease, which keeps the case short.
pub(super) const SHORT_TTL: Duration = Duration::from_secs(2);
pub(super) const ETCD_FAULTS: [&str; 3] = [LEADER_KILLED, "leader-frozen", FOLLOWER_FROZEN];
const LEADER_KILLED: &str = "leader-killed";
const FOLLOWER_FROZEN: &str = "follower-frozen";

/// The time from a SIGKILL until the last of that node's jobs has started elsewhere.
pub(super) async fn kill(strategy: &str) -> Result<Sample> {
    let period = Duration::from_millis(200);
    let cluster = Cluster::start(strategy, NODES, SHORT_TTL).await?;
    let load = cluster.load(100, period, NOTE).await?;
    // At any point of the lease's cycle of renewal.
    sleep_until(load.begins + 2 * period + SHORT_TTL.mul_f64(fastrand::f64() / 3.0)).await;
    cluster.nodes[0].process.kill();
    let killed_us = Timestamp::now().as_microsecond();
    tokio::time::sleep(2 * SHORT_TTL).await;

    let orphans: HashSet<i64> = cluster.starts_on(0)?.iter().map(|start| start.job).collect();
    let starts = cluster.starts().await?;
    let slowest = orphans.iter().map(|job| resumed_s(&starts, *job, killed_us)).reduce(f64::max);
    Ok(Sample::new()
        .with("resume s", slowest.ok_or_else(|| Error::Setup("the killed node had no job".into()))?)
        .with("jobs moved", orphans.len() as f64)
        .with("repeats", repeats(&starts) as f64))
}

/// Stops and starts each node in turn, under jobs with the default policies.
pub(super) async fn rolling_restart() -> Result<Sample> {
    let period = Duration::from_millis(500);
    let mut cluster = Cluster::start(BATCHED, NODES, LEASE_TTL).await?;
    let load = cluster.load(1000, period, NOTE).await?;
    sleep_until(load.begins + period).await;
    for index in 0..NODES {
        cluster.nodes[index].process.terminate().await?;
        tokio::time::sleep(period).await;
        cluster.nodes[index] = cluster.launch(index).await?;
        cluster.settled().await?;
        tokio::time::sleep(period).await;
    }
    let end = Timestamp::now();
    sleep_until(end + period).await;

    let mut starts = cluster.starts().await?;
    starts.retain(|start| start.due_us < end.as_microsecond());
    let (due, repeats) = (load.due_between(load.begins, end), repeats(&starts));
    let missing = due.abs_diff(starts.len() - repeats);
    let runs = cluster.client.all_runs().await.map_err(Error::setup)?;
    let is_amiss = |state| matches!(state, RunState::Lost | RunState::Skipped);
    let recorded = runs.values().flatten().filter(|run| is_amiss(run.state)).count();
    let latest_us = starts.iter().map(|start| start.began_us - start.due_us).max();
    Ok(Sample::new()
        .with("occurrences", due as f64)
        .with("lost, skipped or repeated", (missing.max(recorded) + repeats) as f64)
        .with("worst late ms", latest_us.unwrap_or_default() as f64 / 1e3))
}

/// The time from etcd's having a leader again until every job has started again. The member that
/// fails is the one that all the nodes talk to.
pub(super) async fn failover(fault: &str) -> Result<Sample> {
    let (jobs, period) = (100, Duration::from_millis(200));
    let etcd = EtcdCluster::start().await?;
    let leader = etcd.leader().await?.addr();
    let mut members: Vec<_> = etcd.members().iter().map(|member| member.addr()).collect();
    members.sort_by_key(|member| (*member == leader) == (fault == FOLLOWER_FROZEN));
    let url = format!("etcd://{},{},{}", members[0], members[1], members[2]);
    let cluster = Cluster::on(url, etcd, BATCHED, NODES, LEASE_TTL).await?;
    sleep_until(cluster.load(jobs, period, NOTE).await?.begins + 2 * period).await;

    let struck = Timestamp::now();
    for victim in cluster.etcd.members().iter().filter(|member| member.addr() == members[0]) {
        if fault == LEADER_KILLED {
            victim.kill()
        } else {
            victim.pause()
        }
        cluster.etcd.successor_of(victim).await?;
    }
    let elected = Timestamp::now();
    loop {
        let mut starts = cluster.starts().await?;
        let repeats = repeats(&starts);
        // A run that was claimed before the fault shows no recovery.
        starts.retain(|start| start.due_us > struck.as_microsecond() + 50_000);
        let each = (0..jobs).map(|job| resumed_s(&starts, job.into(), elected.as_microsecond()));
        let slowest = each.fold(0.0, f64::max);
        if slowest.is_finite() || Timestamp::now() > elected + 3 * LEASE_TTL {
            return Ok(Sample::new()
                .with("election s", elected.duration_since(struck).as_secs_f64())
                .with("resume s", slowest)
                .with("repeats", repeats as f64));
        }
    }
}

/// The seconds from `since_us` until the next start of `job`.
fn resumed_s(starts: &[Start], job: i64, since_us: i64) -> f64 {
    let next = starts.iter().find(|start| start.job == job && start.began_us > since_us);
    next.map_or(f64::INFINITY, |start| (start.began_us - since_us) as f64 / 1e6)
}

fn repeats(starts: &[Start]) -> usize {
    starts
        .windows(2)
        .filter(|pair| (pair[0].job, pair[0].due_us) == (pair[1].job, pair[1].due_us))
        .count()
}
