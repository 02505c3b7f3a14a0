//! What the command line prints for people.

use std::fmt::Display;

use comfy_table::{Table, presets};
use jiff::Timestamp;

use crate::clock::{elapsed, is_ahead};
use crate::{Change, ChangeKind, JobStatus, NodeStatus, Run};

const WIDEST_CELL: usize = 60;

pub(super) fn jobs(jobs: &[JobStatus]) -> String {
    let row = |status: &JobStatus| {
        let job = status.job.as_ref();
        let action = job.map(|job| job.action.to_string()).or_else(|| status.error.clone());
        [
            status.name.clone(),
            or_dash(job.map(|job| &job.schedule)),
            standing(status).to_owned(),
            or_dash(status.next_run),
            or_dash(status.last_state),
            shorten(or_dash(action)),
        ]
    };
    table(["NAME", "SCHEDULE", "STATUS", "NEXT RUN", "LAST RUN", "ACTION"], jobs.iter().map(row))
}

/// The job as `apply` would read it, under comments on how it stands.
pub(super) fn job(status: &JobStatus) -> String {
    let Some(job) = &status.job else { return or_dash(status.error.as_ref()) };
    let JobStatus { next_run, last_state, running, waiting, .. } = status;
    let file = std::collections::BTreeMap::from([("job", [job])]);
    format!(
        "# status:   {} ({running} running, {waiting} waiting)\n# next run: {}\n# last run: {}\n{}",
        standing(status),
        or_dash(*next_run),
        or_dash(*last_state),
        toml::to_string(&file).unwrap_or_else(|error| error.to_string()),
    )
}

pub(super) fn runs(runs: &[Run]) -> String {
    let row = |run: &Run| {
        let took = run.started_at.zip(run.finished_at).map(|(start, end)| elapsed(start, end));
        let through = run.skipped_through.filter(|last| *last != run.scheduled_at);
        let notes = [
            run.manual.then(|| "triggered".to_owned()),
            run.reason.clone(),
            through.map(|last| format!("through {last}")),
        ];
        [
            run.scheduled_at.to_string(),
            run.attempt.to_string(),
            run.state.to_string(),
            run.node.clone(),
            or_dash(run.token),
            or_dash(took.map(humantime::format_duration)),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    };
    table(
        ["SCHEDULED AT", "ATTEMPT", "STATE", "NODE", "TOKEN", "TOOK", "NOTE"],
        runs.iter().map(row),
    )
}

/// A line on how the run ended, then its output.
pub(super) fn run_with_output(run: &Run) -> String {
    let Run { scheduled_at, attempt, state, node, .. } = run;
    let reason = run.reason.as_ref().map(|reason| format!(": {}", printable(reason)));
    let output: String = run.output.lines().map(|line| printable(line) + "\n").collect();
    let reason = reason.unwrap_or_default();
    format!("{scheduled_at} attempt {attempt} {state} on {node}{reason}\n{output}")
}

pub(super) fn nodes(nodes: &[NodeStatus]) -> String {
    let row = |node: &NodeStatus| {
        [
            node.name.clone(),
            if node.draining { "draining" } else { "ready" }.to_owned(),
            node.partitions.to_string(),
            node.joined_at.to_string(),
            node.functions.join(", "),
        ]
    };
    table(["NAME", "STATUS", "PARTITIONS", "JOINED AT", "FUNCTIONS"], nodes.iter().map(row))
}

pub(super) fn changes(changes: &[Change], dry_run: bool) -> String {
    use ChangeKind::{Added, Changed, Removed, Unchanged};
    let line = |Change { name, kind, fields }: &Change| match kind {
        Added => format!("+ {name}\n"),
        Changed => format!("~ {name} ({})\n", fields.join(", ")),
        Removed => format!("- {name}\n"),
        Unchanged => String::new(),
    };
    let [added, changed, removed, unchanged] = [Added, Changed, Removed, Unchanged]
        .map(|kind| changes.iter().filter(|change| change.kind == kind).count());
    format!(
        "{}{added} added, {changed} changed, {removed} removed, {unchanged} unchanged{}",
        changes.iter().map(line).collect::<String>(),
        if dry_run { " (dry run: nothing was saved)" } else { "" },
    )
}

pub(super) fn next_run(name: &str, next: Option<Timestamp>) -> String {
    format!("{name}: next run {}", or_dash(next))
}

fn standing(status: &JobStatus) -> &'static str {
    match status {
        JobStatus { error: Some(_), .. } => "unreadable",
        JobStatus { paused: true, .. } => "paused",
        JobStatus { cursor, .. } if is_ahead(*cursor, Timestamp::now()) => "ahead of the clock",
        JobStatus { running: 1.., .. } => "running",
        JobStatus { waiting: 1.., .. } => "waiting",
        JobStatus { next_run: None, .. } => "done",
        JobStatus { .. } => "scheduled",
    }
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn shorten(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(WIDEST_CELL) {
        text.replace_range(end.., "…");
    }
    text
}

/// What a job printed must not drive the operator's terminal.
fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\t', " ")
}
