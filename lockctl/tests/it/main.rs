//! Drives the real `lockctl` against real stores.

#![allow(clippy::unwrap_used)]

mod run;
mod terminal;

use std::process::Command;

use baton_testbed::Process;
use serde_json::Value;

const LOCKCTL: &str = env!("CARGO_BIN_EXE_lockctl");

fn start(url: &str, args: &[&str]) -> Process {
    Process::start(Command::new(LOCKCTL).args(["--url", url]).args(args)).unwrap()
}

/// `lockctl run job FLAGS -- sh -c SCRIPT`
fn run(url: &str, flags: &[&str], script: &str) -> Process {
    start(url, &[&["run", "job"], flags, &["--", "sh", "-c", script]].concat())
}

async fn code(process: &Process) -> i32 {
    process.wait().await.unwrap().code().unwrap()
}

async fn show(url: &str) -> Value {
    let show = start(url, &["show", "job", "--json"]);
    assert_eq!(code(&show).await, 0, "{}", show.log());
    serde_json::from_str(&show.log()).unwrap()
}
