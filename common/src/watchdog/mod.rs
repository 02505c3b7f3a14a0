//! Child processes that cannot outlive their parent, or a deadline that it keeps moving.
//!
//! **Guarantee.** Each child leads a process group. A separate process, the watchdog, holds a
//! pipe from the parent and kills every such group when the pipe closes or the deadline passes.
//! That holds when the parent is killed or frozen, since it takes no action by the parent.
//!
//! **Assumptions.** There is a POSIX shell at `/bin/sh`, and `sleep` takes fractions. Descendants
//! stay in their group: a daemon that calls `setsid` escapes. The system does not hand out a
//! process id again in the moment between a group's end and our noticing it.
//!
//! **Failure.** If the watchdog itself is killed, spawning and moving the deadline are errors.

mod group;

use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::process::Command;

pub use group::Group;
pub use nix::sys::signal::Signal;

/// A handle to one watchdog process, which ends once every handle and [`Group`] is dropped.
#[derive(Clone, Debug)]
pub struct Watchdog(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    pipe: PipeWriter,
    slots: Mutex<Slots>,
    deadlines_set: Mutex<u64>,
}

impl Watchdog {
    /// Starts a watchdog with no deadline.
    pub fn start() -> io::Result<Self> {
        Self::start_removing(&[])
    }

    /// Starts a watchdog that also removes `folders`, given by absolute path, when it ends.
    pub fn start_removing(folders: &[&Path]) -> io::Result<Self> {
        let (input, pipe) = io::pipe()?;
        let mut shell = std::process::Command::new("/bin/sh")
            .args(["-c", include_str!("watchdog.sh"), "baton-watchdog"])
            .args(folders)
            .env_clear()
            .env("PATH", format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default()))
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the terminal's Ctrl-C, and of whatever freezes our own group.
            .process_group(0)
            .spawn()?;
        std::thread::Builder::new().name("watchdog-reaper".into()).spawn(move || shell.wait())?;
        Ok(Self(Arc::new(Shared {
            pipe,
            slots: Mutex::default(),
            deadlines_set: Mutex::default(),
        })))
    }

    /// Runs a `std` or `tokio` command in a process group of its own. Needs a Tokio runtime.
    pub fn spawn(&self, command: impl Into<Command>) -> io::Result<Group> {
        // The child could not tell us that the watchdog is gone, so find out first.
        self.send("\n")?;
        let slot = Slot { watchdog: self.clone(), index: self.0.slots.lock().take() };
        let mut command = command.into();
        command.process_group(0);
        slot.register_before_exec(&mut command);
        Group::new(command.spawn()?, slot)
    }

    /// Kills every group at `deadline`, unless this is called again first. Past the deadline,
    /// new groups are killed as they start, until a new one is set.
    ///
    /// Each call keeps a `sleep` running until its time, so call it at the pace of lease renewals.
    pub fn set_deadline(&self, deadline: impl Into<Instant>) -> io::Result<()> {
        let mut serial = self.0.deadlines_set.lock();
        *serial += 1;
        let left = deadline.into().saturating_duration_since(Instant::now());
        self.send(&format!("deadline {serial} {:.3}\n", left.as_secs_f64()))
    }

    /// A short write to a pipe is atomic, so lines from threads and children never mix.
    fn send(&self, line: &str) -> io::Result<()> {
        (&self.0.pipe).write_all(line.as_bytes()).map_err(|error| {
            io::Error::new(error.kind(), format!("the watchdog process is gone: {error}"))
        })
    }
}

/// A place in the watchdog's table. Dropping it makes the watchdog forget the group there.
#[derive(Debug)]
struct Slot {
    watchdog: Watchdog,
    index: usize,
}

impl Slot {
    /// The child registers itself. It holds the pipe open until `exec`, so however early the
    /// parent dies, the watchdog reads this line before the end of the pipe.
    #[allow(unsafe_code)]
    fn register_before_exec(&self, command: &mut Command) {
        let (shared, index) = (Arc::clone(&self.watchdog.0), self.index);
        let register = move || {
            let mut line = io::Cursor::new([0; 64]);
            writeln!(line, "watch {index} {}", std::process::id())?;
            (&shared.pipe).write_all(&line.get_ref()[..line.position() as usize])
        };
        // SAFETY: between `fork` and `exec` only async-signal-safe calls are allowed. This
        // formats on the stack and calls `getpid` and `write`: it neither allocates nor locks.
        unsafe { command.pre_exec(register) };
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // A watchdog that is gone has nothing to forget.
        let _ = self.watchdog.send(&format!("forget {}\n", self.index));
        self.watchdog.0.slots.lock().free.push(self.index);
    }
}

/// Slots are reused, so the table is only as large as the most groups ever alive together.
#[derive(Debug, Default)]
struct Slots {
    free: Vec<usize>,
    made: usize,
}

impl Slots {
    fn take(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| {
            self.made += 1;
            self.made - 1
        })
    }
}
