//! Judges a saved `locks` run. Pure: it knows nothing of any lock but its promise.
//!
//! Every process reads the same monotonic clock, so times from different nodes compare exactly.

mod counters;
mod guards;
mod story;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use super::history::{Answer, HOLDS, Hold, PLAN, Plan};
use crate::judge::Findings;
use crate::measures::{Measures, Outcome};
use crate::run::{History, keep};
use crate::verdict::Check;
use crate::{Result, faults, text};
use counters::Counter;

pub use story::mishap_story;

/// The name of the check that catches two holders of one lock.
pub const ONE_HOLDER: &str = "no two guards are valid at once";
/// The name of the check that a textbook lock fails when a holder writes too late.
pub const UNFENCED_COUNTER: &str = "the unfenced counter loses no update";
/// The name of the check that holds under every fault.
const FENCED_COUNTER: &str = "the fenced counter loses no update";
const NONE_STUCK: &str = "no lock is stuck for good";
/// The name of the fact that shows what fencing is for.
pub const UNFENCED_LOSSES: &str = "updates lost without fencing";
/// The name of the fact that counts stale holders turned away by the fenced counter.
pub const FENCED_REFUSALS: &str = "stale writes refused by fencing";
/// The name of the fact that counts the overlaps which [`ONE_HOLDER`] allows.
pub const FAILOVER_OVERLAPS: &str = "guards that overlapped in a failover";
/// The name of the fact that shows how fairly the tasks were served.
pub const HOLDS_PER_TASK: &str = "holds per task";
/// The name of the fact that shows what a hold costs etcd.
pub const LOG_WRITES: &str = "log writes per hold";

/// Reads a saved run and makes every check.
pub fn examine(history: &History) -> Result<Findings> {
    let plan: Plan = history.load_json(PLAN)?;
    let mut findings = Findings::new(&plan.title, "wait", Measures::new(&history.manifest()?));
    let (mut grants, mut closing) = (Vec::new(), Vec::new());
    for hold in history.rows::<Hold>(HOLDS)? {
        let hold = hold?;
        if hold.is_closing() {
            keep(&mut closing, hold)?;
            continue;
        }
        let (outcome, waited_us) = (outcome(&hold), hold.answered_us.saturating_sub(hold.asked_us));
        findings.measures.record(outcome, hold.answered_us, waited_us);
        if hold.answer == Answer::Granted {
            let to_us = hold.released_us.unwrap_or(hold.valid_until_us);
            findings.timeline.mark(hold.node, outcome, hold.answered_us..=to_us)?;
            keep(&mut grants, hold)?;
        }
    }
    findings.warnings.extend(missed_rate(&plan, &findings.measures));
    let fairness = holds_per_task(&plan, &grants);
    let cost = plan.log_writes.map(|writes| writes as f64 / grants.len().max(1) as f64);
    (findings.checks, findings.facts) = judge(&plan, grants, &history.faults()?);
    findings.checks.push(guards::none_stuck(&plan, &closing));
    findings.facts.push((HOLDS_PER_TASK.into(), fairness));
    findings.facts.extend(cost.map(|cost| (LOG_WRITES.into(), text::number(cost))));
    Ok(findings)
}

pub(super) fn outcome(hold: &Hold) -> Outcome {
    match hold.answer {
        Answer::Granted if hold.gave_up_us.is_some() => Outcome::failure("lost"),
        Answer::Granted => Outcome::work("held"),
        // Not a true answer: a lock that is stuck for good says it too.
        Answer::Busy => Outcome::failure("busy"),
        Answer::Unavailable => Outcome::failure("unavailable"),
        Answer::Unknown => Outcome::failure("unknown"),
    }
}

fn judge(
    plan: &Plan,
    mut grants: Vec<Hold>,
    faults: &[faults::Record],
) -> (Vec<Check>, Vec<(String, String)>) {
    grants.sort_unstable_by_key(|hold| (hold.lock, hold.answered_us));
    let (one_holder, allowed) = guards::one_at_a_time(plan, &grants, faults);
    let (unfenced, lost) = counters::lose_nothing(plan, Counter::Unfenced, &grants);
    let mut checks = vec![one_holder, guards::tokens_rise(plan, &grants)];
    let mut facts = vec![(UNFENCED_LOSSES.into(), lost.to_string())];
    if plan.is_fenced {
        // No lock can protect the unfenced counter from a pause, so its losses are only reported.
        checks.push(counters::lose_nothing(plan, Counter::Fenced, &grants).0);
        let refused = grants.iter().filter(|hold| hold.wrote_us.is_some() && !hold.fenced_accepted);
        facts.push((FENCED_REFUSALS.into(), refused.count().to_string()));
    } else {
        checks.push(unfenced);
    }
    if allowed > 0 {
        facts.push((FAILOVER_OVERLAPS.into(), allowed.to_string()));
    }
    (checks, facts)
}

/// A task makes one try at a time, so slow answers leave planned tries unmade.
fn missed_rate(plan: &Plan, measures: &Measures) -> Option<String> {
    let rate = plan.rate?;
    let planned = (f64::from(rate) * measures.seconds()) as u64;
    let unmade = planned.saturating_sub(measures.overall().len());
    (unmade > planned / 100 + u64::from(plan.tasks)).then(|| {
        let [rate, unmade, planned] = [rate.into(), unmade, planned].map(text::count);
        format!("the rate of {rate} a second was missed: {unmade} of {planned} planned tries were never made")
    })
}

fn holds_per_task(plan: &Plan, grants: &[Hold]) -> String {
    let mut holds: HashMap<u32, u64> = HashMap::new();
    for task in grants.iter().filter_map(|hold| hold.task) {
        *holds.entry(task).or_default() += 1;
    }
    let fewest = holds.values().min().filter(|_| holds.len() >= plan.tasks as usize);
    let [fewest, most] =
        [fewest, holds.values().max()].map(|count| text::count(count.copied().unwrap_or(0)));
    format!("{fewest} to {most}")
}

/// Splits grants that are sorted by lock.
fn by_lock(grants: &[Hold]) -> impl Iterator<Item = &[Hold]> {
    grants.chunk_by(|a, b| a.lock == b.lock)
}
