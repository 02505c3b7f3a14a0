//! Any program, to pause, kill and restart. It dies when dropped, and when this process does.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use baton_common::watchdog::{Group, Signal};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::wait::Patience;
use crate::{Error, Result, Usage, sandbox};

const LONGEST_DEATH: Duration = Duration::from_secs(10);
const LOG_LINES_IN_ERRORS: usize = 20;

/// A running program, in a process group of its own, with its output in a log.
#[derive(Debug)]
pub struct Process {
    command: Command,
    run: Mutex<Run>,
    folder: TempDir,
}

#[derive(Debug)]
struct Run {
    group: Group,
    /// Where this run's output starts in the log.
    log_start: usize,
}

impl Process {
    /// Runs the command's program with its arguments, variables and working folder. Standard
    /// output and error go to the log. Needs a Tokio runtime.
    pub fn start(command: &Command) -> Result<Self> {
        Self::start_in(sandbox::temp_dir()?, command)
    }

    /// The process id of the latest run.
    pub fn pid(&self) -> u32 {
        self.run.lock().group.id()
    }

    /// Signals the process and its descendants.
    pub fn signal(&self, signal: Signal) {
        self.run.lock().group.signal(signal);
    }

    /// Freezes it, as a long garbage collection or a suspended machine would.
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Thaws it.
    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Sends SIGKILL, and returns once it is dead and its ports are closed.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        let since = Instant::now();
        while self.is_running() && since.elapsed() < LONGEST_DEATH {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Sends SIGTERM and waits for it to exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        self.resume();
        self.wait().await
    }

    /// Kills it if it is alive, and runs the same command again.
    pub fn restart(&self) -> Result<()> {
        self.kill();
        *self.run.lock() = Run::start(&self.command, &self.log_path())?;
        Ok(())
    }

    /// How it ended, or `None` while it is alive.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.run.lock().group.try_wait().ok().flatten()
    }

    /// Whether it is alive. A paused process is.
    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    /// Waits up to a minute for it to exit.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let mut patience = Patience::new(format!("{} to exit", self.name()));
        loop {
            match self.exit_status() {
                Some(status) => return Ok(status),
                None => patience.pause().await?,
            }
        }
    }

    /// Everything that it has written, over all runs.
    pub fn log(&self) -> String {
        self.log_from(0)
    }

    /// Waits for the latest run to log a line that has `text`, and returns the rest of that line.
    pub async fn wait_for_log(&self, text: &str) -> Result<String> {
        let mut patience = Patience::new(format!("{} to log {text:?}", self.name()));
        let start = self.run.lock().log_start;
        loop {
            // Asked before reading, so that last words count.
            let alive = self.check_alive();
            let log = self.log_from(start);
            if let Some((rest, _)) =
                log.split_once(text).and_then(|(_, after)| after.split_once('\n'))
            {
                return Ok(rest.to_owned());
            }
            alive?;
            patience.pause().await?;
        }
    }

    /// Waits for the line `listening on ADDR`, which Baton's servers log.
    pub async fn listening_addr(&self) -> Result<SocketAddr> {
        let rest = self.wait_for_log("listening on ").await?;
        let addr = rest.split([' ', '"', '\x1b']).next().unwrap_or_default();
        Ok(addr
            .parse()
            .map_err(|_| io::Error::other(format!("{} listens on {rest:?}", self.name())))?)
    }

    /// Its CPU time and memory, or `None` if it is dead.
    pub fn usage(&self) -> Option<Usage> {
        self.is_running().then(|| Usage::of(self.pid()))?
    }

    /// A private folder that lasts through restarts. Servers keep their data here.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn start_in(folder: TempDir, command: &Command) -> Result<Self> {
        let run = Run::start(command, &log_in(&folder))?;
        Ok(Self { command: copy(command), run: Mutex::new(run), folder })
    }

    pub(crate) fn check_alive(&self) -> Result<()> {
        let Some(status) = self.exit_status() else { return Ok(()) };
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let log = lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n");
        Err(Error::Exited { program: self.name(), status, log })
    }

    fn name(&self) -> String {
        Path::new(self.command.get_program()).file_name().unwrap_or_default().display().to_string()
    }

    fn log_path(&self) -> PathBuf {
        log_in(&self.folder)
    }

    fn log_from(&self, start: usize) -> String {
        let bytes = fs::read(self.log_path()).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(start..).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Before the folder goes, so that nothing writes to it meanwhile.
        self.kill();
    }
}

impl Run {
    fn start(command: &Command, log: &Path) -> io::Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let log_start = log.metadata()?.len() as usize;
        let mut run = copy(command);
        run.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let group = sandbox::watchdog()?.spawn(run).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot run {}: {error}", command.get_program().display()),
            )
        })?;
        Ok(Self { group, log_start })
    }
}

fn log_in(folder: &TempDir) -> PathBuf {
    folder.path().join("output.log")
}

fn copy(command: &Command) -> Command {
    let mut copy = Command::new(command.get_program());
    copy.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => copy.env(name, value),
            None => copy.env_remove(name),
        };
    }
    if let Some(folder) = command.get_current_dir() {
        copy.current_dir(folder);
    }
    copy
}
