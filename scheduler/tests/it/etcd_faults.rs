//! An etcd that loses replies, delays requests, compacts, fills up or holds rubbish.

use std::time::Duration;

use baton_common::etcd::EtcdError;
use baton_scheduler::{Error, Job, Missed, Overlap, Run, RunState, Schedule};
use baton_testbed::{Etcd, Proxy, eventually};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, CompactionOptions};

use crate::rig::{Node, OFTEN, Rig, SHORT_LEASE, never};

async fn node_behind_proxy(rig: &Rig, flags: &[&str]) -> (Node, Proxy) {
    let link = Proxy::start(rig.etcd.addr()).await.unwrap();
    (Node::start(&rig.etcd.url_via(&link), "far", flags).await, link)
}

async fn put(rig: &Rig, key: &str, value: impl Into<Vec<u8>>) -> Result<i64, EtcdError> {
    let etcd = rig.etcd.client().await.unwrap();
    let reply = etcd.call(async |mut client| client.put(key, value, None).await).await?;
    Ok(reply.header().unwrap().revision())
}

#[tokio::test]
async fn a_run_starts_once_and_ends_when_the_reply_to_its_claim_or_its_result_is_lost() {
    let rig = Rig::start().await;
    let (_node, link) = node_behind_proxy(&rig, &[]).await;
    for state in ["running", "succeeded"] {
        let before = link.traffic().disturbed();
        link.drop_reply_to(format!(r#""state":"{state}""#));
        let run = rig.run_once(rig.job(state, never(), "")).await;
        eventually("the reply is lost", async || link.traffic().disturbed() > before).await;
        assert_eq!(run.state, RunState::Succeeded);
        assert!(rig.starts(state).iter().map(|start| Some(start.token)).eq([run.token]));
    }
}

#[tokio::test]
async fn a_claim_that_was_held_up_fails_once_another_node_has_taken_over() {
    let rig = Rig::start().await;
    let (_far, link) = node_behind_proxy(&rig, &[SHORT_LEASE]).await;
    rig.add_frequent("job", "").await;
    rig.goes_on("job", "far").await;
    link.hold_requests();
    let near = rig.node("near", &[]).await;
    rig.goes_on("job", "near").await;
    assert!(link.traffic().held > 0);
    link.heal();
    near.terminate().await.unwrap();
    rig.goes_on("job", "far").await;
    rig.audit("job").await;
}

#[tokio::test]
async fn a_claim_that_was_held_up_fails_if_the_job_has_changed() {
    let rig = Rig::start().await;
    let (node, link) = node_behind_proxy(&rig, &[]).await;
    rig.run_once(rig.job("job", never(), "echo old")).await;
    let running = async |count| node.metric("scheduler_running").await == count;
    eventually("the node is idle", async || running(0.0).await).await;
    link.hold_requests();
    let at = rig.client.trigger("job").await.unwrap();
    eventually("the claim is sent", async || running(1.0).await).await;
    rig.client.save(vec![rig.job("job", never(), "echo new")]).await.unwrap();
    link.heal();
    assert_eq!(rig.client.wait_for("job", at).await.unwrap().output, "new\n");
    assert_eq!(rig.starts("job").len(), 2);
}

#[tokio::test]
async fn new_jobs_are_seen_after_etcd_compacts_past_the_watch() {
    let rig = Rig::start().await;
    rig.add(rig.job("old", never(), "")).await;
    let (node, link) = node_behind_proxy(&rig, &[]).await;
    link.cut();
    rig.client.remove("old").await.unwrap();
    rig.add_frequent("new", "").await;
    let (revision, etcd) =
        (put(&rig, "later", "").await.unwrap(), rig.etcd.client().await.unwrap());
    etcd.call(async |mut client| client.compact(revision, None).await).await.unwrap();
    link.heal();
    rig.has_started("new", 1).await;
    assert_eq!(node.metric("scheduler_jobs").await, 1.0);
}

#[tokio::test]
async fn work_resumes_after_etcd_restarts() {
    let rig = Rig::start().await;
    let _node = rig.node("node", &[]).await;
    rig.add_frequent("job", "").await;
    rig.has_started("job", 2).await;
    rig.etcd.restart().await.unwrap();
    rig.goes_on("job", "node").await;
    rig.audit("job").await;
}

#[tokio::test]
async fn a_full_etcd_is_a_clear_error_and_work_resumes_once_there_is_room() {
    let etcd = Etcd::start_with(&["--quota-backend-bytes=2000000"]).await.unwrap();
    let rig = Rig::on(etcd.url(), etcd).await;
    let node = rig.node("node", &[]).await;
    rig.add_frequent("job", "").await;
    rig.has_started("job", 1).await;
    while put(&rig, "ballast", vec![0; 200_000]).await != Err(EtcdError::Full) {}

    node.wait_for_log("etcd is full").await.unwrap();
    assert_eq!(node.http("GET /readyz", "").await.0, 503);
    let refused = rig.client.add(rig.job("more", never(), "")).await;
    assert!(matches!(refused, Err(Error::Etcd(EtcdError::Full))), "{refused:?}");

    let make_room = async |mut client: etcd_client::Client| {
        let revision = client.delete("ballast", None).await?.header().unwrap().revision();
        client.compact(revision, Some(CompactionOptions::new().with_physical())).await?;
        client.defragment().await?;
        let mut member = AlarmOptions::new();
        member.with_member(client.status().await?.leader());
        client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await
    };
    let etcd = rig.etcd.client().await.unwrap().with_timeout(Duration::from_secs(30));
    etcd.call(make_room).await.unwrap();
    rig.goes_on("job", "node").await;
    node.is_ready().await;
    rig.audit("job").await;
}

#[tokio::test]
async fn a_job_that_cannot_be_read_is_set_aside_and_the_rest_run_on() {
    let rig = Rig::start().await;
    rig.add_frequent("damaged", "").await;
    put(&rig, "/baton/scheduler/progress/damaged", "{").await.unwrap();
    put(&rig, "/baton/scheduler/jobs/future", r#"{"format":2,"data":7}"#).await.unwrap();
    rig.add_frequent("sound", "").await;
    let node = rig.node("node", &[]).await;
    rig.goes_on("sound", "node").await;
    eventually("two set aside", async || node.metric("scheduler_jobs_set_aside").await == 2.0)
        .await;
    let errors: Vec<_> =
        rig.client.list().await.unwrap().into_iter().map(|job| job.error).collect();
    assert!(matches!(&errors[..], [Some(_), Some(why), None] if why.contains("format 2")));
    assert!(rig.starts("damaged").is_empty());

    rig.client.remove("damaged").await.unwrap();
    rig.add_frequent("damaged", "").await;
    rig.has_started("damaged", 1).await;
}

#[tokio::test]
async fn a_claim_that_etcd_holds_up_past_the_grace_period_is_skipped_if_the_job_asks() {
    let rig = Rig::start().await;
    let (node, link) = node_behind_proxy(&rig, &[]).await;
    let (grace, job) = (Duration::from_millis(300), rig.job("job", Schedule::every(OFTEN), ""));
    rig.add(Job { missed: Missed::Skip, grace, overlap: Overlap::Allow, ..job }).await;
    // Runs end in batches of their own, so it may take a few tries to catch a claim.
    let is_a_missed_claim =
        |run: &Run| run.state == RunState::Skipped && run.skipped_through == Some(run.scheduled_at);
    eventually("a held claim is skipped", async || {
        rig.goes_on("job", "far").await;
        eventually("idleness", async || node.metric("scheduler_running").await == 0.0).await;
        link.hold_requests();
        tokio::time::sleep(3 * grace).await;
        link.heal();
        rig.goes_on("job", "far").await;
        rig.client.runs("job").await.unwrap().iter().any(is_a_missed_claim)
    })
    .await;
    let runs = rig.audit("job").await;
    let missed = runs.iter().find(|run| is_a_missed_claim(run)).unwrap().scheduled_at;
    assert!(rig.starts("job").iter().all(|start| start.scheduled_at != missed));
}

#[tokio::test]
async fn a_node_with_nothing_running_stops_even_though_etcd_will_not_answer_its_claim() {
    let rig = Rig::start().await;
    let (node, link) = node_behind_proxy(&rig, &["--lease-ttl=1h"]).await;
    rig.run_once(rig.job("job", never(), "")).await;
    let running = async |count| node.metric("scheduler_running").await == count;
    eventually("the node is idle", async || running(0.0).await).await;
    link.hold_requests();
    rig.client.trigger("job").await.unwrap();
    eventually("the claim is sent", async || running(1.0).await).await;
    link.cut();
    assert!(node.terminate().await.unwrap().success());
    assert_eq!(rig.starts("job").len(), 1);
}
