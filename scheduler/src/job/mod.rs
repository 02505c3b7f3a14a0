//! A job: what to run, when, and what to do when things go wrong.

mod action;
mod cron;
mod definition;
mod fields;
mod preview;
mod schedule;

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::action::{Action, Command, HttpRequest};
pub use self::cron::Cron;
pub(crate) use self::cron::time_zone;
pub(crate) use self::definition::{Definition, Trigger};
pub(crate) use self::fields::{CommandLine, Fields, parse_time};
pub(crate) use self::preview::Preview;
pub use self::schedule::Schedule;
use crate::{Error, Result};

/// As JSON, in bytes.
pub(crate) const LARGEST_JOB: usize = 64 * 1024;
const LONGEST_NAME: usize = 200;
const LONGEST_DURATION: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
const MOST_RETRIES: u32 = 100;
const MOST_HISTORY: u32 = 100_000;
const DEFAULT_BACKOFF: Duration = Duration::from_secs(1);
const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const DEFAULT_HISTORY: u32 = 100;

/// A job. Start from [`Job::new`], and change the fields that you need.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Fields", into = "Fields")]
pub struct Job {
    pub name: String,
    pub schedule: Schedule,
    pub action: Action,
    /// The longest that one attempt may take. Without it, only an HTTP request is limited, to ten
    /// minutes.
    pub timeout: Option<Duration>,
    /// Further attempts after one that fails or times out.
    pub retries: u32,
    /// The wait before the first retry. It doubles each time, until it is 64 times as long.
    pub backoff: Duration,
    pub overlap: Overlap,
    pub missed: Missed,
    /// How late an occurrence may start under [`Missed::Skip`].
    pub grace: Duration,
    pub on_lost: OnLost,
    /// How many finished runs are kept.
    pub history: u32,
}

/// What becomes of an occurrence while an earlier one is running, or waiting to be retried.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    /// Record it as skipped
    #[default]
    Skip,
    /// Run it in its turn
    Queue,
    /// Run it at once
    Allow,
}

/// What becomes of occurrences that no node could start in time.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Missed {
    /// Run the latest, and skip the rest
    #[default]
    Latest,
    /// Skip them, but for the latest if it is within the grace period
    Skip,
    /// Run the last 100, in order
    All,
}

/// What becomes of a run whose node died.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum OnLost {
    /// Record it as lost
    #[default]
    Record,
    /// Record it, and make another attempt, so that the work may be done twice
    Retry,
}

impl Job {
    /// A job with the default policies: one attempt, no overlap, and no backlog.
    pub fn new(name: impl Into<String>, schedule: Schedule, action: Action) -> Self {
        Self {
            name: name.into(),
            schedule,
            action,
            timeout: None,
            retries: 0,
            backoff: DEFAULT_BACKOFF,
            overlap: Overlap::default(),
            missed: Missed::default(),
            grace: DEFAULT_GRACE,
            on_lost: OnLost::default(),
            history: DEFAULT_HISTORY,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        validate_name(&self.name)?;
        self.validate_settings()
            .map_err(|error| Error::Invalid(format!("job {:?}: {error}", self.name)))
    }

    fn validate_settings(&self) -> Result<()> {
        let period = match self.schedule {
            Schedule::Every { period, .. } => Some(period),
            Schedule::Cron(_) | Schedule::At(_) => None,
        };
        let durations = [
            ("every", period),
            ("timeout", self.timeout),
            ("backoff", Some(self.backoff)),
            ("grace", Some(self.grace)),
        ];
        let allowed = Duration::from_millis(1)..=LONGEST_DURATION;
        for (name, duration) in durations {
            if duration.is_some_and(|d| !allowed.contains(&d) || d.subsec_nanos() % 1_000_000 > 0) {
                let rule = "must be whole milliseconds, from 1ms to ten years";
                return Err(Error::Invalid(format!("{name} {rule}")));
            }
        }
        if self.retries > MOST_RETRIES {
            return Err(Error::Invalid(format!("retries must be at most {MOST_RETRIES}")));
        }
        if !(1..=MOST_HISTORY).contains(&self.history) {
            return Err(Error::Invalid(format!("history must be from 1 to {MOST_HISTORY}")));
        }
        self.action.validate()
    }
}

/// Checks the name of a job, a function or a node.
pub(crate) fn validate_name(name: &str) -> Result<()> {
    if name.is_empty() || name.len() > LONGEST_NAME {
        return Err(Error::Invalid(format!("a name must be 1 to {LONGEST_NAME} bytes long")));
    }
    if name.contains(char::is_control) || name.trim() != name {
        let fault = "has a control character, or a space at one end";
        return Err(Error::Invalid(format!("the name {name:?} {fault}")));
    }
    Ok(())
}
