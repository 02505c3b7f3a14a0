//! How far a job has got, and the pure rules that move it on.
//!
//! All that changes as a job runs is one value, [`Progress`], under one etcd key with no lease.
//! Every write to it is conditional on the revision that was read. So an occurrence passes the
//! cursor once, and an attempt enters `running` once, whatever the nodes' clocks and beliefs.
//!
//! ```text
//! due ──admit──▶ waiting ──claim──▶ running ──finish──▶ history
//!  └──▶ skipped     ▲──────────retry───────────┘
//! ```

mod admit;
mod step;
#[cfg(test)]
mod tests;

use etcd_client::KeyValue;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::step::{MOST_RECORDS, Step};
use crate::job::Definition;
use crate::store::{Stored, decode};
use crate::{Result, Run, RunState};

/// The most attempts of one job that may be waiting or running.
const MOST_OPEN: usize = 100;

/// One stay of one node in the cluster: the revision at which its leased key was made.
pub(crate) type SessionId = i64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// Every occurrence up to this one is accounted for.
    pub cursor: Option<Timestamp>,
    /// Every trigger up to this one is accounted for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triggered: Option<Timestamp>,
    /// Whether missed occurrences are being run in turn.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub catching_up: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Waiting>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<Claim>,
    /// The stretch being skipped. It stays here while it may grow, so that it is one record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipping: Option<Run>,
    /// How the last attempt ended.
    pub last_state: Option<RunState>,
    /// Where the next record goes. History is a ring, so writing it also prunes it.
    pub slot: u32,
    pub slots_used: u32,
    /// Whether a shorter history made the ring wrap early, and it has yet to come round again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub wrapped_early: bool,
}

/// An attempt that will be made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub scheduled_at: Timestamp,
    pub attempt: u32,
    pub manual: bool,
    /// When a retry's backoff ends.
    pub not_before: Option<Timestamp>,
}

/// An attempt that one node has taken. It is alive for as long as that node's session.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// Random, so that a node whose reply was lost can tell whether its claim went through.
    pub id: u64,
    pub session: SessionId,
    pub run: Run,
}

impl Progress {
    /// Reads a job's progress key, which does not exist until the job's first step.
    pub fn decode(entry: Option<&KeyValue>) -> Result<Stored<Self>> {
        let Stored { value, revision } = entry.map(decode::<Self>).transpose()?.unwrap_or_default();
        Ok(Stored { value: value.written_at(revision), revision })
    }

    /// Notes the revision at which this value was written, which is the token of a new claim.
    pub fn written_at(mut self, revision: i64) -> Self {
        for claim in &mut self.running {
            claim.run.token.get_or_insert(revision.unsigned_abs());
        }
        self
    }

    pub fn claim(&self, id: u64) -> Option<&Claim> {
        self.running.iter().find(|claim| claim.id == id)
    }

    /// The first moment after `now` at which time alone may give the job something to do.
    pub fn next_alarm(&self, definition: &Definition, now: Timestamp) -> Option<Timestamp> {
        let retries = self.waiting.iter().filter_map(|waiting| waiting.not_before);
        retries.chain(definition.next_after(self.cursor)).filter(|time| *time > now).min()
    }

    pub fn has_finished_trigger(&self, at: Timestamp) -> bool {
        let waiting = self.waiting.iter().map(|next| (next.scheduled_at, next.manual));
        let running = self.running.iter().map(|claim| (claim.run.scheduled_at, claim.run.manual));
        self.triggered >= Some(at) && waiting.chain(running).all(|open| open != (at, true))
    }

    /// The slots that hold the last `count` runs, or `None` if the whole history is as good.
    pub fn latest_slots(&self, count: usize, definition: &Definition) -> Option<Vec<u32>> {
        // Runs are recorded as they end, so those that were open together may be in any order.
        let out_of_order = MOST_OPEN * (1 + definition.job.retries.max(1) as usize);
        let (wanted, used) = (count.saturating_add(out_of_order), self.slots_used);
        (wanted < used as usize && !self.wrapped_early)
            .then(|| (0..self.slot).rev().chain((self.slot..used).rev()).take(wanted).collect())
    }

    /// The records that have yet to reach the history.
    pub fn into_open_runs(self) -> impl Iterator<Item = Run> {
        self.running.into_iter().map(|claim| claim.run).chain(self.skipping)
    }

    fn open(&self) -> usize {
        self.waiting.len() + self.running.len()
    }
}

impl Waiting {
    fn first_attempt(scheduled_at: Timestamp, manual: bool) -> Self {
        Self { scheduled_at, attempt: 1, manual, not_before: None }
    }

    fn into_run(self, node: &str, state: RunState) -> Run {
        Run {
            attempt: self.attempt,
            manual: self.manual,
            ..Run::new(self.scheduled_at, node, state)
        }
    }
}
