//! `lockctl run`: take the lock, run the command, release.
//!
//! **Guarantee.** The command's process group is killed by the guard's deadline, which comes
//! before the store could grant the lock again. A watchdog does it, so it holds even if `lockctl`
//! is frozen or killed. The group is gone before the lock is released.
//!
//! **Failure.** A store that forgets the lock can grant it again before we hear of it, and a
//! killed command's requests may still be on their way. That is what `BATON_TOKEN` is for.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;

use baton_common::cli::parse_duration;
use baton_common::watchdog::{Group, Signal, Watchdog};
use baton_lock::{Error, Guard, Locks, StoreUrl};

use crate::signals::Signals;
use crate::terminal::Terminal;

const NOT_HAD: u8 = 75;
const LOST: u8 = 76;
// The rest are the shell's own conventions.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;

/// How long an exit waits to tidy up a store that is silent. The TTL does the rest.
const LONGEST_FAREWELL: Duration = Duration::from_secs(3);

/// Run a command while holding a lock
///
/// The command gets the fencing token in BATON_TOKEN. The exit code is the command's own, or 75 if
/// the lock was not had, or 76 if it was lost, in which case the command is killed.
#[derive(clap::Args)]
pub struct Args {
    /// The lock's name
    name: String,
    /// How long the lock outlives a holder that dies. It is renewed while the command runs
    #[arg(long, value_name = "DUR", default_value = "10s", value_parser = parse_duration)]
    ttl: Duration,
    /// Give up after waiting this long [default: wait for ever]
    #[arg(long, value_name = "DUR", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Give up at once if the lock is busy
    #[arg(long, conflicts_with = "wait")]
    no_wait: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub async fn run(url: &StoreUrl, args: Args) -> anyhow::Result<ExitCode> {
    let locks = match Locks::connect(url).await {
        Ok(locks) => locks.with_ttl(args.ttl),
        Err(error) => return not_had(&args.name, error),
    };
    let mut signals = Signals::listen()?;
    let outcome = tokio::select! {
        signal = signals.next() => Ok(signalled(signal as i32)),
        guard = acquire(&locks, &args) => match guard {
            Ok(guard) => hold(guard, &args.command, &mut signals).await,
            Err(error) => not_had(&args.name, error),
        },
    };
    let _ = tokio::time::timeout(LONGEST_FAREWELL, locks.shutdown()).await;
    outcome
}

async fn acquire(locks: &Locks, args: &Args) -> Result<Guard, Error> {
    match args.wait {
        Some(limit) => locks.lock_timeout(&args.name, limit).await,
        None if args.no_wait => locks.try_lock(&args.name).await,
        None => locks.lock(&args.name).await,
    }
}

async fn hold(guard: Guard, words: &[OsString], signals: &mut Signals) -> anyhow::Result<ExitCode> {
    let (name, program) = (guard.name().to_owned(), &words[0]);
    let watchdog = Watchdog::start()?;
    watchdog.set_deadline(guard.deadline())?;
    let mut command = Command::new(program);
    command.args(&words[1..]).env("BATON_TOKEN", guard.token().to_string());
    let mut group = match watchdog.spawn(command) {
        Ok(group) => group,
        Err(error) => {
            eprintln!("lockctl: cannot run {}: {error}", program.display());
            return Ok(
                if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }.into()
            );
        }
    };

    let mut terminal = Terminal::share_with(&group)?;
    let status = supervise(&guard, &watchdog, &mut group, signals, &mut terminal).await?;
    terminal.finish(status);
    match tokio::time::timeout(LONGEST_FAREWELL, guard.release()).await {
        Ok(Err(Error::Lost(why))) => {
            eprintln!("lockctl: {name}: {why}");
            Ok(LOST.into())
        }
        // The command ended in time, and a lock that could not be released expires.
        _ => Ok(status
            .code()
            .map_or_else(|| signalled(status.signal().unwrap_or(0)), |code| (code as u8).into())),
    }
}

/// Returns once the command has ended, by itself or because the lock was lost.
async fn supervise(
    guard: &Guard,
    watchdog: &Watchdog,
    group: &mut Group,
    signals: &mut Signals,
    terminal: &mut Terminal,
) -> io::Result<ExitStatus> {
    let mut promised = None;
    while guard.check().is_ok() {
        // Compared on every turn, since a renewal may land while another branch is handled.
        let deadline = guard.deadline();
        if promised.replace(deadline) != Some(deadline) {
            watchdog.set_deadline(deadline)?;
        }
        tokio::select! {
            biased;
            _ = guard.renewed() => {}
            status = group.wait() => return status,
            signal = signals.next() => group.signal(signal),
            stop = terminal.stopped() => {
                terminal.suspend(stop);
                if guard.check().is_ok() {
                    group.signal(Signal::SIGCONT);
                }
            }
        }
    }
    group.signal(Signal::SIGKILL);
    group.wait().await
}

fn not_had(name: &str, error: Error) -> anyhow::Result<ExitCode> {
    if let Error::Invalid(_) = error {
        return Err(error.into());
    }
    eprintln!("lockctl: {name}: {error}");
    Ok(NOT_HAD.into())
}

fn signalled(number: i32) -> ExitCode {
    (SIGNALLED + number as u8).into()
}
