//! What `report.html` shows of a run.

use askama::Template;
use plotters::style::RGBColor;

use super::charts::{self, Across, Bar, Line, Scale, seconds};
use crate::faults::Record;
use crate::judge::{Findings, Level};
use crate::measures::{self, Kind, Measures, Outcome};
use crate::stack::node_name;
use crate::summary::{Summary, Tally};
use crate::timeline::Timeline;
use crate::{Result, text};

const GREEN: RGBColor = RGBColor(0x05, 0x96, 0x69);
const BLUE: RGBColor = RGBColor(0x25, 0x63, 0xeb);
const AMBER: RGBColor = RGBColor(0xd9, 0x77, 0x06);
const PURPLE: RGBColor = RGBColor(0x93, 0x33, 0xea);
const CYAN: RGBColor = RGBColor(0x08, 0x91, 0xb2);
const RED: RGBColor = RGBColor(0xbe, 0x12, 0x3c);
const GREY: RGBColor = RGBColor(0x94, 0xa3, 0xb8);

#[derive(Template)]
#[template(path = "run.html")]
pub(super) struct Page<'a> {
    summary: &'a Summary,
    /// The few figures to read from the back of a room, as value and caption.
    headlines: Vec<(String, String)>,
    charts: Vec<Chart>,
}

struct Chart {
    title: String,
    /// Names and CSS colours.
    legend: Vec<(String, String)>,
    svg: String,
}

impl<'a> Page<'a> {
    pub fn new(summary: &'a Summary, findings: &Findings) -> Result<Self> {
        let measures = &findings.measures;
        let time = Across {
            range: seconds(measures.load.start)..seconds(measures.load.end),
            label: |at| format!("{} s", (at * 1e3).round() / 1e3),
            ticks: 12,
            faults: &summary.faults,
        };
        let latency_name = capitalized(findings.latency_name);
        let mut charts =
            vec![throughput(&time, measures)?, latency(&time, &latency_name, measures)?];
        charts.extend(timeline(&time, &findings.timeline)?);
        for level in &findings.levels {
            charts.push(stepped(&time, level)?);
        }
        charts.push(percentiles(&latency_name, measures)?);
        Ok(Self { summary, headlines: headlines(summary), charts })
    }
}

impl Chart {
    fn of_lines(
        title: String,
        across: &Across<'_>,
        scale: Scale,
        label: fn(f64) -> String,
        lines: &[Line],
    ) -> Result<Self> {
        let legend = lines.iter().map(|line| (line.name.clone(), css(line.color))).collect();
        Ok(Self { title, legend, svg: charts::lines(across, scale, label, lines)? })
    }
}

fn headlines(summary: &Summary) -> Vec<(String, String)> {
    let Tally { per_second, latency, .. } = &summary.total;
    let first = summary.outcomes.first().map(|tally| {
        let caption = format!("{}, {} a second", tally.name, text::number(tally.per_second));
        (text::count(tally.count), caption)
    });
    let all = (summary.outcomes.len() != 1)
        .then(|| (text::number(*per_second), "operations a second".to_owned()));
    let faults = if summary.faults.len() == 1 { "fault injected" } else { "faults injected" };
    let rest = [
        (text::span(latency.p50_us), format!("median {}", summary.latency_name)),
        (text::span(latency.p99_us), format!("p99 {}", summary.latency_name)),
        (summary.faults.len().to_string(), faults.to_owned()),
    ];
    first.into_iter().chain(all).chain(rest).collect()
}

fn throughput(time: &Across<'_>, measures: &Measures) -> Result<Chart> {
    let outcomes: Vec<_> = measures.series.iter().map(|series| series.outcome).collect();
    let lines = measures.series.iter().map(|series| {
        let points = measures.intervals().zip(&series.intervals).map(|(when, latencies)| {
            let rate = latencies.len() as f64 / seconds(when.end - when.start);
            (seconds(when.start.midpoint(when.end)), rate)
        });
        let (name, color) = (series.outcome.name.to_owned(), color(series.outcome, &outcomes));
        Line { name, color, stretches: vec![points.collect()] }
    });
    let lines: Vec<_> = lines.collect();
    Chart::of_lines("Outcomes a second".to_owned(), time, Scale::FromZero, text::number, &lines)
}

fn latency(time: &Across<'_>, name: &str, measures: &Measures) -> Result<Chart> {
    let middles = measures.intervals().map(|when| seconds(when.start.midpoint(when.end)));
    let intervals: Vec<_> = middles.enumerate().map(|(i, at)| (at, measures.during(i))).collect();
    let lines = [("median", 0.5, BLUE), ("p99", 0.99, AMBER), ("worst", 1.0, GREY)];
    let lines = lines.map(|(name, quantile, color)| {
        let stretches = intervals.split(|(_, latencies)| latencies.is_empty()).map(|stretch| {
            let value = |(at, latencies): &(f64, _)| (*at, at_quantile(latencies, quantile));
            stretch.iter().map(value).collect()
        });
        Line { name: name.to_owned(), color, stretches: stretches.collect() }
    });
    Chart::of_lines(format!("{name} over time"), time, Scale::Logarithmic, span, &lines)
}

/// The horizontal axis counts nines: 1 is the 90th percentile, 2 the 99th.
fn percentiles(name: &str, measures: &Measures) -> Result<Chart> {
    let nines = (measures.overall().len() as f64).log10().ceil().clamp(2.0, 6.0);
    let label = |nines: f64| {
        let decimals = (nines as usize).saturating_sub(2);
        format!("{:.decimals$}%", 100.0 - 100.0 / 10f64.powf(nines))
    };
    let across = Across { range: 0.0..nines, label, ticks: nines as usize + 1, faults: &[] };
    let outcomes: Vec<_> = measures.series.iter().map(|series| series.outcome).collect();
    let lines = measures.series.iter().map(|series| {
        let latencies = measures::merge(&series.intervals);
        let steps = (0..=120).map(|step| nines * f64::from(step) / 120.0);
        let points = steps.map(|x| (x, at_quantile(&latencies, 1.0 - 10f64.powf(-x))));
        let (name, color) = (series.outcome.name.to_owned(), color(series.outcome, &outcomes));
        Line { name, color, stretches: vec![points.collect()] }
    });
    let lines: Vec<_> = lines.collect();
    Chart::of_lines(format!("{name} by percentile"), &across, Scale::Logarithmic, span, &lines)
}

fn stepped(time: &Across<'_>, level: &Level) -> Result<Chart> {
    let mut points: Vec<(f64, f64)> = Vec::new();
    let last = level.points.last().map(|&(_, value)| (time.range.end, value));
    for (at, value) in level.points.iter().map(|&(at, value)| (seconds(at), value)).chain(last) {
        let at = at.clamp(time.range.start, time.range.end);
        points.extend(points.last().map(|&(_, before)| (at, before)));
        points.push((at, value));
    }
    let line = Line { name: level.name.clone(), color: GREEN, stretches: vec![points] };
    let chart =
        Chart::of_lines(capitalized(&level.name), time, Scale::Fitted, text::number, &[line]);
    Ok(Chart { legend: Vec::new(), ..chart? })
}

/// Each outcome has a band of its own in every lane, so that a rare one is never painted over.
fn timeline(time: &Across<'_>, timeline: &Timeline) -> Result<Option<Chart>> {
    let stretches = timeline.stretches();
    if stretches.is_empty() {
        return Ok(None);
    }
    let mut outcomes: Vec<_> = stretches.iter().map(|&(outcome, ..)| outcome).collect();
    outcomes.dedup();
    let bars = stretches.into_iter().map(|(outcome, lane, when)| {
        let place = outcomes.partition_point(|other| *other < outcome) as f64;
        let band = place / outcomes.len() as f64..(place + 1.0) / outcomes.len() as f64;
        let seconds = seconds(when.start)..seconds(when.end);
        Bar { lane, seconds, band, color: color(outcome, &outcomes) }
    });
    let bars: Vec<_> = bars.collect();
    let struck = time.faults.iter().filter_map(|fault| fault.node);
    let last_lane = bars.iter().map(|bar| bar.lane).chain(struck).max().unwrap_or_default();
    let lanes: Vec<_> = (0..=last_lane).map(node_name).collect();
    let key = |&outcome: &Outcome| (outcome.name.to_owned(), css(color(outcome, &outcomes)));
    Ok(Some(Chart {
        title: "Each node".to_owned(),
        legend: outcomes.iter().map(key).collect(),
        svg: charts::timeline(time, &lanes, &bars)?,
    }))
}

/// Work is green, refusals are blue and failures are warm, in every report.
fn color(outcome: Outcome, among: &[Outcome]) -> RGBColor {
    let shades: &[RGBColor] = match outcome.kind {
        Kind::Work => &[GREEN, CYAN],
        Kind::Refusal => &[BLUE, CYAN, GREY],
        Kind::Failure => &[AMBER, PURPLE, RED],
    };
    let earlier = among.iter().filter(|other| other.kind == outcome.kind && **other < outcome);
    shades[earlier.count() % shades.len()]
}

fn css(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn at_quantile(latencies: &hdrhistogram::Histogram<u64>, quantile: f64) -> f64 {
    latencies.value_at_quantile(quantile).max(1) as f64
}

fn span(us: f64) -> String {
    text::span(us.round() as u64)
}

fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
