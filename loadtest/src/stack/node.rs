//! A node: this program run again as a server, through the same entry point as the real binary.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use baton_testbed::{Process, Proxy};
use parking_lot::Mutex;

use crate::http::Client;
use crate::{Error, Result};

const START_LIMIT: Duration = Duration::from_secs(60);
const LOG_LINES_IN_ERRORS: usize = 10;

/// What a workload needs to know to write a node's command line.
#[derive(Clone, Debug)]
pub struct Launch {
    /// Which node, counted from 0.
    pub index: usize,
    /// Its name, counted from 1.
    pub name: String,
    /// The URL of each store, as this node must dial it.
    pub stores: Vec<String>,
    /// Where it must answer `GET /readyz`. It stays the same over restarts.
    pub listen: SocketAddr,
    /// How far ahead its wall clock should be.
    pub clock_offset_ms: i64,
}

/// The name of node number `index`.
pub fn node_name(index: usize) -> String {
    format!("node-{}", index.saturating_add(1))
}

/// The command `loadtest node ARGS...`.
pub fn command(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    command_of(None, args)
}

/// Starts `loadtest node ARGS...`, and waits until `/readyz` at `addr` says that it can work.
pub async fn launch(
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    addr: SocketAddr,
) -> Result<Process> {
    let process = Process::start(&command(args))?;
    ready(&process, addr).await?;
    Ok(process)
}

pub(super) type Arguments = Arc<dyn Fn(&Launch) -> Vec<String> + Send + Sync>;

pub(super) struct Node {
    pub launch: Launch,
    /// The proxies on its way to the stores. Empty unless a fault needs them, as they cost speed.
    pub link: Vec<Proxy>,
    pub program: Option<PathBuf>,
    pub arguments: Arguments,
    /// Every process that has been this node, the latest last.
    pub lives: Mutex<Vec<Arc<Process>>>,
}

impl Node {
    /// Starts a new process, killing the one before if it is still alive.
    pub async fn start(&self, clock_offset_ms: i64) -> Result<()> {
        self.lives.lock().iter().for_each(|earlier| earlier.kill());
        let args = (self.arguments)(&Launch { clock_offset_ms, ..self.launch.clone() });
        let process = Arc::new(Process::start(&command_of(self.program.as_deref(), args))?);
        self.lives.lock().push(Arc::clone(&process));
        ready(&process, self.launch.listen).await
    }

    pub fn process(&self) -> Arc<Process> {
        Arc::clone(self.lives.lock().last().expect("a node is started as soon as it is made"))
    }

    pub fn obituary(&self) -> Option<String> {
        obituary(&self.process()).map(|obituary| format!("{} {obituary}", self.launch.name))
    }

    pub fn log(&self) -> String {
        self.lives.lock().iter().map(|process| process.log()).collect()
    }

    /// How often a fault on the link has met traffic.
    pub fn disturbed(&self) -> u64 {
        self.link.iter().map(|proxy| proxy.traffic().disturbed()).sum()
    }
}

/// How a process ended and what it last said, or `None` while it is alive.
fn obituary(process: &Process) -> Option<String> {
    let status = process.exit_status()?;
    let log = process.log();
    let lines: Vec<_> = log.lines().collect();
    let last = lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n");
    Some(format!("ended with {status}; its log ends:\n{last}"))
}

fn command_of(
    program: Option<&Path>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
) -> Command {
    let this_program = || std::env::current_exe().unwrap_or_else(|_| "loadtest".into());
    let mut command = Command::new(program.map_or_else(this_program, Path::to_owned));
    command.arg("node");
    // The user's own settings would point a private node at their real servers.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"BATON_") {
            command.env_remove(name);
        }
    }
    // A word like `BATON_LOCK=URL` goes into the environment, where `ps` shows no password.
    for arg in args {
        let variable = arg.as_ref().to_str().filter(|word| word.starts_with("BATON_"));
        match variable.and_then(|word| word.split_once('=')) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(arg),
        };
    }
    command
}

pub(super) async fn is_ready(client: &Client, addr: SocketAddr) -> bool {
    let answer = client.get(&format!("http://{addr}/readyz")).await;
    answer.is_ok_and(|(status, _)| status.is_success())
}

async fn ready(process: &Process, addr: SocketAddr) -> Result<()> {
    let (client, since) = (Client::new(None), Instant::now());
    while !is_ready(&client, addr).await {
        if since.elapsed() > START_LIMIT {
            process.kill();
        }
        if let Some(obituary) = obituary(process) {
            return Err(Error::Setup(format!("a node never became ready: it {obituary}")));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
