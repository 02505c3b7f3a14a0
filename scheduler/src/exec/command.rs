//! Command jobs. Each runs in a process group of its own, all of which ends with the run.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use baton_common::watchdog::{Group, Watchdog};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;

use super::tail::Tail;
use super::{Failure, Invocation, within};
use crate::{Command, Run};

/// All that a command inherits of the node's environment, which may hold passwords and tokens.
const INHERITED: [&str; 8] = ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"];
const TERM_TO_KILL: Duration = Duration::from_secs(5);
/// How long to go on reading once the group has ended. A daemon that left it may hold the pipe.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub(super) async fn run(
    watchdog: &Watchdog,
    command: &Command,
    call: Invocation,
    timeout: Option<Duration>,
    run: &mut Run,
) -> Result<(), Failure> {
    let (mut group, mut output) = spawn(watchdog, command, call).await.map_err(|error| {
        let place = command.cwd.as_ref().map(|cwd| format!(" in {cwd}")).unwrap_or_default();
        Failure::Failed(format!("cannot start {}{place}: {error}", command.argv[0]))
    })?;
    let (mut tail, stdin) = (Tail::default(), group.stdin.take());
    let write = async {
        if let (Some(mut stdin), Some(text)) = (stdin, &command.stdin) {
            // A command is free not to read its input.
            let _ = stdin.write_all(text.as_bytes()).await;
        }
    };
    let pipes = async {
        tokio::join!(write, read(&mut output, &mut tail));
        std::future::pending().await
    };
    let wait = async {
        let exit = within(timeout, group.wait()).await;
        if exit.is_err() {
            group.stop(TERM_TO_KILL).await.map_err(Failure::from_error)?;
        }
        exit?.map_err(Failure::from_error)
    };
    let exit = tokio::select! {
        exit = wait => exit,
        never = pipes => never,
    };
    let _ = tokio::time::timeout(LAST_WORDS, read(&mut output, &mut tail)).await;
    run.output = tail.into_text();
    let status = exit?;
    run.exit_code = status.code();
    if status.success() { Ok(()) } else { Err(Failure::Failed(status.to_string())) }
}

/// Starts the command, with both of its outputs on one pipe so that they keep their order.
async fn spawn(
    watchdog: &Watchdog,
    command: &Command,
    call: Invocation,
) -> io::Result<(Group, Receiver)> {
    let (reader, writer) = io::pipe()?;
    let mut process = std::process::Command::new(&command.argv[0]);
    process
        .args(&command.argv[1..])
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .envs(&command.env)
        .env("BATON_JOB", call.job)
        .env("BATON_SCHEDULED_AT", call.scheduled_at.to_string())
        .env("BATON_ATTEMPT", call.attempt.to_string())
        .env("BATON_TOKEN", call.token.to_string())
        .env("BATON_NODE", call.node)
        .stdin(if command.stdin.is_some() { Stdio::piped() } else { Stdio::null() })
        .stdout(writer.try_clone()?)
        .stderr(writer);
    if let Some(folder) = working_folder(command) {
        process.current_dir(folder);
    }
    // Forking blocks, and a burst of it on the runtime's threads would hold up the lease.
    let watchdog = watchdog.clone();
    let group = tokio::task::spawn_blocking(move || watchdog.spawn(process)).await??;
    Ok((group, Receiver::from_owned_fd(reader.into())?))
}

fn working_folder(command: &Command) -> Option<PathBuf> {
    let folder = PathBuf::from(command.cwd.as_ref()?);
    let Ok(within_home) = folder.strip_prefix("~") else { return Some(folder) };
    let home = command.env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
    Some(home.unwrap_or_else(|| "/".into()).join(within_home))
}

async fn read(output: &mut Receiver, tail: &mut Tail) {
    let mut buffer = Vec::with_capacity(64 * 1024);
    while let Ok(1..) = output.read_buf(&mut buffer).await {
        tail.push(&buffer);
        buffer.clear();
    }
}
