use std::collections::HashSet;
use std::process::Command;

use baton_scheduler::{Job, Missed, OnLost, Schedule};
use baton_testbed::{Etcd, Process, eventually};

use crate::rig::{OFTEN, Rig, SHORT_LEASE};

/// A copy of a stopped etcd's folder is a backup that needs no tool of a particular version.
async fn copy(etcd: &Etcd, from: &str, to: &str) {
    etcd.kill();
    let mut command = Command::new("sh");
    command.args(["-c", "rm -rf $1 && cp -R $0 $1", from, to]).current_dir(etcd.process().folder());
    assert!(Process::start(&command).unwrap().wait().await.unwrap().success());
    etcd.restart().await.unwrap();
}

/// How many attempts start twice when etcd goes back to before they were made.
async fn repeats_after_a_restore(fast_forward: bool) -> [usize; 3] {
    let rig = Rig::start().await;
    let never = || Schedule::every(std::time::Duration::from_hours(24));
    rig.add(Job { missed: Missed::All, ..rig.job("tick", Schedule::every(OFTEN), "") }).await;
    rig.add(rig.job("manual", never(), "")).await;
    let once_slow = "[ $BATON_ATTEMPT = 2 ] || sleep 600";
    rig.add(Job { on_lost: OnLost::Retry, backoff: OFTEN, ..rig.job("slow", never(), once_slow) })
        .await;

    // The backup holds a cursor, a trigger that is yet to run, and a run that is yet to be retried.
    let first = rig.node("first", &[SHORT_LEASE]).await;
    rig.client.trigger("slow").await.unwrap();
    rig.has_started("slow", 1).await;
    assert_eq!(rig.cli(&["fast-forward"]).await.code, 1, "a node is alive");
    first.kill();
    rig.client.trigger("manual").await.unwrap();
    copy(&rig.etcd, "data", "backup").await;

    let second = rig.node("second", &[SHORT_LEASE]).await;
    rig.has_started("slow", 2).await;
    rig.has_started("manual", 1).await;
    rig.goes_on("tick", "second").await;
    second.kill();
    copy(&rig.etcd, "backup", "data").await;

    if fast_forward {
        eventually("the leases to end", async || rig.cli(&["fast-forward"]).await.code == 0).await;
    }
    let _third = rig.node("third", &[]).await;
    rig.goes_on("tick", "third").await;
    if !fast_forward {
        rig.has_started("slow", 3).await;
        rig.has_started("manual", 2).await;
    }
    for job in ["manual", "slow"] {
        // Triggers run in order, so once this one has started, any repeat has too.
        let at = rig.client.trigger(job).await.unwrap();
        eventually("a new run", async || {
            rig.starts(job).iter().any(|start| start.scheduled_at == at)
        })
        .await;
    }
    ["tick", "manual", "slow"].map(|job| {
        let mut seen = HashSet::new();
        rig.starts(job)
            .iter()
            .filter(|start| !seen.insert((start.scheduled_at, start.attempt)))
            .count()
    })
}

#[tokio::test]
async fn a_restore_repeats_runs_unless_the_jobs_are_fast_forwarded() {
    let (naive, safe) = tokio::join!(repeats_after_a_restore(false), repeats_after_a_restore(true));
    assert!(naive.iter().all(|repeats| *repeats > 0), "{naive:?}");
    assert_eq!(safe, [0; 3]);
}
