//! Judges a saved `jobs` run. Pure: it knows nothing of the scheduler but its promise.
//!
//! The promise is that each attempt starts at most once and every due occurrence is accounted
//! for. So a run recorded as lost may have started once or not at all, and may even start late.

mod accounts;
mod starts;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use super::history::{Attempt, Plan, RunRecord, Saved, Start, State};
use crate::judge::{Findings, Span};
use crate::measures::{Measures, Outcome};
use crate::run::History;
use crate::stack::node_name;
use crate::verdict::Check;
use crate::{Result, faults, text};

/// The name of the check that catches a repeated job.
pub const STARTS_ONCE: &str = "no attempt starts twice";

pub(super) const RAN: Outcome = Outcome::work("ran");
const REPEATED: Outcome = Outcome::failure("repeated");

const DUE: &str = "occurrences due";
const LOST: &str = "recorded as lost";
const SKIPPED: &str = "recorded as skipped";

/// Reads a saved run and makes every check.
pub fn examine(history: &History) -> Result<Findings> {
    let saved = Saved::load(history)?;
    let (plan, evidence) = (&saved.plan, Evidence::new(&saved));
    let mut measures = Measures::new(&history.manifest()?);
    let mut timeline = Vec::new();
    for repeats in evidence.starts.chunk_by(|a, b| a.attempt() == b.attempt()) {
        for (nth, start) in repeats.iter().enumerate() {
            let outcome = if nth == 0 { RAN } else { REPEATED };
            let (node, from_us, to_us) = (start.node, start.began_us, start.ended_us);
            measures.record(outcome, from_us, start.late_us.max(0) as u64);
            timeline.push(Span { node, from_us, to_us, outcome });
        }
    }

    let mut findings = Findings::new(title(plan), "lateness", measures);
    findings.checks = evidence.checks();
    findings.timeline = timeline;
    findings.facts.push((DUE.into(), text::count(plan.occurrences().count() as u64)));
    for (name, state) in [(LOST, State::Lost), (SKIPPED, State::Skipped)] {
        let records = plan.occurrences().filter_map(|(job, due)| evidence.covering(job, due));
        let count = records.filter(|record| record.state == state).count();
        findings.facts.extend((!plan.textbook).then(|| (name.into(), text::count(count as u64))));
    }
    let names = plan.nodes.iter().enumerate().map(|(index, name)| (node_name(index), name));
    let attached = names.filter(|(lane, name)| lane != *name);
    findings
        .facts
        .extend(attached.map(|(lane, name)| (format!("{lane} in the charts"), name.clone())));
    if let (1.., Some(node)) = (plan.late_us, plan.nodes.last()) {
        findings
            .facts
            .push((format!("{node}'s clock"), format!("{} ms behind", plan.late_us / 1000)));
    }
    Ok(findings)
}

/// Makes every check, of a history that is in memory.
pub(super) fn checks(saved: &Saved) -> Vec<Check> {
    Evidence::new(saved).checks()
}

/// A saved run, sorted for the checks.
struct Evidence<'a> {
    plan: &'a Plan,
    faults: &'a [faults::Record],
    /// By attempt, then by time.
    starts: Vec<&'a Start>,
    /// The last thing that the scheduler said of each attempt.
    records: BTreeMap<Attempt, &'a RunRecord>,
}

impl<'a> Evidence<'a> {
    fn new(saved: &'a Saved) -> Self {
        let mut starts: Vec<_> = saved.starts.iter().collect();
        starts.sort_by_key(|start| (start.attempt(), start.began_us));
        let mut records = BTreeMap::new();
        records.extend(saved.records.iter().map(|record| (record.attempt(), record)));
        Self { plan: &saved.plan, faults: &saved.faults, starts, records }
    }

    fn checks(&self) -> Vec<Check> {
        vec![
            starts::once(self),
            starts::never_early(self),
            accounts::all_accounted_for(self),
            starts::no_overlap(self),
            starts::tokens_rise(self),
            accounts::records_agree(self),
        ]
    }

    /// The record that speaks for an occurrence: its own, or that of a stretch it was skipped in.
    fn covering(&self, job: usize, due_unix_us: i64) -> Option<&'a RunRecord> {
        let earlier = (job, i64::MIN, 0)..=(job, due_unix_us, u32::MAX);
        let (_, record) = self.records.range(earlier).next_back()?;
        (record.through_unix_us >= due_unix_us).then_some(record)
    }

    fn first_start(&self, job: usize, due_unix_us: i64) -> Option<&'a Start> {
        let found = self
            .starts
            .binary_search_by_key(&(job, due_unix_us), |start| (start.job, start.due_unix_us));
        found.ok().map(|index| self.starts[index])
    }
}

/// Names an occurrence as a person would: `job-3 due at 12:00:01.250`.
fn occurrence(job: usize, due_unix_us: i64) -> String {
    let due = jiff::Timestamp::from_microsecond(due_unix_us).unwrap_or_default();
    format!("job-{job} due at {}", due.strftime("%T%.3f"))
}

fn title(plan: &Plan) -> String {
    format!(
        "{} scheduler, {}, {} every {}",
        if plan.textbook { "textbook" } else { "baton" },
        text::plural(plan.nodes.len() as u64, "node"),
        text::plural(plan.first_due_unix_us.len() as u64, "job"),
        text::span(plan.every_us.unsigned_abs()),
    )
}
