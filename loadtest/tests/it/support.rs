//! Runs the executable as a user would.

use std::path::{Path, PathBuf};
use std::process::Command;

use baton_loadtest::{Options, Status, Summary};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_loadtest");

/// A finished command, and the folder that it ran in.
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub cwd: TempDir,
}

/// Runs `loadtest ARGS` in a temporary folder. The arguments are split at spaces.
pub fn loadtest(args: &str) -> Ran {
    finish(Command::new(PROGRAM).args(args.split_whitespace()))
}

pub fn finish(command: &mut Command) -> Ran {
    let cwd = baton_testbed::temp_dir().unwrap();
    let output = command.current_dir(cwd.path()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let code = output.status.code().unwrap();
    Ran { code, stdout: text(output.stdout), stderr: text(output.stderr), cwd }
}

/// Options for calling a workload as a library, with its run folder inside `dir`.
pub fn options(dir: &Path) -> Options {
    Options { out: Some(dir.join("run")), program: Some(PROGRAM.into()), ..Options::default() }
}

/// The names of the checks that were violated.
pub fn violated(summary: &Summary) -> Vec<&str> {
    summary.checks_that(Status::Violated).map(|check| check.name.as_str()).collect()
}

/// Like [`loadtest`], for a test that has servers of its own on its runtime.
pub async fn in_background(args: String) -> Ran {
    tokio::task::spawn_blocking(move || loadtest(&args)).await.unwrap()
}

pub async fn keys_in_etcd(etcd: &baton_testbed::Etcd) -> Vec<String> {
    let client = baton_common::etcd::Etcd::connect(&etcd.url().parse().unwrap()).await.unwrap();
    let entries = client.list("/").await.unwrap();
    entries.entries.iter().map(|entry| entry.key_str().unwrap().to_owned()).collect()
}

impl Ran {
    /// Asserts the exit code, and shows all the output if it is another.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let shown = serde_json::from_str(&self.stdout).map(|summary: Summary| summary.to_string());
        assert_eq!(self.code, code, "{}\n{}", shown.as_ref().unwrap_or(&self.stdout), self.stderr);
        self
    }

    /// Asserts that standard error has this text.
    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {:?}", self.stderr);
        self
    }

    /// What `--json` printed.
    pub fn summary(&self) -> Summary {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The run folder of a command that was given `--json`.
    pub fn folder(&self) -> PathBuf {
        self.cwd.path().join(self.summary().folder)
    }
}
