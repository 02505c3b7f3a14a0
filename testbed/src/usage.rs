//! What a process has cost, for benchmarks.

use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// The resources of one process, without its children.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// User and system time of all threads since it started, in steps of about 10 ms.
    pub cpu: Duration,
    /// Memory resident now.
    pub resident_bytes: u64,
    /// Whether the system has it frozen, which shows that a pause took effect.
    pub stopped: bool,
}

impl Usage {
    /// `None` if there is no such process.
    pub fn of(pid: u32) -> Option<Self> {
        let pid = Pid::from_u32(pid);
        let mut system = System::new().ok()?;
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        let process = system.process(pid)?;
        Some(Self {
            cpu: Duration::from_millis(process.accumulated_cpu_time()),
            resident_bytes: process.memory(),
            stopped: process.status() == ProcessStatus::Stop,
        })
    }
}
