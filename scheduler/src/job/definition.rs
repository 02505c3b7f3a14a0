//! A job as it is stored. Only clients write it; nodes write its [progress](crate::progress).

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Job, Missed, Schedule};
use crate::clock::elapsed;
use crate::{Error, Result, Run};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub job: Job,
    /// When the schedule was last changed. An interval with no anchor of its own counts from here.
    pub saved_at: Timestamp,
    /// Nothing up to this time is due, so neither an edit nor a resume causes a run.
    pub since: Timestamp,
    pub paused: bool,
    /// What was due but unclaimed when the job was last paused or rescheduled, for a node to record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<Dropped>,
    /// The latest manual runs asked for, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<Trigger>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trigger {
    /// Lets the client that asked recognise it after a lost reply.
    pub id: u64,
    /// Later than every earlier trigger of the job.
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dropped {
    pub first: Timestamp,
    pub last: Timestamp,
    pub by_pause: bool,
}

impl Definition {
    /// `job` in place of `old`, whose pause, triggers and unchanged schedule carry over.
    pub fn replacing(old: Option<&Self>, job: Job, now: Timestamp) -> Result<Self> {
        if let Some(old) = old.filter(|old| old.job.schedule == job.schedule) {
            return Ok(Self { job, ..old.clone() });
        }
        if job.schedule.next_after(now, now).is_none() {
            let Job { name, schedule, .. } = job;
            let why = if let Schedule::At(_) = schedule { "is in the past" } else { "never fires" };
            return Err(Error::Invalid(format!("job {name:?}: the schedule {schedule} {why}")));
        }
        let (paused, triggers) = old.map(|old| (old.paused, old.triggers.clone())).unzip();
        let (paused, triggers) = (paused.unwrap_or_default(), triggers.unwrap_or_default());
        Ok(Self { job, saved_at: now, since: now, paused, dropped: None, triggers })
    }

    /// Notes the occurrences of `old` past `cursor` that this definition leaves behind.
    pub fn note_dropped(&mut self, old: &Self, cursor: Option<Timestamp>, now: Timestamp) {
        let unrecorded = old.dropped.filter(|dropped| Some(dropped.last) > cursor);
        let rescheduled = self.job.schedule != old.job.schedule;
        let until = if rescheduled { self.since } else { now };
        let due = old.next_after(cursor).filter(|first| *first <= until);
        let newly = due.filter(|_| rescheduled || self.paused).map(|first| Dropped {
            first: unrecorded.map_or(first, |earlier| earlier.first),
            last: old.last_up_to(until, first),
            by_pause: !rescheduled,
        });
        self.dropped = newly.or(unrecorded);
    }

    /// Whether etcd took so long over the claim of `run` that the job would rather miss it.
    pub fn has_missed(&self, run: &Run, now: Timestamp) -> bool {
        let is_stale = run.started_at.is_some_and(|claimed| elapsed(claimed, now) > self.job.grace);
        is_stale
            && run.attempt == 1
            && !run.manual
            && match self.job.missed {
                Missed::Latest => {
                    self.next_after(Some(run.scheduled_at)).is_some_and(|next| next <= now)
                }
                Missed::Skip => true,
                Missed::All => false,
            }
    }

    /// The first occurrence that is not yet accounted for, if those up to `cursor` are.
    pub fn next_after(&self, cursor: Option<Timestamp>) -> Option<Timestamp> {
        if self.paused {
            return None;
        }
        let after = cursor.map_or(self.since, |cursor| cursor.max(self.since));
        self.job.schedule.next_after(after, self.saved_at)
    }

    /// The last occurrence up to `limit`, given that `first` is one.
    pub fn last_up_to(&self, limit: Timestamp, first: Timestamp) -> Timestamp {
        self.job.schedule.last_up_to(limit, first, self.saved_at)
    }

    pub fn anchor(&self) -> Option<Timestamp> {
        match self.job.schedule {
            Schedule::Every { anchor, .. } => Some(anchor.unwrap_or(self.saved_at)),
            Schedule::Cron(_) | Schedule::At(_) => None,
        }
    }
}
