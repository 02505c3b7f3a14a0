//! `loadtest jobs`, against real etcd and real scheduler nodes.

use baton_loadtest::{Verdict, jobs};
use baton_scheduler::{Action, Client, Job, Schedule};
use baton_testbed::{Etcd, Process, eventually, temp_dir};

use crate::support::{PROGRAM, in_background, keys_in_etcd, loadtest, options, violated};

#[test]
fn no_occurrence_starts_twice_or_goes_missing_under_faults() {
    let run = "jobs --json --jobs 20 --seed 1 --faults pause,lost-reply,clock-skew,store-restart";
    let ran = loadtest(run).exits(0);
    let again = loadtest(&format!("check --json {}", ran.folder().display())).exits(0);
    assert_eq!(again.summary().count("ran"), ran.summary().count("ran"));
}

#[tokio::test]
async fn a_run_whose_node_is_killed_is_recorded_as_lost() {
    let dir = temp_dir().unwrap();
    let summary = jobs::killed_mid_run(options(dir.path())).await.unwrap();
    assert_eq!(summary.verdict, Verdict::Pass, "{}", summary.reason());
    assert_ne!(summary.fact("recorded as lost").unwrap(), "0");
}

#[test]
fn the_textbook_scheduler_repeats_jobs_on_its_late_node() {
    let summary =
        loadtest("jobs --json --strategy textbook --jobs 5 --duration 3s").exits(1).summary();
    assert!(violated(&summary).contains(&jobs::STARTS_ONCE));
    assert_eq!(summary.check(jobs::STARTS_ONCE).unwrap().counterexamples[0].steps.len(), 3);
}

#[test]
fn a_run_in_which_nothing_falls_due_is_inconclusive() {
    loadtest("jobs --nodes 1 --jobs 1 --every 1h --late 10m --duration 100ms").exits(3);
}

#[tokio::test]
async fn a_users_etcd_is_left_as_it_was() {
    let etcd = Etcd::start().await.unwrap();
    let run = format!("jobs --etcd {}/team --nodes 2 --jobs 5 --duration 2s", etcd.url());
    in_background(run).await.exits(0);
    assert_eq!(keys_in_etcd(&etcd).await, [""; 0]);
}

#[tokio::test]
async fn attaching_tests_running_nodes_and_removes_only_its_own_jobs() {
    let etcd = Etcd::start().await.unwrap();
    let attach = format!(
        "jobs --json --etcd {} --attach --witness-url http://127.0.0.1:0 --jobs 5",
        etcd.url()
    );
    in_background(attach.clone()).await.exits(1).complains("no scheduler node is running");

    let mut node = std::process::Command::new(PROGRAM);
    let _node = Process::start(node.args([
        "node",
        "scheduler",
        "--etcd",
        &etcd.url(),
        "node",
        "--name",
        "theirs",
    ]))
    .unwrap();
    let client = Client::connect(&etcd.url().parse().unwrap()).await.unwrap();
    let daily = Schedule::Every { period: std::time::Duration::from_secs(86_400), anchor: None };
    let action = Action::Command(baton_scheduler::Command::new(["true"]));
    client.save(vec![Job::new("backup", daily, action)]).await.unwrap();
    let jobs =
        async || client.list().await.unwrap().into_iter().map(|job| job.name).collect::<Vec<_>>();
    eventually("the node joins", async || !client.nodes().await.unwrap().is_empty()).await;

    let summary = in_background(format!("{attach} --duration 2s")).await.exits(0).summary();
    assert!(summary.title.contains("1 node,"), "{}", summary.title);
    assert_eq!(jobs().await, ["backup"]);

    let (dir, mut long) = (temp_dir().unwrap(), std::process::Command::new(PROGRAM));
    long.args(attach.split(' ')).args(["--duration", "1h", "--out"]).arg(dir.path().join("run"));
    let interrupted = Process::start(&long).unwrap();
    eventually("its jobs are added", async || jobs().await.len() == 6).await;
    interrupted.terminate().await.unwrap();
    assert_eq!(jobs().await, ["backup"]);
}

#[test]
fn wrong_usage_names_its_cause() {
    for (flags, cause) in [
        ("--every 1ms", "at least 10ms"),
        ("--every 3days", "--every must be at most 24h"),
        ("--ttl 12h --faults all", "would take over 24h"),
        ("--jobs 0", "--jobs"),
        ("--attach", "--witness-url"),
        ("--etcd redis://127.0.0.1:1", "must start with etcd://"),
        ("--etcd etcd://127.0.0.1:1 --faults kill", "only servers that loadtest starts"),
    ] {
        loadtest(&format!("jobs {flags}")).exits(2).complains(cause);
    }
}
