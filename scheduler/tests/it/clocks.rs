//! Clocks that disagree or step, daylight saving, and schedules that change.

use std::time::Duration;

use baton_scheduler::{Cron, Job, Missed, RunState, Schedule};
use baton_testbed::eventually;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::rig::{OFTEN, Rig, never};

const BEHIND: &str = "--clock-offset=-1s";

#[tokio::test]
async fn a_node_whose_clock_is_a_second_behind_repeats_nothing() {
    let rig = Rig::start().await;
    let prompt = rig.node("prompt", &[]).await;
    rig.add_frequent("job", "sleep 0.05").await;
    rig.has_started("job", 3).await;
    let _late = rig.node("late", &[BEHIND]).await;
    prompt.terminate().await.unwrap();
    rig.goes_on("job", "late").await;
    rig.audit("job").await;
}

#[tokio::test]
async fn the_textbook_design_repeats_a_job_on_that_same_late_node() {
    let rig = Rig::start().await;
    rig.cli(&["node", "--strategy=textbook"]).await.fails(2, "--allow-unsafe");
    let _prompt = rig.node("prompt", &["--strategy=textbook", "--allow-unsafe"]).await;
    let _late = rig.node("late", &["--strategy=textbook", "--allow-unsafe", BEHIND]).await;
    rig.add(rig.job("job", Schedule::every(Duration::from_millis(400)), "sleep 0.05")).await;
    let repeated = async || {
        let mut starts = rig.starts("job");
        starts.sort_by_key(|start| start.scheduled_at);
        starts.windows(2).any(|pair| pair[0].scheduled_at == pair[1].scheduled_at)
    };
    eventually("an occurrence starts twice", repeated).await;
}

#[tokio::test]
async fn catch_up_is_bounded_when_the_clock_steps_forward_and_nothing_repeats_when_it_steps_back() {
    let rig = Rig::start().await;
    let hourly = rig.job("hourly", Schedule::every(Duration::from_hours(1)), "");
    rig.add(Job { missed: Missed::All, ..hourly }).await;
    let ahead = rig.node("ahead", &["--clock-offset=10000h 30m"]).await;
    rig.has_started("hourly", 100).await;
    ahead.terminate().await.unwrap();

    let _back = rig.node("back", &["--clock-offset=9990h"]).await;
    rig.client.trigger("hourly").await.unwrap();
    rig.has_started("hourly", 101).await;
    let mut runs = rig.client.runs("hourly").await.unwrap();
    runs.retain(|run| !run.manual);
    assert_eq!((runs.len(), runs[0].state), (101, RunState::Skipped));
    assert_eq!(runs[0].skipped_through, Some(runs[0].scheduled_at + Duration::from_hours(9899)));
    assert!(runs.iter().all(|run| run.node == "ahead"));
}

#[tokio::test]
async fn a_fixed_time_runs_when_the_gap_ends_and_on_the_first_pass_of_the_repeated_hour() {
    let rig = Rig::start().await;
    let cron = Schedule::Cron(Cron::new("30 2 * * *", "Europe/Berlin").unwrap());
    rig.add(rig.job("nightly", cron, "")).await;
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let transitions = zone.following(Timestamp::now() + Duration::from_hours(24)).take(2);
    for (count, transition) in (1..).zip(transitions) {
        let (change, minutes) = (transition.timestamp(), SignedDuration::from_mins);
        let expected = if transition.dst().is_dst() { change } else { change - minutes(30) };
        // By then the clocks read 03:45 in spring, and 02:45 for the second time in autumn.
        let offset = (change + minutes(45)).duration_since(Timestamp::now());
        let node = rig.node("node", &[&format!("--clock-offset={offset}")]).await;
        rig.has_started("nightly", count).await;
        node.terminate().await.unwrap();
        let started: Vec<_> =
            rig.starts("nightly").iter().map(|start| start.scheduled_at).collect();
        assert_eq!(started[count - 1..], [expected]);
    }
}

#[tokio::test]
async fn a_pause_leaves_no_backlog() {
    let rig = Rig::start().await;
    let job = rig.job("job", Schedule::every(OFTEN), "");
    rig.add(Job { missed: Missed::All, ..job }).await;
    rig.client.pause("job").await.unwrap();
    let _node = rig.node("node", &[]).await;
    rig.add_frequent("clock", "").await;
    rig.has_started("clock", 5).await;

    let resumed = Timestamp::now();
    rig.client.resume("job").await.unwrap();
    rig.has_started("job", 1).await;
    assert!(rig.starts("job").iter().all(|start| start.scheduled_at >= resumed));
}

#[tokio::test]
async fn editing_a_schedule_causes_no_run_and_other_edits_keep_the_anchor() {
    let rig = Rig::start().await;
    let _node = rig.node("node", &[]).await;
    let job = Job { missed: Missed::All, ..rig.job("job", never(), "") };
    rig.add(job.clone()).await;
    let anchor = rig.client.show("job").await.unwrap().anchor;
    rig.client.save(vec![Job { retries: 1, ..job.clone() }]).await.unwrap();
    assert_eq!(rig.client.show("job").await.unwrap().anchor, anchor);

    let edited = Timestamp::now();
    let schedule =
        Schedule::Every { period: OFTEN, anchor: Some(edited - Duration::from_hours(1)) };
    rig.client.save(vec![Job { schedule, ..job }]).await.unwrap();
    rig.has_started("job", 1).await;
    assert!(rig.client.runs("job").await.unwrap().iter().all(|run| run.scheduled_at > edited));
}

#[tokio::test]
async fn an_occurrence_that_was_due_when_its_job_was_paused_is_recorded_as_skipped() {
    let rig = Rig::start().await;
    rig.add_frequent("job", "").await;
    let first = rig.client.show("job").await.unwrap().next_run;
    eventually("it falls due", async || Some(Timestamp::now()) > first).await;
    rig.client.pause("job").await.unwrap();
    let _node = rig.node("node", &[]).await;
    let run = rig.run_in_state("job", RunState::Skipped).await;
    assert_eq!((Some(run.scheduled_at), run.reason.as_deref()), (first, Some("paused")));
}
