//! From a saved history to a verdict.
//!
//! Judging reads the run folder and nothing else, so `loadtest check` gives the same answer on
//! another day and another machine. To each workload's own checks this adds those that keep an
//! empty run from passing.

use crate::faults::Record;
use crate::measures::{self, Kind, Measures};
use crate::run::{FORMAT, History, Manifest, Micros, Run, Workload};
use crate::summary::{Summary, Tally};
use crate::timeline::Timeline;
use crate::verdict::{Check, Counterexample, Verdict};
use crate::{Error, Result, report, text};

/// A fault met live work if some was done while it lasted, or this shortly before.
const LIVE_WITHIN_US: Micros = 1_500_000;

/// What a workload finds in its history.
pub struct Findings {
    /// The set-up in a line.
    pub title: String,
    /// What the latencies are of.
    pub latency_name: &'static str,
    /// The workload's own checks.
    pub checks: Vec<Check>,
    /// Every operation's outcome and latency.
    pub measures: Measures,
    /// Stretches of the run worth showing apart.
    pub phases: Vec<Tally>,
    /// At a fixed rate, the time from each real send to its answer.
    pub service_time: Option<Tally>,
    /// Further figures, as name and value.
    pub facts: Vec<(String, String)>,
    /// What a reader must know before trusting the figures.
    pub warnings: Vec<String>,
    /// Quantities to chart over time, such as stock.
    pub levels: Vec<Level>,
    /// What each node did when.
    pub timeline: Timeline,
}

/// A quantity over time.
pub struct Level {
    /// The chart's title.
    pub name: String,
    /// Its value from each instant on.
    pub points: Vec<(Micros, f64)>,
}

impl Findings {
    /// Findings with measures and nothing else yet.
    pub fn new(title: impl Into<String>, latency_name: &'static str, measures: Measures) -> Self {
        Self {
            title: title.into(),
            latency_name,
            checks: Vec::new(),
            timeline: Timeline::new(measures.load.clone()),
            measures,
            phases: Vec::new(),
            service_time: None,
            facts: Vec::new(),
            warnings: Vec::new(),
            levels: Vec::new(),
        }
    }
}

/// Finishes a run's folder, then judges it.
pub async fn conclude(run: Run) -> Result<Summary> {
    run.save()?;
    run.stage("checking the history");
    let summary = check_in_background(run.history().clone()).await;
    run.clear_progress();
    summary
}

/// [`check`] on a thread of its own, so that Ctrl-C need not wait for it.
pub async fn check_in_background(history: History) -> Result<Summary> {
    tokio::task::spawn_blocking(move || check(&history)).await.map_err(Error::setup)?
}

/// Judges a saved run, and writes its summary, latency log and report.
pub fn check(history: &History) -> Result<Summary> {
    let manifest = history.manifest()?;
    let faults = history.faults()?;
    let findings = match manifest.workload {
        Workload::Sale => crate::sale::examine(history)?,
        Workload::Jobs => crate::jobs::examine(history)?,
        Workload::Locks => crate::locks::examine(history)?,
    };
    let summary = summarize(history, &manifest, faults, &findings);
    report::write(&summary, &findings, &manifest)?;
    Ok(summary)
}

fn summarize(
    history: &History,
    manifest: &Manifest,
    faults: Vec<Record>,
    findings: &Findings,
) -> Summary {
    let measures = &findings.measures;
    let total = Tally::new("all", &measures.overall(), measures.seconds());
    let outcomes = measures.series.iter().map(|series| {
        Tally::new(series.outcome.name, &measures::merge(&series.intervals), measures.seconds())
    });

    let mut checks = findings.checks.clone();
    add_faults(&mut checks, &faults);
    let work = measures.count(&[Kind::Work], 0..Micros::MAX);
    checks.push(did_work(work, "not one operation succeeded"));
    checks.extend(nodes_survived(&manifest.crashes));
    checks.extend(faults_met_work(&faults, measures));
    checks.extend(work_resumed(&faults, measures, manifest.ttl_us));
    checks.extend(manifest.max_p99_us.map(|limit| fast_enough(&total, limit)));
    checks.extend(manifest.min_rate.map(|limit| busy_enough(measures, limit)));

    Summary {
        format: FORMAT,
        verdict: Verdict::of(&checks),
        workload: manifest.workload,
        title: findings.title.clone(),
        command: manifest.command.clone(),
        seed: manifest.seed,
        folder: history.path().to_owned(),
        latency_name: findings.latency_name.to_owned(),
        total,
        outcomes: outcomes.collect(),
        phases: findings.phases.clone(),
        service_time: findings.service_time.clone(),
        facts: findings.facts.clone(),
        warnings: findings.warnings.clone(),
        faults,
        checks,
    }
}

/// Puts each counterexample among its faults.
pub(crate) fn add_faults(checks: &mut [Check], faults: &[Record]) {
    for example in checks.iter_mut().flat_map(|check| &mut check.counterexamples) {
        *example = with_faults(example.clone(), faults);
    }
}

/// Adds the faults that were in force during a counterexample, as they are usually its cause.
pub(crate) fn with_faults(example: Counterexample, faults: &[Record]) -> Counterexample {
    let (Some(first), Some(last)) = (example.steps.first(), example.steps.last()) else {
        return example;
    };
    let (from, to) = (first.at_us, last.at_us);
    let meanwhile = faults.iter().filter(|fault| fault.began_us <= to && fault.healed_us >= from);
    meanwhile.take(2).fold(example, |example, fault| {
        let what = format!("{} for {}", fault.effect(), text::span(fault.length_us()));
        example.step(fault.began_us, fault.victim(), what)
    })
}

pub(crate) fn did_work(work: u64, if_none: &str) -> Check {
    let name = "real work was done";
    match work {
        0 => Check::unmade(name, if_none),
        work => Check::new(name).examined(work),
    }
}

pub(crate) fn nodes_survived(crashes: &[String]) -> Option<Check> {
    let mut check = Check::new("no node dies by itself").examined(crashes.len());
    crashes.iter().for_each(|obituary| check.violated(|| Counterexample::new(obituary)));
    (!crashes.is_empty()).then_some(check)
}

fn faults_met_work(faults: &[Record], measures: &Measures) -> Option<Check> {
    let name = "faults met live work";
    let met = |record: &Record| {
        let around = record.began_us.saturating_sub(LIVE_WITHIN_US)..record.healed_us;
        record.took_effect && measures.count(&[Kind::Work], around) > 0
    };
    let ever_met = |kind| faults.iter().any(|record| record.fault == kind && met(record));
    match faults.iter().find(|record| !ever_met(record.fault)) {
        Some(idle) if idle.took_effect => {
            Some(Check::unmade(name, format!("no work was going on at any {}", idle.fault)))
        }
        Some(dud) => Some(Check::unmade(name, format!("{}: {}", dud.fault, dud.evidence))),
        None => (!faults.is_empty()).then(|| Check::new(name).examined(faults.len())),
    }
}

fn work_resumed(faults: &[Record], measures: &Measures, ttl_us: Micros) -> Option<Check> {
    let name = "work resumed after healing";
    let last = faults.iter().max_by_key(|record| record.healed_us)?;
    let healed_for = measures.load.end.saturating_sub(last.healed_us);
    let answers = measures.count(&[Kind::Work, Kind::Refusal], last.healed_us..Micros::MAX);
    let mut check = Check::new(name).examined(answers);
    if answers == 0 && healed_for < ttl_us {
        check = Check::unmade(name, "the run ended within one TTL of the last fault");
    } else if answers == 0 {
        check.violated(|| {
            Counterexample::new(format!("nothing worked for the last {}", text::span(healed_for)))
                .step(last.healed_us, last.victim(), format!("was healed of {}", last.fault))
        });
    }
    Some(check)
}

fn fast_enough(total: &Tally, limit_us: Micros) -> Check {
    let name = format!("p99 at most {}", text::span(limit_us));
    let mut check = Check::new(name).examined(total.count);
    let p99_us = total.latency.p99_us;
    if p99_us > limit_us {
        check.violated(|| Counterexample::new(format!("p99 was {}", text::span(p99_us))));
    }
    check
}

fn busy_enough(measures: &Measures, limit: f64) -> Check {
    let answers = measures.count(&[Kind::Work, Kind::Refusal], 0..Micros::MAX);
    let rate = answers as f64 / measures.seconds();
    let name = format!("at least {} answers a second", text::number(limit));
    let mut check = Check::new(name).examined(answers);
    if rate < limit {
        check.violated(|| Counterexample::new(format!("the rate was {}", text::number(rate))));
    }
    check
}
