//! A run as text. Colour appears only on a terminal.

use comfy_table::{CellAlignment, Table, presets};
use console::{StyledObject, style};

use crate::summary::{Summary, Tally};
use crate::text;
use crate::verdict::{Check, Counterexample, Status, Verdict};

const WIDEST_BAR: u64 = 20;

/// The whole result of a run.
pub fn summary(summary: &Summary) -> String {
    let heading = format!("{}: {}", summary.workload.name(), summary.title);
    let shown = if summary.phases.is_empty() { &summary.outcomes } else { &summary.phases };
    let busiest = shown.iter().filter(|tally| tally.count * 100 >= shown[0].count).take(2);
    let warnings =
        summary.warnings.iter().map(|why| format!("{} {why}", style("warning:").yellow()));
    let parts = [
        style(heading).bold().to_string(),
        tallies(summary.tallies()),
        histograms(&summary.latency_name, &busiest.collect::<Vec<_>>()),
        facts(summary),
        faults(summary),
        lines(summary.checks.iter().map(check)),
        lines(warnings),
        format!(
            "{} {}\nReport: {}\nRepeat: {}",
            verdict(summary.verdict),
            summary.reason(),
            summary.folder.join("report.html").display(),
            summary.command
        ),
    ];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// A table with no borders, whose columns from `first_number` on are aligned to the right.
pub fn table(header: &[&str], rows: Vec<Vec<String>>, first_number: usize) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    if !header.is_empty() {
        table.set_header(header);
    }
    for column in table.column_iter_mut().skip(first_number) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    lines(table.lines().enumerate().map(|(row, line)| match format!(" {}", line.trim_end()) {
        line if row == 0 && !header.is_empty() => style(line).dim().to_string(),
        line => line,
    }))
}

/// Counts, rates and percentiles, a row for each tally.
pub fn tallies<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> String {
    table(&Tally::COLUMNS, tallies.into_iter().map(Tally::cells).collect(), 1)
}

/// Histograms side by side, each scaled to its own tallest bar.
pub fn histograms(latency_name: &str, tallies: &[&Tally]) -> String {
    let bins = || tallies.iter().flat_map(|tally| &tally.histogram);
    let bounds: std::collections::BTreeSet<_> = bins().map(|bin| bin.up_to_us).collect();
    let row = |bound| {
        let bars = tallies.iter().map(|tally| {
            let tallest = tally.histogram.iter().map(|bin| bin.count).max().unwrap_or(1);
            let Some(bin) = tally.histogram.iter().find(|bin| bin.up_to_us == bound) else {
                return String::new();
            };
            let bar = "█".repeat((bin.count * WIDEST_BAR / tallest) as usize);
            format!("{:>9} {bar}", text::count(bin.count))
        });
        [format!("≤ {:>6}", text::span(bound))].into_iter().chain(bars).collect()
    };
    let names = tallies.iter().map(|tally| tally.name.as_str());
    let header: Vec<_> = [latency_name].into_iter().chain(names).collect();
    table(&header, bounds.into_iter().map(row).collect(), usize::MAX)
}

/// One check, with its first counterexample if it was violated.
pub fn check(check: &Check) -> String {
    let mark = match check.status {
        Status::Held => style("✓").green(),
        Status::Violated => style("✗").red(),
        Status::Unmade => style("?").yellow(),
        Status::Skipped => style("-").dim(),
    };
    let head = format!("  {mark} {} {}", check.name, style(format!("({})", check.detail())).dim());
    lines([head].into_iter().chain(check.counterexamples.first().map(counterexample)))
}

/// The verdict in capitals.
pub fn verdict(verdict: Verdict) -> StyledObject<String> {
    let word = style(verdict.to_string().to_uppercase()).bold();
    match verdict {
        Verdict::Pass => word.green(),
        Verdict::Inconclusive => word.yellow(),
        Verdict::Fail => word.red(),
    }
}

/// The workload's own figures.
pub fn facts(summary: &Summary) -> String {
    let rows = summary.facts.iter().map(|(name, value)| vec![name.clone(), value.clone()]);
    table(&[], rows.collect(), usize::MAX)
}

/// The faults that were injected, with their evidence.
fn faults(summary: &Summary) -> String {
    let rows = summary.faults.iter().map(crate::faults::Record::cells);
    table(&crate::faults::Record::COLUMNS, rows.collect(), usize::MAX)
}

/// What went wrong, and who did what.
pub fn counterexample(example: &Counterexample) -> String {
    let steps = example.steps.iter().map(|step| {
        format!("      {:>9}  {:<7} {}", text::instant(step.at_us), step.who, step.what)
    });
    lines([format!("      {}", example.summary)].into_iter().chain(steps))
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().collect::<Vec<_>>().join("\n")
}
