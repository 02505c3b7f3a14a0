//! What a checker concludes.
//!
//! A run passes only if every check that applies was made and held. One violation fails it,
//! whatever else could not be checked.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::run::Micros;
use crate::text;

/// How many violations of one check are shown. All are counted.
const EXAMPLES_KEPT: usize = 3;

/// The judgement of a whole run, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Real work was done, and every check held.
    Pass,
    /// Nothing was found wrong, but the run proves too little.
    Inconclusive,
    /// A check was violated.
    Fail,
}

/// What became of one check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It held.
    Held,
    /// It was violated.
    Violated,
    /// It applies, but could not be made.
    Unmade,
    /// It does not apply to this run.
    Skipped,
}

/// One property, and the evidence against it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    /// The property, as a short statement.
    pub name: String,
    /// Whether it held.
    pub status: Status,
    /// How many things were looked at.
    pub examined: u64,
    /// How many broke it.
    pub violations: u64,
    /// Why it was not made.
    pub note: Option<String>,
    /// The first few violations.
    pub counterexamples: Vec<Counterexample>,
}

/// One violation, told in a few lines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counterexample {
    /// What went wrong.
    pub summary: String,
    /// Who did what, in order of time.
    pub steps: Vec<Step>,
}

/// One line of a counterexample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// When.
    pub at_us: Micros,
    /// A node, a buyer or a store.
    pub who: String,
    /// What they did.
    pub what: String,
}

impl Verdict {
    /// The worst of the checks.
    pub(crate) fn of(checks: &[Check]) -> Self {
        let each = checks.iter().map(|check| match check.status {
            Status::Held | Status::Skipped => Self::Pass,
            Status::Unmade => Self::Inconclusive,
            Status::Violated => Self::Fail,
        });
        each.max().unwrap_or(Self::Inconclusive)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        })
    }
}

impl Check {
    /// A check that holds until it is said to be violated.
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            status: Status::Held,
            examined: 0,
            violations: 0,
            note: None,
            counterexamples: Vec::new(),
        }
    }

    /// A check that could not be made, which keeps the run from passing.
    pub(crate) fn unmade(name: impl Into<String>, why: impl Into<String>) -> Self {
        Self { status: Status::Unmade, note: Some(why.into()), ..Self::new(name) }
    }

    /// A check that does not apply to this run.
    pub(crate) fn skipped(name: impl Into<String>, why: impl Into<String>) -> Self {
        Self { status: Status::Skipped, ..Self::unmade(name, why) }
    }

    /// Says how many things were looked at.
    pub(crate) fn examined(self, examined: impl TryInto<u64>) -> Self {
        Self { examined: examined.try_into().unwrap_or_default(), ..self }
    }

    /// How much it looked at and found, or why it was not made.
    pub(crate) fn detail(&self) -> String {
        match (&self.note, self.violations) {
            (Some(why), 0) => why.clone(),
            (_, 0) => format!("{} checked", text::count(self.examined)),
            (_, violations) => text::plural(violations, "violation"),
        }
    }

    /// Counts a violation. `describe` is called only for the first few.
    pub(crate) fn violated(&mut self, describe: impl FnOnce() -> Counterexample) {
        self.violated_times(1, describe);
    }

    /// Counts several violations that one example stands for.
    pub(crate) fn violated_times(&mut self, times: u64, describe: impl FnOnce() -> Counterexample) {
        self.status = Status::Violated;
        self.violations += times;
        if self.counterexamples.len() < EXAMPLES_KEPT {
            self.counterexamples.push(describe());
        }
    }
}

impl Counterexample {
    /// A violation with no steps yet.
    pub(crate) fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), steps: Vec::new() }
    }

    /// Adds a step, in its place in time.
    pub(crate) fn step(
        mut self,
        at_us: Micros,
        who: impl Into<String>,
        what: impl Into<String>,
    ) -> Self {
        let place = self.steps.partition_point(|step| step.at_us <= at_us);
        self.steps.insert(place, Step { at_us, who: who.into(), what: what.into() });
        self
    }
}
