//! Judges a saved `jobs` run. Pure: it knows nothing of the scheduler but its promise.
//!
//! The promise is that each attempt starts at most once and every due occurrence is accounted
//! for. So a run recorded as lost may have started once or not at all, and may even start late.
//!
//! Time and memory follow the number of starts and records, however many occurrences were skipped.

mod accounts;
mod starts;
#[cfg(test)]
pub(super) mod tests;

use super::history::{Attempt, Plan, RunRecord, Saved, Start, State};
use crate::judge::Findings;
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
    let mut saved = Saved::load(history)?;
    let evidence = Evidence::new(&mut saved);
    let plan = evidence.plan;
    let mut findings = Findings::new(title(plan), "lateness", Measures::new(&history.manifest()?));
    // Jobs also run while they are being added, and while the records are read at the end.
    let load = findings.measures.load.clone();
    let attempts = evidence.starts.chunk_by(|a, b| a.attempt() == b.attempt());
    for repeats in attempts.filter(|repeats| load.contains(&plan.at(repeats[0].due_unix_us))) {
        for (nth, start) in repeats.iter().enumerate() {
            let outcome = if nth == 0 { RAN } else { REPEATED };
            findings.measures.record(outcome, start.began_us, start.late_us.max(0) as u64);
            findings.timeline.mark(start.node, outcome, start.began_us..=start.ended_us)?;
        }
    }
    findings.checks = evidence.checks();

    let (mut due, mut lost, mut skipped) = (0, 0, 0);
    for Stretch { count, state, .. } in evidence.stretches() {
        due += count;
        lost += if state == Some(State::Lost) { count } else { 0 };
        skipped += if state == Some(State::Skipped) { count } else { 0 };
    }
    let fact = |(name, count): (&str, u64)| (name.to_owned(), text::count(count));
    findings.facts.push(fact((DUE, due)));
    if !plan.textbook {
        findings.facts.extend([(LOST, lost), (SKIPPED, skipped)].map(fact));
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
pub(super) fn checks(saved: &mut Saved) -> Vec<Check> {
    Evidence::new(saved).checks()
}

/// A saved run, sorted for the checks.
struct Evidence<'a> {
    plan: &'a Plan,
    faults: &'a [faults::Record],
    /// By attempt, then by time.
    starts: &'a [Start],
    /// By attempt: the last thing that the scheduler said of each.
    records: &'a [RunRecord],
}

/// Occurrences of one job in a row, of which the same is known.
struct Stretch {
    job: usize,
    /// The first of them.
    due_unix_us: i64,
    count: u64,
    /// What the record that covers them says, if there is one.
    state: Option<State>,
    has_started: bool,
}

impl<'a> Evidence<'a> {
    fn new(Saved { plan, starts, records, faults }: &'a mut Saved) -> Self {
        starts.sort_unstable_by_key(|start| (start.attempt(), start.began_us));
        records.sort_by_key(RunRecord::attempt);
        records.dedup_by(|later, earlier| {
            let is_the_same = later.attempt() == earlier.attempt();
            if is_the_same {
                std::mem::swap(later, earlier);
            }
            is_the_same
        });
        Self { plan, faults, starts, records }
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

    /// Every occurrence that must be accounted for, in order.
    fn stretches(&self) -> impl Iterator<Item = Stretch> {
        self.plan.first_due_unix_us.iter().enumerate().flat_map(move |(job, &first)| {
            std::iter::successors(self.stretch_from(job, first), move |before| {
                let length_us = self.plan.every_us.checked_mul(before.count as i64)?;
                self.stretch_from(job, before.due_unix_us.checked_add(length_us)?)
            })
        })
    }

    /// It lasts until its record ends, or something else is recorded or started.
    fn stretch_from(&self, job: usize, due_unix_us: i64) -> Option<Stretch> {
        let is_past = |attempt: Attempt| attempt <= (job, due_unix_us, u32::MAX);
        let (records, later_records) =
            self.records.split_at(self.records.partition_point(|it| is_past(it.attempt())));
        let (starts, later_starts) =
            self.starts.split_at(self.starts.partition_point(|it| is_past(it.attempt())));
        let record = records.last().filter(|it| it.covers(job, due_unix_us));
        let has_started =
            starts.last().is_some_and(|it| (it.job, it.due_unix_us) == (job, due_unix_us));

        let next = [
            later_records.first().map(RunRecord::attempt),
            later_starts.first().map(Start::attempt),
        ];
        let before_next =
            next.into_iter().flatten().filter(|next| next.0 == job).map(|(_, due, _)| due - 1);
        let ends = before_next
            .chain(record.map(|record| record.through_unix_us))
            .chain(has_started.then_some(due_unix_us));
        let count =
            self.plan.occurrences(due_unix_us, ends.fold(self.plan.last_due_unix_us, i64::min));
        let state = record.map(|record| record.state);
        (count > 0).then_some(Stretch { job, due_unix_us, count, state, has_started })
    }

    /// The record that speaks for an occurrence: its own, or that of a stretch it was skipped in.
    fn covering(&self, job: usize, due_unix_us: i64) -> Option<&'a RunRecord> {
        let later =
            self.records.partition_point(|it| (it.job, it.due_unix_us) <= (job, due_unix_us));
        self.records[..later].last().filter(|it| it.covers(job, due_unix_us))
    }

    fn record_of(&self, attempt: Attempt) -> Option<&'a RunRecord> {
        self.records.get(self.records.binary_search_by_key(&attempt, RunRecord::attempt).ok()?)
    }

    fn has_started(&self, job: usize, due_unix_us: i64) -> bool {
        self.starts.binary_search_by_key(&(job, due_unix_us), |it| (it.job, it.due_unix_us)).is_ok()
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
