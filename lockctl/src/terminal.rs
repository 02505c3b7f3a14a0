//! Makes the command's process group behave, on a terminal, as if it were ours.
//!
//! Only the foreground group may use a terminal, so we lend that place to the command, as a shell
//! does. With no terminal, nothing here has any effect.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use baton_common::watchdog::Group;
use nix::libc;
use nix::sys::signal::Signal::{self, SIGCONT, SIGINT, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, killpg};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};
use tokio::signal::unix::{self, SignalKind};

pub struct Terminal {
    device: Option<File>,
    command: Pid,
    child_changes: unix::Signal,
}

impl Terminal {
    /// In a pipeline, our neighbours keep the terminal until the command asks for it.
    pub fn share_with(group: &Group) -> io::Result<Self> {
        let terminal = Self {
            device: File::open("/dev/tty").ok(),
            command: Pid::from_raw(group.id().cast_signed()),
            child_changes: unix::signal(SignalKind::child())?,
        };
        if io::stdin().is_terminal() && io::stdout().is_terminal() && terminal.lend() {
            // It may have tried the terminal a moment too soon.
            group.signal(SIGCONT);
        }
        Ok(terminal)
    }

    /// Resolves when job control stops the command: Ctrl-Z, or its use of a terminal it lacks.
    pub async fn stopped(&mut self) -> Signal {
        loop {
            match stop_signal(self.command) {
                Some(signal @ (SIGTSTP | SIGTTIN | SIGTTOU)) if self.device.is_some() => {
                    return signal;
                }
                _ => self.child_changes.recv().await,
            };
        }
    }

    /// Stops with the command, so that the shell gets its prompt back, unless the terminal is all
    /// that the command wanted. Returns when the command should go on.
    pub fn suspend(&self, signal: Signal) {
        if signal != SIGTSTP && self.lend() {
            return;
        }
        let was_lent = self.take_back();
        let _ = killpg(getpgrp(), signal);
        if was_lent {
            self.lend();
        }
    }

    /// Ctrl-C reached only the command, yet it should also end the script that runs us.
    pub fn finish(self, status: ExitStatus) {
        if self.take_back() && status.signal() == Some(SIGINT as i32) {
            let _ = killpg(getpgrp(), SIGINT);
        }
    }

    fn lend(&self) -> bool {
        self.pass(getpgrp(), self.command)
    }

    fn take_back(&self) -> bool {
        self.pass(self.command, getpgrp())
    }

    /// Moves the foreground, if `from` has it.
    fn pass(&self, from: Pid, to: Pid) -> bool {
        let Some(device) = self.device.as_ref().filter(|device| tcgetpgrp(device) == Ok(from))
        else {
            return false;
        };
        // From the background, the request itself would stop us.
        let stop = SigSet::from(SIGTTOU);
        let passed = stop.thread_block().and_then(|()| tcsetpgrp(device, to)).is_ok();
        let _ = stop.thread_unblock();
        passed
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}

/// What stopped `child`, if it has stopped since we last asked. Its exit is left for Tokio.
#[allow(unsafe_code)]
fn stop_signal(child: Pid) -> Option<Signal> {
    // SAFETY: all zeros is a valid `siginfo_t`, and it stays so if there is nothing to report.
    // `nix` has this call for Linux only.
    let number = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(
            libc::P_PID,
            child.as_raw().cast_unsigned(),
            &mut info,
            libc::WSTOPPED | libc::WNOHANG,
        );
        info.si_status()
    };
    Signal::try_from(number).ok()
}
