//! The command line.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use baton_scheduler::RunState;
use serde_json::json;

use crate::rig::{Rig, SCHEDULER, never, scheduler};

const JOBS: &str = "
[[job]]
name = 'backup'
cron = '0 3 * * *'
tz = 'Europe/Paris'
command = ['true']

[[job]]
name = 'ping'
every = '1h'
http = 'http://127.0.0.1:9/ping'
";

#[tokio::test]
async fn next_prints_times_with_their_offsets_and_needs_no_etcd() {
    let args = [
        "next",
        "0 9 * * sat,sun",
        "--tz=Europe/Paris",
        "--after=2027-03-27T00:00:00Z",
        "--count=2",
    ];
    assert_eq!(
        scheduler(&args).await.ok(),
        "2027-03-27T09:00:00+01:00\n2027-03-28T09:00:00+02:00\n"
    );
    scheduler(&["next", "0 0 30 2 *"]).await.fails(2, "never fires");
    scheduler(&["list"]).await.fails(2, "--etcd");
}

#[tokio::test]
async fn a_job_is_added_triggered_paused_shown_and_removed() {
    let rig = Rig::start().await;
    let _node = rig.node("alpha", &[]).await;
    let add =
        ["add", "hello", "--cron=@yearly", "--env=WHO=world", "--", "sh", "-c", "echo hello $WHO"];
    rig.cli(&add).await.ok();
    rig.cli(&add).await.ok();
    assert!(
        rig.cli(&["trigger", "hello", "--wait"]).await.ok().ends_with("on alpha\nhello world\n")
    );
    let run = &rig.cli(&["runs", "hello", "--json"]).await.json()[0];
    assert_eq!(
        [&run["state"], &run["attempt"], &run["node"]],
        [&json!("succeeded"), &json!(1), &json!("alpha")]
    );

    rig.cli(&["pause", "hello"]).await.ok();
    let listing = rig.cli(&["list"]).await.ok();
    let row: Vec<_> = listing.lines().nth(1).unwrap().split_whitespace().take(6).collect();
    assert_eq!(row, ["hello", "@yearly", "(UTC)", "paused", "-", "succeeded"]);
    assert_eq!(rig.cli(&["resume", "hello", "--json"]).await.json()["paused"], false);
    assert!(rig.cli(&["nodes"]).await.ok().contains("alpha  ready   64"));

    let shown = rig.write("shown.toml", &rig.cli(&["show", "hello"]).await.ok());
    assert_eq!(rig.cli(&["apply", &shown, "--json"]).await.json()[0]["change"], "unchanged");

    rig.cli(&["add", "hello", "--cron=@yearly", "--", "false"]).await.fails(1, "--replace");
    rig.cli(&["add", "hello", "--replace", "--cron=@yearly", "--", "false"]).await.ok();
    assert_eq!(rig.cli(&["trigger", "hello", "--wait"]).await.code, 1);
    rig.cli(&["remove", "hello"]).await.ok();
    rig.cli(&["runs", "hello"]).await.fails(1, "no job named \"hello\"");
    let left = rig.etcd.client().await.unwrap().list("/baton/").await.unwrap().entries;
    assert!(left.iter().all(|entry| !entry.key_str().unwrap().contains("hello")));
}

#[tokio::test]
async fn a_bad_job_is_refused_with_its_cause_and_nothing_is_stored() {
    let rig = Rig::start().await;
    let huge = format!("--stdin={}", "x".repeat(70_000));
    for (flags, cause) in [
        (&["--cron=0 0 31 4 *"][..], "never fires"),
        (&["--at=2001-01-01T00:00:00Z"], "is in the past"),
        (&["--at=tomorrow"], "not a time with an offset"),
        (&["--every=0s"], "every must be"),
        (&["--every=1s", "--cron=@daily"], "exactly one of cron, every and at"),
        (&["--every=1s", "--http=http://127.0.0.1:9"], "exactly one of a command"),
        (&["--every=1s", "--history=0"], "history must be"),
        (&["--every=1s", &huge], "over 65536 bytes"),
    ] {
        rig.cli(&[&["add", "job"], flags, &["--", "true"]].concat()).await.fails(2, cause);
    }
    assert_eq!(rig.cli(&["list", "--json"]).await.json(), json!([]));
}

#[tokio::test]
async fn apply_shows_what_changes_can_be_repeated_and_removes_only_when_told() {
    let rig = Rig::start().await;
    rig.cli(&["add", "other", "--every=1h", "--", "true"]).await.ok();
    let apply = async |text: &str, flags: &[&str]| {
        rig.cli(&[&["apply", &rig.write("jobs.toml", text)], flags].concat()).await
    };
    assert!(
        apply(JOBS, &["--dry-run", "--prune"])
            .await
            .ok()
            .starts_with("+ backup\n+ ping\n- other\n")
    );
    assert_eq!(
        apply(JOBS, &[]).await.ok(),
        "+ backup\n+ ping\n2 added, 0 changed, 0 removed, 0 unchanged\n"
    );
    assert_eq!(apply(JOBS, &[]).await.ok(), "0 added, 0 changed, 0 removed, 2 unchanged\n");

    let edited = JOBS.replace("'1h'", "'2h'\nretries = 1");
    apply(&edited.replace("0 3 * *", "0 3 30 2"), &["--prune"]).await.fails(2, "never fires");
    let never_due = rig.write("never.toml", &JOBS.replace("0 3 * *", "0 3 30 2"));
    scheduler(&["apply", &never_due, "--dry-run"]).await.fails(2, "never fires");
    apply(&JOBS.replace("'ping'", "'backup'"), &[]).await.fails(2, "two jobs are named");
    rig.client.pause("ping").await.unwrap();
    assert!(
        apply(&edited, &["--prune"]).await.ok().starts_with("~ ping (every, retries)\n- other\n")
    );
    assert!(rig.client.list().await.unwrap().iter().map(|job| job.paused).eq([false, true]));
}

#[tokio::test]
async fn an_imported_crontab_runs_as_it_did_under_cron() {
    let rig = Rig::start().await;
    let _node = rig.node("node", &[]).await;
    let text = "# m h dom mon dow\nHOME=/\nWHO=\"you\"\n@reboot true\n0 0 1 1 *\tpwd; echo $WHO 5\\%; cat%one%two\n";
    let file = rig.write("web.cron", text);
    rig.cli(&["import", &file]).await.fails(2, "line 4: @reboot");
    assert!(rig.client.list().await.unwrap().is_empty());

    let import =
        async || rig.cli(&["import", &file, "--skip-unsupported", "--prune", "--json"]).await;
    let first = import().await;
    assert!(first.err.contains("as the node's user"), "{first:?}");
    let name = first.json()[0]["name"].as_str().unwrap().to_owned();
    assert_eq!(import().await.json(), json!([{ "name": name, "change": "unchanged" }]));
    rig.client.trigger(&name).await.unwrap();
    assert_eq!(rig.run_in_state(&name, RunState::Succeeded).await.output, "/\nyou 5%\none\ntwo\n");

    rig.cli(&["add", "website", "--every=1h", "--", "true"]).await.ok();
    rig.write("web.cron", "@daily true");
    assert!(rig.cli(&["import", &file]).await.err.contains(&format!("{name} is no longer")));
    let changes = import().await.json();
    assert_eq!(changes.as_array().unwrap()[1..], [json!({ "name": name, "change": "removed" })]);
}

#[tokio::test]
async fn pruning_one_crontab_never_removes_the_jobs_of_another() {
    let rig = Rig::start().await;
    for name in ["crontab", "crontab.web", "crontab.db"] {
        rig.cli(&["import", &rig.write(name, &format!("@daily {name}")), "--prune"]).await.ok();
    }
    rig.cli(&["import", "-", "--prune"]).await.fails(2, "needs --group");
    rig.cli(&["import", &rig.write("crontab:old", "@daily true")]).await.fails(2, "has a colon");
    assert_eq!(rig.client.list().await.unwrap().len(), 3);
}

#[test]
fn standard_input_may_be_a_socket() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"@daily backup").unwrap();
    drop(ours);
    let mut import = Command::new(SCHEDULER);
    import.args(["import", "-", "--dry-run"]).env_remove("BATON_ETCD").stdin(OwnedFd::from(theirs));
    let output = import.output().unwrap();
    assert!(output.stdout.starts_with(b"+ crontab:backup-"), "{output:?}");
}

#[tokio::test]
async fn a_wait_for_a_trigger_ends_if_its_job_has_been_added_anew() {
    let rig = Rig::start().await;
    rig.add(rig.job("job", never(), "")).await;
    let triggered_at = rig.client.trigger("job").await.unwrap();
    rig.client.remove("job").await.unwrap();
    rig.add(rig.job("job", never(), "")).await;
    let error = rig.client.wait_for("job", triggered_at).await.unwrap_err();
    assert!(error.to_string().contains("the trigger is gone"), "{error}");
}

#[tokio::test]
async fn a_one_shot_that_no_node_could_start_runs_late_or_is_skipped_as_it_asks() {
    let rig = Rig::start().await;
    let at = format!("--at={}", jiff::Timestamp::now() + std::time::Duration::from_hours(1));
    for missed in ["latest", "skip"] {
        rig.cli(&["add", missed, &at, "--missed", missed, "--", "true"]).await.ok();
    }
    let _node = rig.node("node", &["--clock-offset=2h"]).await;
    rig.run_in_state("latest", RunState::Succeeded).await;
    rig.run_in_state("skip", RunState::Skipped).await;
    assert_eq!(rig.cli(&["list"]).await.ok().matches("ahead of the clock").count(), 2);
}

#[tokio::test]
async fn jobs_are_listed_in_order_of_name_in_any_script() {
    let rig = Rig::start().await;
    let names = ["a-b", "a/b", "z", "清理"];
    rig.client.save(names.map(|name| rig.job(name, never(), "")).into()).await.unwrap();
    assert!(rig.client.list().await.unwrap().iter().map(|job| &job.name).eq(names));
}
