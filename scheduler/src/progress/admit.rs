//! Which due occurrences will run, and which are skipped: the overlap and missed-run policies.

use std::iter::successors;

use jiff::Timestamp;

use super::{MOST_OPEN, Step, Waiting};
use crate::clock::{TICK, elapsed};
use crate::{Missed, Overlap, Run};

/// The most missed occurrences that [`Missed::All`] runs.
pub(super) const MOST_CATCH_UP: usize = 100;

impl Step<'_> {
    /// Moves the cursor over what is due, admitting at most one occurrence.
    pub(super) fn admit_occurrence(&mut self, has_room: bool) {
        let job = &self.definition.job;
        let Some(first) = self.due_after(self.progress.cursor) else { return };
        let open = self.progress.open();
        let full = open >= if job.overlap == Overlap::Skip { 1 } else { MOST_OPEN };
        let must_queue = open > 0 && job.overlap != Overlap::Allow;

        if job.missed == Missed::All && self.progress.catching_up && (full || must_queue) {
            // The rest of a backlog waits behind the cursor, where it takes no space.
        } else if full {
            self.skip(first, self.definition.last_up_to(self.now, first), "overlap");
        } else if has_room || must_queue {
            self.admit_from(first);
        } else {
            self.wants_room = true;
        }
    }

    /// Records what was due when the job was paused or rescheduled. Returns whether there was any.
    pub(super) fn skip_dropped(&mut self) -> bool {
        let (definition, cursor) = (self.definition, self.progress.cursor);
        let Some(dropped) = definition.dropped.filter(|dropped| Some(dropped.last) > cursor) else {
            return false;
        };
        let first = match cursor {
            // We claimed some of them while the change was on its way.
            Some(cursor) if cursor >= dropped.first => {
                let next = definition.job.schedule.next_after(cursor, definition.saved_at);
                next.map_or(dropped.last, |next| next.min(dropped.last))
            }
            _ => dropped.first,
        };
        self.skip(first, dropped.last, if dropped.by_pause { "paused" } else { "rescheduled" });
        self.progress.catching_up = false;
        true
    }

    /// A trigger is never skipped: it waits for its turn.
    pub(super) fn admit_triggers(&mut self) {
        for trigger in &self.definition.triggers {
            if Some(trigger.at) > self.progress.triggered && self.progress.open() < MOST_OPEN {
                self.progress.triggered = Some(trigger.at);
                self.progress.waiting.push(Waiting::first_attempt(trigger.at, true));
            }
        }
    }

    fn admit_from(&mut self, first: Timestamp) {
        let job = &self.definition.job;
        let latest = self.definition.last_up_to(self.now, first);
        let chosen = match job.missed {
            Missed::Skip if elapsed(latest, self.now) > job.grace => {
                return self.skip(first, latest, "missed");
            }
            Missed::Latest | Missed::Skip => latest,
            Missed::All => self.start_of_catch_up(first),
        };
        if chosen > first {
            self.skip(first, self.definition.last_up_to(chosen - TICK, first), "missed");
        }
        self.progress.cursor = Some(chosen);
        self.progress.catching_up = chosen < latest;
        self.progress.waiting.push(Waiting::first_attempt(chosen, false));
    }

    /// The earliest occurrence from `first` on that leaves no more than [`MOST_CATCH_UP`] due.
    fn start_of_catch_up(&self, first: Timestamp) -> Timestamp {
        let too_many_from = |start| {
            successors(Some(start), |time| self.due_after(Some(*time))).nth(MOST_CATCH_UP).is_some()
        };
        if !too_many_from(first) {
            return first;
        }
        // Bisects, since a clock that jumps a year ahead leaves millions due.
        let (mut too_early, mut late_enough) = (first, self.now);
        while let Some(next) = self.due_after(Some(too_early)) {
            if !too_many_from(next) {
                return next;
            }
            let middle = next + late_enough.duration_since(next) / 2;
            let candidate = self.definition.last_up_to(middle, next);
            (too_early, late_enough) =
                if too_many_from(candidate) { (candidate, late_enough) } else { (next, candidate) };
        }
        too_early
    }

    fn due_after(&self, cursor: Option<Timestamp>) -> Option<Timestamp> {
        self.definition.next_after(cursor).filter(|next| *next <= self.now)
    }

    fn skip(&mut self, first: Timestamp, last: Timestamp, reason: &str) {
        let cursor = self.progress.cursor.replace(last);
        let continues = self.progress.skipping.as_ref().is_some_and(|stretch| {
            stretch.reason.as_deref() == Some(reason)
                && stretch.skipped_through == cursor
                && stretch.scheduled_at > self.definition.since
        });
        if !continues {
            self.close_stretch();
        }
        let stretch =
            self.progress.skipping.get_or_insert_with(|| Run::skipped(first, self.node, reason));
        stretch.skipped_through = Some(last);
    }
}
