//! One change to a job's progress, worked out in memory and then written whole or not at all.

use jiff::Timestamp;

use super::{Claim, Progress, SessionId, Waiting};
use crate::job::Definition;
use crate::{OnLost, Overlap, Run, RunState};

/// The most records that one step writes. What does not fit waits for the next step.
pub(crate) const MOST_RECORDS: usize = 6;
/// A step may close two skipped stretches, so it keeps room for them.
const MOST_ENDINGS: usize = MOST_RECORDS - 2;
const MOST_DOUBLINGS: u32 = 6;

pub(crate) struct Step<'a> {
    pub progress: Progress,
    /// Records for the history, each with its slot.
    pub records: Vec<(u32, Run)>,
    /// The slot from which on to delete records, once a shortened history has come round.
    pub trim_from: Option<u32>,
    /// The claim that this step makes, if it makes one.
    pub claimed: Option<u64>,
    /// Whether an attempt would have been claimed, had the node had room.
    pub wants_room: bool,
    pub(super) definition: &'a Definition,
    pub(super) node: &'a str,
    pub(super) now: Timestamp,
    endings: usize,
}

impl<'a> Step<'a> {
    pub fn new(definition: &'a Definition, from: Progress, node: &'a str, now: Timestamp) -> Self {
        Self {
            progress: from,
            records: Vec::new(),
            trim_from: None,
            claimed: None,
            wants_room: false,
            definition,
            node,
            now,
            endings: 0,
        }
    }

    /// Records how a claim ended, unless it has been recorded already. Any node does this for its
    /// own runs, whoever owns the job.
    pub fn finish(&mut self, claim: u64, run: &Run) {
        let place = self.progress.running.iter().position(|running| running.id == claim);
        if let Some(place) = place.filter(|_| self.may_end()) {
            self.progress.running.remove(place);
            self.end(run.clone());
        }
    }

    /// Does all that falls to the job's owner. It claims at most one attempt, so no two runs of a
    /// job share a token.
    pub fn advance(&mut self, me: SessionId, has_room: bool, is_dead: impl Fn(SessionId) -> bool) {
        self.bury(is_dead);
        self.cancel_waiting();
        if !self.skip_dropped() {
            self.admit_occurrence(has_room);
        }
        self.admit_triggers();
        self.claim(me, has_room);
    }

    fn bury(&mut self, is_dead: impl Fn(SessionId) -> bool) {
        while let Some(place) = self.progress.running.iter().position(|run| is_dead(run.session))
            && self.may_end()
        {
            let run = self.progress.running.remove(place).run;
            let reason = Some("its node's lease ended".to_owned());
            self.end(Run { state: RunState::Lost, finished_at: Some(self.now), reason, ..run });
        }
    }

    fn cancel_waiting(&mut self) {
        while let Some(place) = self.progress.waiting.iter().position(|it| self.is_cancelled(it))
            && self.may_end()
        {
            let Waiting { scheduled_at, attempt, .. } = self.progress.waiting.remove(place);
            self.endings += 1;
            self.record(Run { attempt, ..Run::skipped(scheduled_at, self.node, "paused") });
        }
    }

    /// A paused job keeps no backlog, even if it was resumed before any node saw the pause. It
    /// still answers to triggers.
    fn is_cancelled(&self, waiting: &Waiting) -> bool {
        let Definition { paused, since, saved_at, .. } = *self.definition;
        let is_from_before_resume = since > saved_at && waiting.scheduled_at <= since;
        !waiting.manual && (paused || (is_from_before_resume && waiting.attempt == 1))
    }

    fn claim(&mut self, session: SessionId, has_room: bool) {
        let Progress { waiting, running, .. } = &self.progress;
        let eligible = match self.definition.job.overlap {
            Overlap::Allow => waiting.len(),
            Overlap::Skip | Overlap::Queue => usize::from(running.is_empty()),
        };
        let ready = |waiting: &Waiting| {
            !self.is_cancelled(waiting) && waiting.not_before.is_none_or(|time| time <= self.now)
        };
        let Some(place) = waiting.iter().take(eligible).position(ready) else { return };
        if !has_room {
            self.wants_room = true;
            return;
        }
        self.close_stretch();
        let run = self.progress.waiting.remove(place).into_run(self.node, RunState::Running);
        let id = *self.claimed.insert(fastrand::u64(..));
        let run = Run { started_at: Some(self.now), ..run };
        self.progress.running.push(Claim { id, session, run });
    }

    fn may_end(&self) -> bool {
        self.endings < MOST_ENDINGS
    }

    fn end(&mut self, run: Run) {
        let job = &self.definition.job;
        let retries = match (run.state, job.on_lost) {
            (RunState::Failed | RunState::TimedOut, _) => job.retries,
            (RunState::Lost, OnLost::Retry) => job.retries.max(1),
            _ => 0,
        };
        if run.attempt <= retries {
            let backoff = job.backoff * (1 << run.attempt.saturating_sub(1).min(MOST_DOUBLINGS));
            let retry = Waiting {
                attempt: run.attempt + 1,
                not_before: self.now.checked_add(backoff).ok(),
                ..Waiting::first_attempt(run.scheduled_at, run.manual)
            };
            // Ahead of the queue, so that occurrences finish in order.
            self.progress.waiting.insert(0, retry);
        }
        self.progress.last_state = Some(run.state);
        self.endings += 1;
        self.record(run);
    }

    pub(super) fn close_stretch(&mut self) {
        if let Some(stretch) = self.progress.skipping.take() {
            self.record(stretch);
        }
    }

    fn record(&mut self, run: Run) {
        let (history, progress) = (self.definition.job.history, &mut self.progress);
        let slot = if progress.slot < history { progress.slot } else { 0 };
        if slot == 0 {
            progress.wrapped_early = progress.slot < progress.slots_used;
        }
        progress.slot = slot + 1;
        progress.slots_used = progress.slots_used.max(progress.slot);
        if progress.slot == history && progress.slots_used > history {
            (progress.slots_used, self.trim_from) = (history, Some(history));
        }
        // A short ring can come round within one step, and etcd refuses two puts to one key.
        self.records.retain(|(taken, _)| *taken != slot);
        self.records.push((slot, run));
    }
}
