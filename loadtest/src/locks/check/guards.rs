//! The checks on what the lock told its holders.

use super::{NONE_STUCK, ONE_HOLDER, by_lock, story};
use crate::faults;
use crate::locks::history::{Answer, Hold, Plan};
use crate::stack::node_name;
use crate::verdict::{Check, Counterexample};

/// Also returns the number of overlaps that a failover of the store excuses. Restarting a
/// leader can bring one about too.
pub(super) fn one_at_a_time(
    plan: &Plan,
    grants: &[Hold],
    faults: &[faults::Record],
) -> (Check, u64) {
    let mut check = Check::new(ONE_HOLDER);
    let mut allowed = 0;
    let failed_over = |from: &Hold, to: &Hold| {
        let between = |fault: &faults::Record| {
            fault.began_us <= to.answered_us && fault.healed_us >= from.answered_us
        };
        plan.failover_can_overlap
            && faults.iter().any(|fault| fault.fault.is_on_store() && between(fault))
    };
    for grants in by_lock(grants) {
        let mut valid: Vec<&Hold> = Vec::new();
        for hold in grants.iter().filter(|hold| hold.was_ever_valid()) {
            // A failover that excuses the latest guard still valid excuses those before it too.
            while valid.pop_if(|earlier| earlier.valid_until_us <= hold.answered_us).is_some() {}
            match valid.last().filter(|earlier| !failed_over(earlier, hold)) {
                Some(earlier) => check.violated(|| {
                    story::of(plan, format!("lock-{} had two holders", hold.lock), [*earlier, hold])
                }),
                None => allowed += u64::from(!valid.is_empty()),
            }
            valid.push(hold);
        }
    }
    (check.examined(grants.len()), allowed)
}

/// A guard that was already lost when it arrived may have been granted at any time before.
pub(super) fn tokens_rise(plan: &Plan, grants: &[Hold]) -> Check {
    const NAME: &str = "tokens rise from grant to grant";
    if !plan.has_tokens {
        return Check::skipped(NAME, "this lock has no tokens");
    }
    let mut check = Check::new(NAME);
    for grants in by_lock(grants) {
        let valid: Vec<_> = grants.iter().filter(|hold| hold.was_ever_valid()).collect();
        for pair in valid.windows(2) {
            let (first, next) = (pair[0], pair[1]);
            // Across a failover, two grants that were both on their way can arrive in either order.
            let crossed =
                next.asked_us < first.answered_us && next.answered_us < first.valid_until_us;
            if next.token == first.token || (next.token < first.token && !crossed) {
                check.violated(|| {
                    story::of(
                        plan,
                        format!("the token of lock-{} did not rise", next.lock),
                        [first, next],
                    )
                });
            }
        }
    }
    check.examined(grants.len())
}

/// Nobody else wants a lock during its closing try, and any holder that died has had time to expire.
pub(super) fn none_stuck(plan: &Plan, closing: &[Hold]) -> Check {
    let mut check = Check::new(NONE_STUCK);
    for hold in closing.iter().filter(|hold| hold.answer == Answer::Busy) {
        let title = format!("lock-{} stayed held after every task had finished", hold.lock);
        let asked =
            |story: Counterexample| story.step(hold.asked_us, node_name(hold.node), "asked for it");
        check.violated(|| asked(story::of(plan, title, [hold])));
    }
    match closing.last().map(|hold| hold.answer) {
        Some(Answer::Unavailable | Answer::Unknown) => {
            Check::unmade(NONE_STUCK, "the store gave no answer after the load")
        }
        _ => check.examined(closing.len()),
    }
}
