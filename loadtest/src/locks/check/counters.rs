//! The check on what the lock protects: each holder adds one, so no write may undo another.

use super::{FENCED_COUNTER, UNFENCED_COUNTER, by_lock, story};
use crate::locks::history::{Hold, Plan};
use crate::run::Micros;
use crate::verdict::Check;

#[derive(Clone, Copy)]
pub(super) enum Counter {
    Fenced,
    Unfenced,
}

/// Also returns how far the counters fall short of the writes that they accepted.
pub(super) fn lose_nothing(plan: &Plan, counter: Counter, grants: &[Hold]) -> (Check, u64) {
    let mut check = Check::new(match counter {
        Counter::Fenced => FENCED_COUNTER,
        Counter::Unfenced => UNFENCED_COUNTER,
    });
    let (mut examined, mut lost) = (0, 0);
    for grants in by_lock(grants) {
        let mut writes: Vec<_> = grants.iter().filter_map(|hold| counter.accepted(hold)).collect();
        writes.sort_unstable_by_key(|write| (write.at_us, write.value));
        for pair in writes.windows(2) {
            let (undone, stale) = (&pair[0], &pair[1]);
            if stale.value != undone.value + 1 {
                check.violated(|| {
                    let title = format!(
                        "the counter of lock-{} was {} and was then set to {}",
                        stale.by.lock, undone.value, stale.value
                    );
                    story::of(plan, title, [stale.by, undone.by])
                });
            }
        }
        examined += writes.len() as u64;
        lost += (writes.len() as u64).saturating_sub(writes.last().map_or(0, |last| last.value));
    }
    (check.examined(examined), lost)
}

struct Write<'a> {
    at_us: Micros,
    value: u64,
    by: &'a Hold,
}

impl Counter {
    fn accepted(self, hold: &Hold) -> Option<Write<'_>> {
        let read = match self {
            Self::Fenced => hold.fenced_read.filter(|_| hold.fenced_accepted)?,
            Self::Unfenced => hold.unfenced_read,
        };
        Some(Write { at_us: hold.wrote_us?, value: read + 1, by: hold })
    }
}
