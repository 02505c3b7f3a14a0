//! A child and its descendants, which end together.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use super::Slot;

/// A process group under a [`Watchdog`](super::Watchdog). All of it is killed when its leader is
/// seen to have exited, and when this is dropped.
#[derive(Debug)]
pub struct Group {
    /// The leader's standard input, if it was piped.
    pub stdin: Option<ChildStdin>,
    /// The leader's standard output, if it was piped.
    pub stdout: Option<ChildStdout>,
    /// The leader's standard error, if it was piped.
    pub stderr: Option<ChildStderr>,
    leader: Child,
    id: Pid,
    /// `None` once the group has ended, after which its id may be someone else's.
    slot: Option<Slot>,
}

impl Group {
    /// The leader's process id, which is also the group's id.
    pub fn id(&self) -> u32 {
        self.id.as_raw().cast_unsigned()
    }

    /// Signals every process in the group. Does nothing once the group has ended.
    pub fn signal(&self, signal: Signal) {
        if self.slot.is_some() {
            // It fails only when nobody is left that we may signal.
            let _ = killpg(self.id, signal);
        }
    }

    /// Waits for the leader, then kills what it left behind. Safe to cancel and to repeat.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.leader.wait().await;
        self.end();
        status
    }

    /// Like [`wait`](Self::wait), but gives `None` while the leader runs.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        Ok(self.leader.try_wait()?.inspect(|_| self.end()))
    }

    /// Sends SIGTERM, gives the whole group `grace` to exit, then sends SIGKILL.
    pub async fn stop(&mut self, grace: Duration) -> io::Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        self.signal(Signal::SIGCONT);
        let _ = tokio::time::timeout(grace, self.emptied()).await;
        self.end();
        self.wait().await
    }

    pub(super) fn new(mut leader: Child, slot: Slot) -> io::Result<Self> {
        let id = leader.id().ok_or_else(|| io::Error::other("a new child has no process id"))?;
        Ok(Self {
            stdin: leader.stdin.take(),
            stdout: leader.stdout.take(),
            stderr: leader.stderr.take(),
            leader,
            id: Pid::from_raw(id.cast_signed()),
            slot: Some(slot),
        })
    }

    /// A shell dies of SIGTERM at once, while the program that it ran may still be tidying up.
    async fn emptied(&mut self) {
        let _ = self.leader.wait().await;
        while self.slot.is_some() && killpg(self.id, None).is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn end(&mut self) {
        self.signal(Signal::SIGKILL);
        self.slot = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end();
    }
}
