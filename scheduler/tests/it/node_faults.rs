//! Nodes that join, leave, freeze and die.

use std::time::Duration;

use baton_scheduler::{Job, Missed, OnLost, Overlap, RunState, Schedule};
use baton_testbed::{Signal, eventually};
use etcd_client::DeleteOptions;

use crate::rig::{Lifeline, OFTEN, Rig, SHORT_LEASE, UNTIL_GO, never};

#[tokio::test]
async fn nodes_share_partitions_evenly_and_hand_them_over() {
    let rig = Rig::start().await;
    let (a, b) = (rig.node("a", &[]).await, rig.node("b", &[]).await);
    tokio::join!(a.owns(32), b.owns(32));
    let c = rig.node("c", &[]).await;
    tokio::join!(a.owns(22), b.owns(21), c.owns(21));
    let shares = rig.client.nodes().await.unwrap().into_iter().map(|n| (n.name, n.partitions));
    assert!(shares.eq([("a".into(), 22), ("b".into(), 21), ("c".into(), 21)]));
    assert!(a.terminate().await.unwrap().success());
    tokio::join!(b.owns(32), c.owns(32));
}

#[tokio::test]
async fn a_rolling_restart_loses_skips_and_repeats_nothing() {
    let rig = Rig::start().await;
    let mut node = rig.node("0", &[]).await;
    let job = rig.job("tick", Schedule::every(OFTEN), "");
    rig.add(Job { overlap: Overlap::Queue, missed: Missed::All, ..job }).await;
    for name in ["1", "2", "3"] {
        let old = std::mem::replace(&mut node, rig.node(name, &[]).await);
        assert!(old.terminate().await.unwrap().success());
        rig.goes_on("tick", name).await;
    }
    let runs = rig.audit("tick").await;
    let is_fine = |run: &baton_scheduler::Run| {
        run.state == RunState::Succeeded || run.reason.as_deref() == Some("paused")
    };
    assert!(runs.iter().all(is_fine), "{runs:#?}");
}

#[tokio::test]
async fn a_terminated_node_keeps_its_lease_and_finishes_while_the_new_owner_avoids_overlap() {
    let rig = Rig::start().await;
    let old = rig.node("old", &["--lease-ttl=3s"]).await;
    rig.add_frequent("long", UNTIL_GO).await;
    rig.has_started("long", 1).await;
    old.signal(Signal::SIGTERM);
    old.wait_for_log("draining").await.unwrap();
    assert_eq!(old.http("GET /readyz", "").await.0, 503);

    let _new = rig.node("new", &[]).await;
    let past_the_lease = jiff::Timestamp::now() + Duration::from_millis(3600);
    let cursor = async || rig.client.show("long").await.unwrap().cursor;
    eventually("the new owner skips", async || cursor().await > Some(past_the_lease)).await;
    assert!(old.is_running() && rig.starts("long").len() == 1);

    rig.write("go", "");
    assert!(old.wait().await.unwrap().success());
    rig.goes_on("long", "new").await;
    let runs = rig.audit("long").await;
    let on_old = runs.iter().filter(|run| run.node == "old" && run.token.is_some());
    assert!(on_old.map(|run| run.state).eq([RunState::Succeeded]), "{runs:#?}");
}

#[tokio::test]
async fn a_killed_node_leaves_no_process_and_its_run_is_lost_and_the_job_goes_on() {
    let rig = Rig::start().await;
    let (doomed, lifeline) = (rig.node("doomed", &[SHORT_LEASE]).await, rig.lifeline());
    rig.add_frequent("job", &format!("[ $BATON_NODE = heir ] && exit\n{}", Lifeline::HOLD)).await;
    lifeline.becomes(true).await;
    doomed.kill();
    lifeline.becomes(false).await;

    // It reads as lost even while no node is there to record that.
    assert_eq!(rig.run_in_state("job", RunState::Lost).await.node, "doomed");
    let _heir = rig.node("heir", &[]).await;
    rig.goes_on("job", "heir").await;
    assert!(rig.audit("job").await.iter().all(|run| run.attempt == 1));
}

#[tokio::test]
async fn a_lost_run_is_attempted_again_if_the_job_asks() {
    let rig = Rig::start().await;
    let doomed = rig.node("doomed", &[SHORT_LEASE]).await;
    let job = rig.job("job", never(), "[ $BATON_NODE = heir ] || sleep 600");
    rig.add(Job { on_lost: OnLost::Retry, backoff: OFTEN, ..job }).await;
    rig.client.trigger("job").await.unwrap();
    rig.has_started("job", 1).await;
    doomed.kill();
    let _heir = rig.node("heir", &[]).await;
    rig.run_in_state("job", RunState::Succeeded).await;
    let runs = rig.client.runs("job").await.unwrap();
    let attempts: Vec<_> = runs.iter().map(|run| (run.attempt, run.state)).collect();
    assert_eq!(attempts, [(1, RunState::Lost), (2, RunState::Succeeded)]);
    assert!(runs[0].token < runs[1].token && runs[0].scheduled_at == runs[1].scheduled_at);
}

#[tokio::test]
async fn a_frozen_node_has_its_runs_killed_in_time_and_rejoins_when_it_wakes() {
    let rig = Rig::start().await;
    // The watchdog has a tenth of the lease to act in, which must be enough on a busy machine.
    let (sleeper, lifeline) = (rig.node("sleeper", &["--lease-ttl=8s"]).await, rig.lifeline());
    rig.add_frequent("job", &format!("[ -e go ] && exit\n{}", Lifeline::HOLD)).await;
    lifeline.becomes(true).await;
    sleeper.pause();
    rig.write("go", "");

    let heir = rig.node("heir", &[]).await;
    let lost = rig.run_in_state("job", RunState::Lost).await;
    assert!(!lifeline.is_held(), "the run outlived the lease");
    rig.goes_on("job", "heir").await;

    sleeper.resume();
    heir.terminate().await.unwrap();
    rig.goes_on("job", "sleeper").await;
    assert!(sleeper.metric("scheduler_sessions_total").await >= 2.0);
    let record = rig.audit("job").await.into_iter().find(|run| run.token == lost.token);
    assert_eq!(record.unwrap().state, RunState::Lost, "the sleeper's own result was accepted");
}

#[tokio::test]
async fn pruning_the_history_leaves_the_cursor_so_nothing_runs_again() {
    let rig = Rig::start().await;
    let first = rig.node("first", &[]).await;
    let job = rig.job("job", Schedule::every(OFTEN), "");
    rig.add(Job { history: 2, missed: Missed::All, ..job }).await;
    rig.has_started("job", 5).await;
    first.terminate().await.unwrap();
    let kept = rig.client.runs("job").await.unwrap();
    // A stretch that is still being skipped is listed too.
    assert!((2..=3).contains(&kept.len()), "{kept:#?}");
    assert!(kept.iter().any(|run| run.token == rig.starts("job").pop().map(|start| start.token)));

    let _second = rig.node("second", &[]).await;
    rig.goes_on("job", "second").await;
    assert!(rig.starts("job").is_sorted_by(|a, b| a.scheduled_at < b.scheduled_at));
}

#[tokio::test]
async fn a_session_that_ends_while_its_lease_lives_leaves_no_member_behind() {
    let rig = Rig::start().await;
    let node = rig.node("node", &["--lease-ttl=5s"]).await;
    node.owns(64).await;
    let (session_lock, all) =
        ("/baton/scheduler/locks/session-", DeleteOptions::new().with_prefix());
    let etcd = rig.etcd.client().await.unwrap();
    etcd.call(async |mut client| client.delete(session_lock, Some(all)).await).await.unwrap();
    eventually("a new session", async || node.metric("scheduler_sessions_total").await > 1.0).await;
    assert_eq!(rig.client.nodes().await.unwrap().len(), 1);
    node.owns(64).await;
}
