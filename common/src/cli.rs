//! What every binary does the same way: flags, logs, signals and exit codes.

use std::ffi::OsStr;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{TypedValueParser, ValueParserFactory};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::url::StoreUrl;

/// The exit codes of every binary.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Inconclusive = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

// Flatten this into a binary's flags.
#[derive(Debug, Clone, clap::Args)]
pub struct LogArgs {
    /// How logs are written to standard error. RUST_LOG sets how much
    #[arg(
        long,
        global = true,
        env = "BATON_LOG_FORMAT",
        default_value = "text",
        help_heading = "Logs"
    )]
    log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogArgs {
    /// Starts logging at `level` (such as `"info"`), unless `RUST_LOG` or the program has chosen.
    pub fn init(&self, level: &str) {
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        let _ = match self.log_format {
            LogFormat::Text => {
                logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).try_init()
            }
            LogFormat::Json => logs.json().try_init(),
        };
    }
}

/// Reads `500ms`, `30s` or `1h`, up to ten years, so that adding one to a time cannot overflow.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("a duration is at most ten years".to_owned()),
        Err(error) => Err(format!("{error}; write it like 500ms, 30s or 1h")),
    }
}

/// A token that SIGTERM or Ctrl-C cancels. A second signal ends the process at once.
pub fn shutdown_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(Exit::Failed as i32);
            }
            trigger.cancel();
        }
    });
    Ok(shutdown)
}

/// Raises the limit on open files as far as is allowed, and returns it.
pub fn raise_file_limit() -> std::io::Result<u64> {
    // macOS reports no hard limit, yet refuses more than this.
    const CEILING: u64 = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let wanted = hard.min(CEILING).max(soft);
    setrlimit(Resource::RLIMIT_NOFILE, wanted, hard)?;
    Ok(wanted)
}

/// Parses a [`StoreUrl`] flag. clap's own parser would print a bad URL, password and all.
#[derive(Clone)]
pub struct StoreUrlParser;

impl ValueParserFactory for StoreUrl {
    type Parser = StoreUrlParser;

    fn value_parser() -> StoreUrlParser {
        StoreUrlParser
    }
}

impl TypedValueParser for StoreUrlParser {
    type Value = StoreUrl;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<StoreUrl, clap::Error> {
        value.to_string_lossy().parse().map_err(|error| {
            let flag = flag.map(|flag| format!("{flag}: ")).unwrap_or_default();
            command.clone().error(clap::error::ErrorKind::ValueValidation, format!("{flag}{error}"))
        })
    }
}
