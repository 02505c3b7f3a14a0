//! The checks that hold the scheduler's own records against the schedule and the witness.

use super::{Evidence, Stretch, occurrence};
use crate::jobs::history::{RunRecord, Start, State};
use crate::text;
use crate::verdict::{Check, Counterexample, Status};

/// Each occurrence ran, or has a record that says why it may not have.
pub(super) fn all_accounted_for(run: &Evidence) -> Check {
    const NAME: &str = "every due occurrence is accounted for";
    let mut check = Check::new(NAME);
    let (mut examined, mut unseen) = (0, 0);
    for Stretch { job, due_unix_us: due, count, state, has_started } in run.stretches() {
        examined += count;
        let gap = match state {
            Some(State::Running) => "is still recorded as running",
            None if !has_started => "never started and has no record",
            Some(State::Failed | State::TimedOut) if !has_started => {
                unseen += count;
                continue;
            }
            _ => continue,
        };
        check.violated_times(count, || {
            Counterexample::new(format!("{} {gap}", occurrence(job, due))).step(
                run.plan.at(due),
                format!("job-{job}"),
                "fell due",
            )
        });
    }
    if unseen > 0 && run.faults.is_empty() && check.status != Status::Violated {
        let runs = text::plural(unseen, "run");
        return Check::unmade(NAME, format!("{runs} failed before reaching the witness"));
    }
    check.examined(examined)
}

/// Whatever started is recorded, with its node and token, and whatever succeeded was seen to.
pub(super) fn records_agree(run: &Evidence) -> Check {
    const NAME: &str = "records agree with the witness";
    if run.plan.textbook {
        return Check::skipped(NAME, "the textbook scheduler keeps no records");
    }
    let mut check = Check::new(NAME);
    let in_time = |due_unix_us| due_unix_us <= run.plan.last_due_unix_us;
    for start in run.starts.iter().filter(|start| in_time(start.due_unix_us)) {
        if let Some(disagreement) =
            disagreement(run, start, run.covering(start.job, start.due_unix_us))
        {
            check.violated(|| {
                let title = format!("{} {disagreement}", occurrence(start.job, start.due_unix_us));
                Counterexample::new(title).step(
                    start.began_us,
                    run.plan.node(start.node),
                    "started it",
                )
            });
        }
    }
    for record in run.records.iter().filter(|record| in_time(record.due_unix_us)) {
        let (job, due) = (record.job, record.due_unix_us);
        if record.state == State::Succeeded && !run.has_started(job, due) {
            check.violated(|| {
                let title =
                    format!("{} is recorded as succeeded but never started", occurrence(job, due));
                Counterexample::new(title).step(
                    run.plan.at(due),
                    run.plan.node(record.node),
                    "claimed it",
                )
            });
        }
    }
    check.examined(run.records.len())
}

fn disagreement(run: &Evidence, start: &Start, record: Option<&RunRecord>) -> Option<String> {
    let Some(record) = record else { return Some("started but has no record".into()) };
    let state = record.state.in_words();
    if record.state == State::Skipped {
        Some(format!("started but is recorded as {state}"))
    } else if record.state == State::Succeeded && !start.answered {
        Some(format!("was cut short but is recorded as {state}"))
    } else if (record.node, Some(record.token)) != (start.node, start.token) {
        Some(format!("is recorded on {} with token {}", run.plan.node(record.node), record.token))
    } else {
        None
    }
}
