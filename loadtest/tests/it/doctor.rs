//! `loadtest doctor`, with the servers and without.

use std::process::Command;

use serde_json::Value;

use crate::support::{PROGRAM, finish, loadtest};

#[test]
fn a_machine_that_runs_the_tests_is_ready() {
    assert!(loadtest("doctor").exits(0).stdout.contains("Ready"));
}

#[test]
fn every_missing_program_is_named_at_once_with_its_remedy() {
    // Away from the checkout, where it would find the servers above itself.
    let elsewhere = baton_testbed::temp_dir().unwrap();
    assert!(Command::new("cp").arg(PROGRAM).arg(elsewhere.path()).status().unwrap().success());
    let mut command = Command::new(elsewhere.path().join("loadtest"));
    let ran = finish(command.args(["doctor", "--json"]).env_clear().env("PATH", elsewhere.path()))
        .exits(1);

    let diagnosis: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(diagnosis["ready"], false);
    for (place, program) in ["redis-server", "etcd", "zkServer", "wrk"].into_iter().enumerate() {
        let detail = diagnosis["findings"][place]["detail"].as_str().unwrap();
        assert!(
            detail.starts_with(&format!("{program} is not installed")) && detail.contains("run `"),
            "{detail}"
        );
    }
}
