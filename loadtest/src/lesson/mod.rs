//! The lessons: a broken design, one change, and what the change cost.
//!
//! A lesson is only a list of ordinary `loadtest` commands, each with what it must show. So a
//! student can run any step again, and a lesson cannot claim what the checkers did not find.

mod class;
mod holding;
mod scaling;
mod selling;

use std::path::{Path, PathBuf};

use serde::Serialize;

use self::class::Class;
use crate::run::{Options, folder};
use crate::summary::Summary;
use crate::verdict::{Status, Verdict};
use crate::{Error, Result, cli, jobs, locks, sale};

/// Every lesson, in the order it is taught. They are numbered from 1.
pub static LESSONS: [Lesson; 11] = [
    selling::NO_LOCK,
    selling::GLOBAL_LOCK,
    holding::OWNER_CHECK,
    holding::RENEWAL,
    holding::FENCING,
    scaling::WAITING,
    holding::FAILOVER,
    holding::LATE_NODE,
    holding::LOST_SESSION,
    scaling::SHARED_LEASE,
    selling::LADDER,
];

/// Which lesson to play, and how.
#[derive(clap::Args, Clone, Debug)]
pub struct Config {
    /// The lesson to play [default: list them]
    #[arg(value_name = "N", value_parser = clap::value_parser!(u8).range(1..=LESSONS.len() as i64))]
    pub number: Option<u8>,
    /// Wait for Enter between steps
    #[arg(long)]
    pub step: bool,
    /// Where the run folders go [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

/// One pitfall and its fix.
#[derive(Serialize)]
pub struct Lesson {
    /// What it is about.
    pub title: &'static str,
    /// Its page under `docs/lessons/`.
    pub page: &'static str,
    /// What the class is asked to predict.
    pub question: &'static str,
    /// The broken design first.
    pub steps: &'static [Step],
    /// Figures of the workload's own to set side by side.
    #[serde(skip)]
    facts: &'static [&'static str],
    /// The answer to the question, and the price of the fix.
    #[serde(skip)]
    moral: &'static str,
}

/// One run of a workload.
#[derive(Serialize)]
pub struct Step {
    /// The design, in a word or two.
    pub name: &'static str,
    /// What is about to happen.
    #[serde(skip)]
    says: &'static str,
    /// What follows `loadtest`.
    pub command: &'static str,
    /// What the run must show.
    pub shows: &'static str,
    /// Whether it did, given the runs before it.
    #[serde(skip)]
    showed: fn(&Summary, &[Summary]) -> bool,
}

/// A lesson that was played.
#[derive(Serialize)]
pub struct Played {
    /// What it was about.
    pub title: &'static str,
    /// A pass if both the failure and the fix showed.
    pub verdict: Verdict,
    /// What should have shown and did not.
    pub missed: Vec<&'static str>,
    /// The run of each step.
    pub runs: Vec<Summary>,
}

/// The lessons' numbers and titles, as text.
pub fn list() -> String {
    class::contents(&LESSONS)
}

/// Plays lesson `number`, telling it through `show`. It prompts only on a terminal.
pub async fn play(number: u8, config: &Config, show: fn(&str)) -> Result<Played> {
    let lesson = usize::from(number).checked_sub(1).and_then(|index| LESSONS.get(index));
    let lesson = lesson.ok_or_else(|| Error::Usage(format!("there is no lesson {number}")))?;
    let home = folder(config.out.as_deref(), &format!("lesson-{number}"));
    let class = Class::new(show, config.step);
    let prediction = class.open(number, lesson).await?;

    let (mut runs, mut missed) = (Vec::new(), Vec::new());
    for (index, step) in lesson.steps.iter().enumerate() {
        class.introduce(index + 1, step).await?;
        let run = run(step.command, &home.join(format!("step-{}", index + 1))).await?;
        let showed = (step.showed)(&run, &runs);
        class.review(step, &run, showed)?;
        missed.extend((!showed).then_some(step.shows));
        runs.push(run);
    }
    let verdict = if missed.is_empty() { Verdict::Pass } else { Verdict::Fail };
    let played = Played { title: lesson.title, verdict, missed, runs };
    class.close(lesson, &played, prediction.as_deref(), &home).await?;
    Ok(played)
}

async fn run(command: &str, out: &Path) -> Result<Summary> {
    let (workload, flags) = command.split_once(' ').unwrap_or((command, ""));
    let saved = |options| Options { out: Some(out.to_owned()), ..options };
    match workload {
        "sale" => {
            let config: sale::Config = cli::with_flags(flags);
            sale::run(&sale::Config { options: saved(config.options), ..config }).await
        }
        "jobs" => {
            let config: jobs::Config = cli::with_flags(flags);
            jobs::run(&jobs::Config { options: saved(config.options), ..config }).await
        }
        _ => {
            let config: locks::Config = cli::with_flags(flags);
            locks::run(&locks::Config { options: saved(config.options), ..config }).await
        }
    }
}

fn passes(run: &Summary, _earlier: &[Summary]) -> bool {
    run.verdict == Verdict::Pass
}

fn violates(run: &Summary, check: &str) -> bool {
    run.check(check).is_some_and(|check| check.status == Status::Violated)
}

/// One of the workload's own figures, or zero if it has none of that name.
fn figure(run: &Summary, fact: &str) -> f64 {
    run.fact(fact).and_then(|value| value.replace(',', "").parse().ok()).unwrap_or(0.0)
}

/// The sales, runs or holds of a run: what it was for.
fn work(run: &Summary) -> Option<&crate::summary::Tally> {
    ["sold", "ran", "held"].into_iter().find_map(|name| run.outcome(name))
}

fn work_rate(run: &Summary) -> f64 {
    work(run).map_or(0.0, |work| work.per_second)
}
