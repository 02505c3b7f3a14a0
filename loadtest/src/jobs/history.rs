//! What a `jobs` run saves: the plan, what the witness saw, and what the scheduler says it did.
//!
//! An occurrence is a job and the instant it falls due. Jobs and nodes are numbered from 0.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::faults;
use crate::run::{History, LONGEST_US, Micros};

pub(super) const PLAN: &str = "plan";
pub(super) const STARTS: &str = "starts";
pub(super) const RECORDS: &str = "records";

/// Everything that the checks read.
#[derive(Clone, Debug)]
pub(super) struct Saved {
    pub plan: Plan,
    pub starts: Vec<Start>,
    /// In the order they were read, so a later row replaces an earlier one of the same attempt.
    pub records: Vec<RunRecord>,
    pub faults: Vec<faults::Record>,
}

/// What was asked of the scheduler.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Plan {
    /// The first occurrence of each job.
    pub first_due_unix_us: Vec<i64>,
    pub every_us: i64,
    /// Later occurrences were in flight when the run ended, so they need no record.
    pub last_due_unix_us: i64,
    /// The wall-clock time at which the run's own clock read zero.
    pub origin_unix_us: i64,
    pub nodes: Vec<String>,
    /// The textbook scheduler has neither tokens nor records.
    pub textbook: bool,
    /// How far the last node's clock was set back for the whole run.
    pub late_us: i64,
    /// How far ahead of ours the clock of a node on another machine may be.
    pub clock_allowance_us: i64,
}

/// A run, as the witness saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Start {
    pub job: usize,
    pub due_unix_us: i64,
    pub attempt: u32,
    pub node: usize,
    pub token: Option<u64>,
    /// By the witness's wall clock. Below zero, the run was early.
    pub late_us: i64,
    pub began_us: Micros,
    pub ended_us: Micros,
    /// False if the node hung up before the work was done.
    pub answered: bool,
}

/// A run or a skipped stretch, as the scheduler recorded it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RunRecord {
    pub job: usize,
    pub due_unix_us: i64,
    /// The last occurrence of a skipped stretch; otherwise the same as `due_unix_us`.
    pub through_unix_us: i64,
    pub attempt: u32,
    pub node: usize,
    pub token: u64,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Lost,
    Skipped,
}

/// A job, the instant it fell due, and the number of the attempt. Sorts in the order of claims.
pub(super) type Attempt = (usize, i64, u32);

impl Saved {
    pub fn load(history: &History) -> Result<Self> {
        let plan: Plan = history.load_json(PLAN)?;
        let is_near = |&first: &i64| plan.last_due_unix_us.abs_diff(first) <= LONGEST_US;
        let is_possible = plan.every_us >= 1000 && plan.first_due_unix_us.iter().all(is_near);
        history.require(is_possible, "its plan has an impossible period or due time")?;
        Ok(Self {
            plan,
            starts: history.load(STARTS)?,
            records: history.load(RECORDS)?,
            faults: history.faults()?,
        })
    }
}

impl Plan {
    /// How many occurrences of a job there are from the one at `due_unix_us` through an instant.
    pub fn occurrences(&self, due_unix_us: i64, through_unix_us: i64) -> u64 {
        let periods = through_unix_us.saturating_sub(due_unix_us).div_euclid(self.every_us);
        (periods + 1).max(0) as u64
    }

    /// A wall-clock time on the run's clock.
    pub fn at(&self, unix_us: i64) -> Micros {
        unix_us.saturating_sub(self.origin_unix_us).max(0) as Micros
    }

    pub fn node(&self, index: usize) -> &str {
        self.nodes.get(index).map_or("an unknown node", String::as_str)
    }
}

impl Start {
    pub fn attempt(&self) -> Attempt {
        (self.job, self.due_unix_us, self.attempt)
    }
}

impl RunRecord {
    pub fn covers(&self, job: usize, due_unix_us: i64) -> bool {
        self.job == job && (self.due_unix_us..=self.through_unix_us).contains(&due_unix_us)
    }

    pub fn attempt(&self) -> Attempt {
        (self.job, self.due_unix_us, self.attempt)
    }
}

impl State {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::Lost => "lost",
            Self::Skipped => "skipped",
        }
    }
}
