//! Running commands: their surroundings, their output, their limits and their retries.

use std::time::Duration;

use baton_scheduler::{Action, Command, Error, Job, RunState, Schedule};
use baton_testbed::eventually;
use futures_util::future::join_all;
use jiff::Timestamp;

use crate::rig::{ADMIN_TOKEN, Lifeline, OFTEN, Rig, UNTIL_GO, never};

#[tokio::test]
async fn a_command_gets_its_own_variables_and_input_but_none_of_the_nodes_secrets() {
    let rig = Rig::start().await;
    let _node = rig.node("node", &[]).await;
    let command = Command {
        env: [("GREETING".into(), "a b; $c".into())].into(),
        stdin: Some("from stdin\n".into()),
        ..Command::new(["sh", "-c", "cat; echo to stderr >&2; env; exit 3"])
    };
    let run = rig.run_once(Job::new("日志/job", never(), Action::Command(command))).await;
    assert_eq!((run.state, run.exit_code), (RunState::Failed, Some(3)));
    assert!(run.output.starts_with("from stdin\nto stderr\n"), "{run:?}");
    for line in ["GREETING=a b; $c", "BATON_JOB=日志/job", "BATON_NODE=node"] {
        assert!(run.output.lines().any(|printed| printed == line), "{run:?}");
    }
    assert!(!run.output.contains(ADMIN_TOKEN) && !run.output.contains("BATON_ETCD"), "{run:?}");

    let missing = Action::Command(Command::new(["no-such-program"]));
    let run = rig.run_once(Job::new("missing", never(), missing)).await;
    assert!(run.reason.unwrap().starts_with("cannot start no-such-program"));
}

#[tokio::test]
async fn a_timeout_sends_term_then_kill_and_leaves_no_process() {
    let rig = Rig::start().await;
    let (_node, lifeline) = (rig.node("node", &[]).await, rig.lifeline());
    let stubborn =
        "exec 3> lifeline; trap 'echo got TERM' TERM; (trap '' TERM; sleep 600) & wait; wait";
    let job = Job { timeout: Some(Duration::from_secs(3)), ..rig.job("job", never(), stubborn) };
    let (run, ()) = tokio::join!(rig.run_once(job), lifeline.becomes(true));
    assert_eq!((run.state, run.output.as_str()), (RunState::TimedOut, "got TERM\n"));
    lifeline.becomes(false).await;
}

#[tokio::test]
async fn what_a_command_leaves_in_the_background_ends_with_it() {
    let rig = Rig::start().await;
    let (_node, lifeline) = (rig.node("node", &[]).await, rig.lifeline());
    let run = rig.run_once(rig.job("job", never(), &Lifeline::HOLD.replace("wait", "true"))).await;
    assert_eq!(run.state, RunState::Succeeded);
    lifeline.becomes(false).await;
}

#[tokio::test]
async fn only_a_bounded_tail_of_gigabytes_of_output_is_kept() {
    let rig = Rig::start().await;
    let node = rig.node("node", &[]).await;
    let flood = "dd if=/dev/zero bs=1048576 count=2048 2> /dev/null; echo the end";
    let run = rig.run_once(rig.job("job", never(), flood)).await;
    assert!(run.output.len() == 4096 && run.output.ends_with("the end\n"));
    assert!(node.usage().unwrap().resident_bytes < 200 << 20);
}

#[tokio::test]
async fn a_failed_run_is_retried_as_numbered_attempts_until_it_succeeds() {
    let rig = Rig::start().await;
    let _node = rig.node("node", &[]).await;
    let job = rig.job("job", never(), "[ $BATON_ATTEMPT = 3 ]");
    let last = rig.run_once(Job { retries: 5, backoff: OFTEN, ..job }).await;
    assert_eq!((last.attempt, last.state), (3, RunState::Succeeded));
    assert!(rig.starts("job").iter().map(|start| start.attempt).eq(1..=3));
    let runs = rig.client.runs("job").await.unwrap();
    assert!(runs[2].started_at >= runs[1].finished_at.map(|end| end + OFTEN * 2), "{runs:#?}");
}

#[tokio::test]
async fn simultaneous_triggers_are_each_accepted_or_refused_and_never_dropped() {
    let rig = Rig::start().await;
    rig.add(rig.job("job", never(), "")).await;
    let mut accepted = Vec::new();
    for _ in 0..10 {
        for outcome in join_all((0..4).map(|_| rig.client.trigger("job"))).await {
            assert!(matches!(outcome, Ok(_) | Err(Error::Busy(_))), "{outcome:?}");
            accepted.extend(outcome.ok());
        }
    }
    accepted.sort();
    assert_eq!(accepted.len(), 32);
    let _node = rig.node("node", &[]).await;
    rig.client.wait_for("job", accepted[31]).await.unwrap();
    assert_eq!(
        rig.starts("job").iter().map(|start| start.scheduled_at).collect::<Vec<_>>(),
        accepted
    );
    rig.client.trigger("job").await.unwrap();
}

#[tokio::test]
async fn two_thousand_commands_due_together_all_run_within_the_cap() {
    let rig = Rig::start().await;
    let once = Schedule::At(Timestamp::now() + Duration::from_hours(1));
    let job =
        |n| Job::new(format!("job{n}"), once.clone(), Action::Command(Command::new(["true"])));
    rig.client.save((0..2000).map(job).collect()).await.unwrap();
    let node = rig.node("node", &["--max-commands=16", "--clock-offset=2h"]).await;
    let succeeded = async || node.metric(r#"scheduler_runs_total{state="succeeded"}"#).await;
    for count in [500.0, 1000.0, 1500.0, 2000.0] {
        eventually("more succeed", async || succeeded().await >= count).await;
    }

    let runs: Vec<_> = rig.client.all_runs().await.unwrap().into_values().flatten().collect();
    assert_eq!(runs.len(), 2000);
    let mut edges: Vec<_> =
        runs.iter().flat_map(|run| [(run.started_at, 1), (run.finished_at, -1)]).collect();
    edges.sort();
    let mut running = 0;
    for (_, step) in edges {
        running += step;
        assert!(running <= 16);
    }
}

#[tokio::test]
async fn a_shortened_history_keeps_the_newest_runs() {
    let rig = Rig::start().await;
    let _node = rig.node("node", &[]).await;
    let mut tokens = Vec::new();
    for history in [5, 5, 5, 5, 2, 2] {
        let job = Job { history, ..rig.job("job", never(), "") };
        rig.client.save(vec![job.clone()]).await.unwrap();
        tokens.push(rig.run_once(job).await.token);
        let kept: Vec<_> =
            rig.client.runs("job").await.unwrap().iter().map(|run| run.token).collect();
        assert!(kept.len() >= tokens.len().min(history as usize) && tokens.ends_with(&kept));
    }
    assert_eq!(rig.client.runs("job").await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_job_that_is_removed_and_added_again_waits_for_its_old_run() {
    let rig = Rig::start().await;
    let _node = rig.node("node", &[]).await;
    rig.add(rig.job("job", never(), &format!("{UNTIL_GO}; echo old > last"))).await;
    rig.client.trigger("job").await.unwrap();
    rig.has_started("job", 1).await;
    rig.client.remove("job").await.unwrap();
    rig.add(rig.job("job", never(), "cat last")).await;
    let at = rig.client.trigger("job").await.unwrap();
    let is_taken_up = async || {
        let status = rig.client.show("job").await.unwrap();
        status.waiting > 0 || status.last_state.is_some()
    };
    eventually("the trigger is taken up", is_taken_up).await;
    rig.write("go", "");
    assert_eq!(rig.client.wait_for("job", at).await.unwrap().output, "old\n");
}

#[tokio::test]
async fn a_job_of_the_largest_size_can_still_be_paused_and_triggered() {
    let rig = Rig::start().await;
    let job = |input: usize| {
        let command = Command { stdin: Some("x".repeat(input)), ..Command::new(["true"]) };
        Job::new("job", never(), Action::Command(command))
    };
    let room = 64 * 1024 - serde_json::to_vec(&job(0)).unwrap().len();
    assert!(matches!(rig.client.add(job(room + 1)).await, Err(Error::Invalid(_))));
    rig.add(job(room)).await;
    rig.client.pause("job").await.unwrap();
    rig.client.trigger("job").await.unwrap();
}
