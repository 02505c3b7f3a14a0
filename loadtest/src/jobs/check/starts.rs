//! The checks on what the witness saw start.

use super::{Evidence, STARTS_ONCE, occurrence};
use crate::faults::{Fault, Record};
use crate::jobs::history::{Start, State};
use crate::verdict::{Check, Counterexample, Status};

/// No fault excuses a second start. The jobs ask for no retries, so a second attempt is one too.
pub(super) fn once(run: &Evidence) -> Check {
    let mut check = Check::new(STARTS_ONCE);
    for pair in run.starts.windows(2) {
        let (first, again) = (&pair[0], &pair[1]);
        if (first.job, first.due_unix_us) == (again.job, again.due_unix_us) {
            check.violated(|| {
                let title = format!("{} started twice", name(first));
                let (one, other) = (run.plan.node(first.node), run.plan.node(again.node));
                let repeat =
                    format!("started it again, {} ms after it was due", again.late_us / 1000);
                Counterexample::new(title)
                    .step(first.began_us, one, "started it")
                    .step(first.ended_us, one, "finished it")
                    .step(again.began_us, other, repeat)
            });
        }
    }
    check.examined(run.starts.len())
}

/// A node may be early by as much as its clock was set forward, and no more.
pub(super) fn never_early(run: &Evidence) -> Check {
    let mut check = Check::new("no run starts early");
    for start in run.starts.iter().filter(|start| start.late_us < 0) {
        let skews = run.faults.iter().filter(|fault| {
            // A request sent just before the clock was mended can arrive after it.
            let felt = fault.began_us..=fault.healed_us.saturating_add_signed(fault.offset_us);
            fault.fault == Fault::ClockSkew
                && fault.node == Some(start.node)
                && felt.contains(&start.began_us)
        });
        let ahead_us = skews.map(|skew| skew.offset_us).fold(run.plan.clock_allowance_us, i64::max);
        if start.late_us < -ahead_us {
            check.violated(|| {
                let early = format!("started it {} µs before it was due", -start.late_us);
                Counterexample::new(format!("{} started early", name(start))).step(
                    start.began_us,
                    run.plan.node(start.node),
                    early,
                )
            });
        }
    }
    check.examined(run.starts.len())
}

/// The jobs forbid overlap. Nobody can hold back a node that was given up for dead.
pub(super) fn no_overlap(run: &Evidence) -> Check {
    const NAME: &str = "runs of a job on live nodes never overlap";
    let (mut check, mut is_in_doubt) = (Check::new(NAME), false);
    let mut runs: Vec<_> = run.starts.iter().filter(|start| !is_excused(run, start)).collect();
    runs.sort_unstable_by_key(|start| (start.job, start.began_us, start.ended_us));
    for pair in runs.windows(2) {
        let (first, next) = (pair[0], pair[1]);
        let overlap = first.job == next.job && next.began_us < first.ended_us;
        if overlap && (was_given_up(run, first) || was_given_up(run, next)) {
            is_in_doubt = true;
        } else if overlap {
            check.violated(|| {
                Counterexample::new(format!("job-{} ran twice at once", first.job))
                    .step(
                        first.began_us,
                        run.plan.node(first.node),
                        format!("started {}", name(first)),
                    )
                    .step(
                        next.began_us,
                        run.plan.node(next.node),
                        format!("started {}", name(next)),
                    )
                    .step(first.ended_us, run.plan.node(first.node), "finished")
            });
        }
    }
    if is_in_doubt && check.status != Status::Violated {
        return Check::unmade(NAME, "a run that was given up overlapped, and no fault explains it");
    }
    check.examined(runs.len())
}

/// In the order of claims, not of arrival: a node that was frozen starts late with its old token.
pub(super) fn tokens_rise(run: &Evidence) -> Check {
    const NAME: &str = "tokens rise from run to run";
    if run.plan.textbook {
        return Check::skipped(NAME, "the textbook scheduler has no tokens");
    }
    let mut check = Check::new(NAME);
    for pair in run.starts.windows(2) {
        let (first, next) = (&pair[0], &pair[1]);
        if first.job == next.job && first.attempt() != next.attempt() && next.token <= first.token {
            check.violated(|| {
                let title = format!("the token of job-{} did not rise", first.job);
                [first, next].into_iter().fold(Counterexample::new(title), |story, start| {
                    let token =
                        start.token.map_or("no token".into(), |token| format!("token {token}"));
                    story.step(
                        start.began_us,
                        run.plan.node(start.node),
                        format!("started {} with {token}", name(start)),
                    )
                })
            });
        }
    }
    check.examined(run.starts.len())
}

/// The scheduler's word that a node was dead counts only if a fault had reached that node.
fn is_excused(run: &Evidence, start: &Start) -> bool {
    let struck_it = |fault: &Record| {
        fault.node.is_none_or(|node| node == start.node)
            && fault.began_us <= start.ended_us
            && fault.healed_us >= run.plan.at(start.due_unix_us)
    };
    (was_given_up(run, start) || run.record_of(start.attempt()).is_none())
        && run.faults.iter().any(struck_it)
}

fn was_given_up(run: &Evidence, start: &Start) -> bool {
    let record = run.record_of(start.attempt());
    !start.answered || record.is_some_and(|record| record.state != State::Succeeded)
}

fn name(start: &Start) -> String {
    occurrence(start.job, start.due_unix_us)
}
