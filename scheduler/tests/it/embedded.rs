//! A program that embeds the scheduler, and whose jobs are its own functions.

use std::time::Duration;

use baton_scheduler::{
    Action, CancellationToken, Functions, Invocation, Job, Node, RunState, Settings,
};
use baton_testbed::eventually;

use crate::rig::{OFTEN, Rig, never};

fn calling(name: impl Into<String>, function: &str) -> Job {
    Job::new(name, never(), Action::Function(function.into()))
}

async fn embed(rig: &Rig, functions: Functions) {
    let lease_ttl = Duration::from_secs(60);
    let settings = Settings { name: "program".into(), lease_ttl, functions, ..Settings::default() };
    let node = Node::connect(&rig.url.parse().unwrap(), settings).await.unwrap();
    tokio::spawn(node.run(CancellationToken::new()));
}

#[tokio::test]
async fn only_a_node_that_has_the_function_claims_its_jobs() {
    let rig = Rig::start().await;
    let _plain = rig.node("plain", &[]).await;
    rig.add(calling("orphan", "unknown")).await;
    rig.client.trigger("orphan").await.unwrap();
    embed(&rig, Functions::new().with("greet", async |_| std::io::Result::Ok(()))).await;
    for n in 0..12 {
        let run = rig.run_once(calling(format!("job{n}"), "greet")).await;
        assert_eq!((run.state, run.node.as_str()), (RunState::Succeeded, "program"));
    }
    assert_eq!(rig.client.runs("orphan").await.unwrap(), []);
}

#[tokio::test]
async fn a_function_that_errs_panics_or_hangs_fails_only_its_own_run() {
    let rig = Rig::start().await;
    let misbehave = async |run: Invocation| match run.job.as_str() {
        "errs" => Err("no luck"),
        "panics" => panic!("on purpose"),
        _ => std::future::pending().await,
    };
    embed(&rig, Functions::new().with("f", misbehave)).await;
    for (name, state, reason) in [
        ("errs", RunState::Failed, "no luck"),
        ("panics", RunState::Failed, "the function panicked"),
        ("hangs", RunState::TimedOut, "stopped at its timeout"),
    ] {
        let run = rig.run_once(Job { timeout: Some(OFTEN), ..calling(name, "f") }).await;
        assert_eq!((run.state, run.reason.as_deref()), (state, Some(reason)));
    }
}

#[tokio::test]
async fn the_latest_runs_of_a_long_history_are_its_end_wherever_the_ring_has_got_to() {
    let rig = Rig::start().await;
    embed(&rig, Functions::new().with("f", async |_| std::io::Result::Ok(()))).await;
    rig.add(Job { history: 210, ..calling("job", "f") }).await;
    for _ in 0..5 {
        let mut last = jiff::Timestamp::MIN;
        for _ in 0..54 {
            last = eventually("room for a trigger", async || rig.client.trigger("job").await).await;
        }
        rig.client.wait_for("job", last).await.unwrap();
        let all = rig.client.runs("job").await.unwrap();
        assert_eq!(rig.client.latest_runs("job", 5).await.unwrap(), all[all.len() - 5..]);
    }
}
