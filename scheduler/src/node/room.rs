//! How many runs a node takes on. A run has its seat from before its claim until its record.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Settings;
use crate::{Action, Job};

pub(super) type Seat = OwnedSemaphorePermit;

/// Processes cost far more than requests and functions, so each kind has its own limit.
#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Process,
    Task,
}

pub(super) struct Room {
    seats: [Arc<Semaphore>; 2],
    total: usize,
}

impl Kind {
    pub fn of(job: &Job) -> Self {
        if let Action::Command(_) = job.action { Self::Process } else { Self::Task }
    }
}

impl Room {
    pub fn new(settings: &Settings) -> Self {
        let limits = [settings.max_commands, settings.max_tasks].map(|limit| limit.get().into());
        Self { seats: limits.map(Semaphore::new).map(Arc::new), total: limits.iter().sum() }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.seats[kind as usize].available_permits() > 0
    }

    pub fn take(&self, kind: Kind) -> Option<Seat> {
        Arc::clone(&self.seats[kind as usize]).try_acquire_owned().ok()
    }

    pub fn taken(&self) -> usize {
        self.total - self.seats.iter().map(|seats| seats.available_permits()).sum::<usize>()
    }
}
