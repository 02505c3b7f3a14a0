//! One run of a workload: its clock, its folder, its plan of faults and its end.

mod clock;
mod history;
mod options;
mod progress;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::clock::{Clock, Micros, micros};
pub(crate) use self::history::LONGEST_US;
pub use self::history::{FORMAT, History, Manifest, Table, keep};
pub use self::options::Options;
pub(crate) use self::options::{LONGEST_RUN, require, require_fits};
use self::progress::Progress;
use crate::Result;
use crate::faults::{self, Fault, Schedule};
use crate::measures::Outcome;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

/// What is put under load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// The flash sale.
    #[default]
    Sale,
    /// The job scheduler.
    Jobs,
    /// The lock itself.
    Locks,
}

impl Workload {
    /// The subcommand that runs it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sale => "sale",
            Self::Jobs => "jobs",
            Self::Locks => "locks",
        }
    }
}

/// A run in progress. Clones are handles to the same run.
#[derive(Clone)]
pub struct Run(Arc<Shared>);

struct Shared {
    options: Options,
    clock: Clock,
    history: History,
    faults: Vec<Fault>,
    schedule: Schedule,
    manifest: Mutex<Manifest>,
    injected: Mutex<Vec<faults::Record>>,
    end: CancellationToken,
    progress: Progress,
}

impl Run {
    /// Checks the options and makes the run folder.
    ///
    /// `applicable` are the faults that mean something to this workload. `flags` are the
    /// workload's own, for the command that repeats the run.
    pub fn begin(
        workload: Workload,
        options: &Options,
        applicable: &[Fault],
        flags: String,
    ) -> Result<Self> {
        options.validate()?;
        let faults = faults::resolve(&options.faults, applicable, workload)?;
        let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let at_least = if faults.is_empty() { DEFAULT_DURATION } else { Duration::ZERO };
        let duration = options.duration.unwrap_or(at_least);
        let schedule = Schedule::draw(seed, &faults, options.nodes, options.ttl, duration);
        require(schedule.length <= LONGEST_RUN, "these faults would take over 24h: lower --ttl")?;

        let clock = Clock::start();
        let mut words = vec![format!("loadtest {} {flags}", workload.name()).trim().to_owned()];
        words.extend(options.flags().into_iter().chain([format!("--seed {seed}")]));
        let manifest = Manifest {
            format: FORMAT,
            workload,
            command: words.join(" "),
            seed,
            nodes: options.nodes,
            ttl_us: micros(options.ttl),
            origin_unix_us: clock.origin_unix_us(),
            max_p99_us: options.max_p99.map(micros),
            min_rate: options.min_rate,
            ..Manifest::default()
        };
        Ok(Self(Arc::new(Shared {
            options: options.clone(),
            clock,
            history: History::create(folder(options.out.as_deref(), workload.name()))?,
            faults: [faults, options.scripted.clone()].concat(),
            schedule,
            manifest: Mutex::new(manifest),
            injected: Mutex::default(),
            end: CancellationToken::new(),
            progress: Progress::start(workload.name()),
        })))
    }

    /// The options that the run was begun with.
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// The clock that every time in the history is read from.
    pub fn clock(&self) -> Clock {
        self.0.clock
    }

    /// The run folder.
    pub fn history(&self) -> &History {
        &self.0.history
    }

    /// The seed, given or drawn.
    pub fn seed(&self) -> u64 {
        self.0.manifest.lock().seed
    }

    /// The kinds of fault that were asked for.
    pub fn faults(&self) -> &[Fault] {
        &self.0.faults
    }

    /// The faults to inject, in order.
    pub fn schedule(&self) -> &Schedule {
        &self.0.schedule
    }

    /// How long the load is planned to last. Slow recoveries can make it longer.
    pub fn duration(&self) -> Duration {
        self.0.schedule.length
    }

    /// Ends the load now.
    pub fn end(&self) {
        self.0.end.cancel();
    }

    /// Resolves when the load should stop.
    pub async fn ended(&self) {
        self.0.end.cancelled().await;
    }

    /// Counts one outcome for the progress line, and for faults that wait for live work.
    pub fn count(&self, outcome: Outcome) {
        self.0.progress.count(outcome);
    }

    /// How many outcomes so far were real work or true refusals.
    pub fn answers(&self) -> u64 {
        self.0.progress.answers()
    }

    /// Says on the progress line what is happening.
    pub fn stage(&self, what: impl Into<String>) {
        self.0.progress.stage(what.into());
    }

    pub(crate) fn end_token(&self) -> &CancellationToken {
        &self.0.end
    }

    pub(crate) fn mark_load(&self, began_us: Micros, ended_us: Micros) {
        let mut manifest = self.0.manifest.lock();
        (manifest.began_us, manifest.ended_us) = (began_us, ended_us);
    }

    pub(crate) fn record_fault(&self, record: faults::Record) {
        self.0.injected.lock().push(record);
    }

    pub(crate) fn healed_faults(&self) -> Vec<faults::Record> {
        self.0.injected.lock().clone()
    }

    pub(crate) fn record_crash(&self, obituary: String) {
        self.0.manifest.lock().crashes.push(obituary);
    }

    /// Writes what makes the folder a finished run.
    pub(crate) fn save(&self) -> Result<()> {
        let (faults, mut manifest) = (self.0.injected.lock(), self.0.manifest.lock().clone());
        if self.0.schedule.steps.is_empty() && !faults.is_empty() {
            manifest.command += "  # the load alone: a script placed this run's faults";
        }
        self.0.history.save("faults", &faults)?;
        self.0.history.save_json("manifest", &manifest)
    }

    pub(crate) fn clear_progress(&self) {
        self.0.progress.clear();
    }
}

/// The folder that was asked for, or else a new name under `runs/`.
pub(crate) fn folder(asked: Option<&Path>, name: &str) -> PathBuf {
    let fresh = || {
        let now = jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S").to_string();
        Path::new("runs").join(format!("{name}-{now}-{:04x}", fastrand::u16(..)))
    };
    asked.map_or_else(fresh, Path::to_owned)
}
