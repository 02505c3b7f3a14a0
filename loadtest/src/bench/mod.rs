//! Benchmarks: contenders side by side, in one run on one machine.
//!
//! Contenders take turns, so that a machine that warms up or gets busy favours none, and each
//! figure is the median of its rounds. A missed target is reported; it is not an error.

mod case;
mod generator;
pub(crate) mod jobs;
pub(crate) mod locks;
mod results;
mod sale;

use std::path::PathBuf;
use std::time::Duration;

use baton_common::cli::parse_duration;
use clap::ValueEnum;
use indicatif::ProgressBar;

pub use self::case::{Case, Sample, Target};
pub use self::results::{Compared, Results};
use crate::run::{self, FORMAT, require, require_fits};
use crate::{Error, Result, report, text};

/// A family of cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// This load generator beside wrk
    Generator,
    /// The lock crate beside its peers on each back end
    Locks,
    /// The scheduler beside the textbook design
    Jobs,
    /// The flash sale's strategies
    Sale,
}

impl Suite {
    async fn run(self, bench: &mut Bench) -> Result<()> {
        match self {
            Self::Generator => generator::suite(bench).await,
            Self::Locks => locks::suite(bench).await,
            Self::Jobs => jobs::suite(bench).await,
            Self::Sale => sale::suite(bench).await,
        }
    }
}

/// What to measure, and for how long.
#[derive(clap::Args, Clone, Debug)]
pub struct Config {
    /// The suite to run [default: all]
    #[arg(ignore_case = true)]
    pub suite: Option<Suite>,
    /// Run only these cases
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub case: Vec<String>,
    /// Run only these contenders
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pub contender: Vec<String>,
    /// How many runs of each contender to take the median of
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub rounds: u8,
    /// How long one run lasts
    #[arg(long, default_value = "2s", value_parser = parse_duration, value_name = "DUR")]
    pub duration: Duration,
    /// Name the cases, and run none
    #[arg(long)]
    pub list: bool,
    /// Where to write summary.json and report.html [default: a new folder under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

/// A benchmark in progress, as a suite sees it.
pub struct Bench {
    config: Config,
    suite: String,
    show: fn(&str),
    offered: Vec<String>,
    cases: Vec<Compared>,
}

/// Runs the chosen cases, and gives each one's table to `show` as soon as it is done.
pub async fn run(config: &Config, show: fn(&str)) -> Result<Results> {
    require(config.duration >= Duration::from_millis(10), "--duration must be at least 10ms")?;
    require_fits("--duration", config.duration)?;
    let (suite, offered, cases) = Default::default();
    let mut bench = Bench { config: config.clone(), suite, show, offered, cases };
    let chosen = |suite: &&Suite| config.suite.is_none_or(|only| only == **suite);
    for suite in Suite::value_variants().iter().filter(chosen) {
        bench.suite = text::flag_value(suite);
        suite.run(&mut bench).await?;
    }
    let unknown = |name: &&String| !bench.offered.contains(name);
    if let Some(name) = config.case.iter().chain(&config.contender).find(unknown) {
        return Err(Error::Usage(format!("nothing chosen is called {name}; --list has the names")));
    }

    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let build = if cfg!(debug_assertions) { "a debug build" } else { "a release build" };
    let results = Results {
        format: FORMAT,
        command: config.command(),
        machine: format!("{}, {}, {build}", text::plural(cores, "core"), std::env::consts::OS),
        folder: run::folder(config.out.as_deref(), "bench"),
        cases: bench.cases,
    };
    if !config.list {
        report::write_pair(&results.folder, &results, &results::Page { results: &results })?;
    }
    Ok(results)
}

impl Bench {
    /// How long one run of one contender should last.
    pub fn duration(&self) -> Duration {
        self.config.duration
    }

    /// Whether the case of this name is to be run.
    pub fn wants(&self, case: &str) -> bool {
        !self.config.list && chosen(&self.config.case, case)
    }

    /// Measures each contender in turn, round after round, unless the case was not chosen.
    pub async fn compare(
        &mut self,
        case: Case,
        contenders: &[&str],
        mut measure: impl AsyncFnMut(&str) -> Result<Sample>,
    ) -> Result<()> {
        let Case { name, title, targets, once, on_request } = case;
        self.offered.extend(contenders.iter().map(ToString::to_string).chain([name.clone()]));
        if self.config.list {
            let (names, long) = (contenders.join(", "), if on_request { "; if named" } else { "" });
            (self.show)(&format!("{:<10} {name:<20} {title} ({names}{long})", self.suite));
        }
        let entered = contenders.iter().filter(|name| chosen(&self.config.contender, name));
        let mut runs: Vec<_> = entered.map(|name| (name.to_string(), Vec::new())).collect();
        if !self.wants(&name) || runs.is_empty() || (on_request && self.config.case.is_empty()) {
            return Ok(());
        }

        let progress = ProgressBar::new_spinner();
        for round in 1..=if once { 1 } else { self.config.rounds } {
            for (contender, samples) in &mut runs {
                progress.set_message(format!("{title}: {contender}, round {round}"));
                samples.push(measure(contender).await?);
            }
        }
        progress.finish_and_clear();

        let suite = self.suite.clone();
        let mut compared = Compared { suite, name, title, runs, targets: Vec::new() };
        let ran =
            |target: &&Target| target.needs().all(|name| chosen(&self.config.contender, name));
        let judge = |target: &Target| target.judge(|who, metric| compared.median(who, metric));
        compared.targets = targets.iter().filter(ran).map(judge).collect();
        (self.show)(&compared.text());
        self.cases.push(compared);
        Ok(())
    }
}

impl Config {
    fn command(&self) -> String {
        let list = |flag, names: &[String]| {
            (!names.is_empty()).then(|| format!("--{flag} {}", names.join(",")))
        };
        let words = [
            Some("loadtest bench".to_owned()),
            self.suite.as_ref().map(text::flag_value),
            list("case", &self.case),
            list("contender", &self.contender),
            Some(format!(
                "--rounds {} --duration {}",
                self.rounds,
                text::flag_duration(self.duration)
            )),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

/// An empty list chooses everything.
fn chosen(list: &[String], name: &str) -> bool {
    list.is_empty() || list.iter().any(|entry| entry == name)
}
