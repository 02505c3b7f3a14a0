//! The figures of a benchmark, as JSON, as text and as a page.

use askama::Template;
use console::style;
use serde::Serialize;

use super::case::{Judged, Sample};
use crate::report::terminal::table;
use crate::text;

/// Every case that was run.
#[derive(Debug, Serialize)]
pub struct Results {
    /// The version of this document's layout.
    pub format: u32,
    /// The command that repeats the benchmark.
    pub command: String,
    /// The cores, the system and the kind of build.
    pub machine: String,
    /// Where the summary and the page are.
    pub folder: std::path::PathBuf,
    /// The cases, in order.
    pub cases: Vec<Compared>,
}

/// One case that was run.
#[derive(Debug, Serialize)]
pub struct Compared {
    /// Which suite it belongs to.
    pub suite: String,
    /// Its name in `--case`.
    pub name: String,
    /// What it measures.
    pub title: String,
    /// Each contender, with the figures of each of its runs.
    pub runs: Vec<(String, Vec<Sample>)>,
    /// Its targets, met or missed.
    pub targets: Vec<Judged>,
}

#[derive(Template)]
#[template(path = "bench.html")]
pub(super) struct Page<'a> {
    pub results: &'a Results,
}

impl Results {
    /// How many targets were met, in words.
    pub fn score(&self) -> String {
        let targets = || self.cases.iter().flat_map(|case| &case.targets);
        let met = targets().filter(|target| target.met).count();
        format!("{met} of {} met", text::plural(targets().count() as u64, "target"))
    }
}

impl Compared {
    /// The median of a contender's runs.
    pub fn median(&self, contender: &str, metric: &str) -> Option<f64> {
        let (_, samples) = self.runs.iter().find(|(name, _)| name == contender)?;
        let mut values: Vec<_> = samples.iter().filter_map(|sample| sample.get(metric)).collect();
        values.sort_by(f64::total_cmp);
        let upper = *values.get(values.len() / 2)?;
        Some(upper.midpoint(values[(values.len() - 1) / 2]))
    }

    pub(super) fn text(&self) -> String {
        let metrics = self.metrics();
        let row = |(contender, _): &(String, _)| {
            let cell = |metric: &&str| self.median(contender, metric).map(text::number);
            let cells = metrics.iter().map(cell).map(Option::unwrap_or_default);
            [contender.clone()].into_iter().chain(cells).collect()
        };
        let header = [&[""], &metrics[..]].concat();
        let heading = style(format!("{} ({} --case {})", self.title, self.suite, self.name)).bold();
        let figures = table(&header, self.runs.iter().map(row).collect(), 1);
        self.targets.iter().fold(format!("{heading}\n{figures}\n"), |text, target| {
            let word = style(format!("{:<6}", target.word()));
            let word = if target.met { word.green() } else { word.red() };
            format!(
                "{text}  {word}  {}: {} (target {})\n",
                target.what, target.shown, target.wanted
            )
        })
    }

    fn metrics(&self) -> Vec<&str> {
        let mut metrics = Vec::new();
        for (metric, _) in self.runs.iter().flat_map(|(_, samples)| samples).flat_map(|s| &s.0) {
            if !metrics.contains(&metric.as_str()) {
                metrics.push(metric.as_str());
            }
        }
        metrics
    }

    /// Each contender's median, as text and as a percentage of the largest.
    fn bars(&self, metric: &str) -> Vec<(&str, String, f64)> {
        let medians = || {
            let names = self.runs.iter().map(|(name, _)| name.as_str());
            names.filter_map(|name| Some((name, self.median(name, metric)?)))
        };
        let largest = medians().map(|(_, value)| value).fold(f64::MIN_POSITIVE, f64::max);
        medians()
            .map(|(name, value)| (name, text::number(value), value / largest * 100.0))
            .collect()
    }
}
