//! What can be made to go wrong, and the record of each time it was.

mod schedule;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::schedule::{Schedule, seeded, seeded_with};
use crate::run::{Micros, Workload};
use crate::stack::node_name;
use crate::{Error, Result, text};

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// A node gets SIGKILL, and is started again later.
    Kill,
    /// A node is frozen for longer than the TTL, as by a long collection or a suspended machine.
    Pause,
    /// A node is cut off from its stores.
    Partition,
    /// A node's traffic with its stores is slowed.
    Delay,
    /// A node's requests reach its stores, and the replies never come back.
    LostReply,
    /// A store gets SIGKILL, and is started again on its data.
    StoreRestart,
    /// The leader of a replicated store gets SIGKILL, and another takes over.
    Failover,
    /// A node's wall clock is wrong.
    ClockSkew,
}

/// One entry of `--faults`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Every fault that applies to the workload.
    All,
    /// This one.
    One(Fault),
}

/// A fault that was injected. Its interval covers all the time that it was in force.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// What was done.
    pub fault: Fault,
    /// To which node, counted from 0; none if to a store.
    pub node: Option<usize>,
    /// Just before it was applied.
    pub began_us: Micros,
    /// Just after it was undone.
    pub healed_us: Micros,
    /// For clock skew, how far ahead the node's clock was.
    pub offset_us: i64,
    /// Whether it was seen to bite.
    pub took_effect: bool,
    /// What was seen.
    pub evidence: String,
}

impl Fault {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Kill,
        Self::Pause,
        Self::Partition,
        Self::Delay,
        Self::LostReply,
        Self::StoreRestart,
        Self::Failover,
        Self::ClockSkew,
    ];

    /// Its name in `--faults`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::Pause => "pause",
            Self::Partition => "partition",
            Self::Delay => "delay",
            Self::LostReply => "lost-reply",
            Self::StoreRestart => "store-restart",
            Self::Failover => "failover",
            Self::ClockSkew => "clock-skew",
        }
    }

    /// Whether it acts on the link between a node and its stores.
    pub(crate) fn is_on_link(self) -> bool {
        matches!(self, Self::Partition | Self::Delay | Self::LostReply)
    }

    /// Whether it acts on a store.
    pub(crate) fn is_on_store(self) -> bool {
        matches!(self, Self::StoreRestart | Self::Failover)
    }
}

impl Record {
    /// The heads of its cells.
    pub(crate) const COLUMNS: [&str; 5] = ["at", "fault", "on", "for", "evidence"];

    /// The record as a row of a table.
    pub(crate) fn cells(&self) -> Vec<String> {
        let (at, lasted) = (text::instant(self.began_us), text::span(self.length_us()));
        vec![at, self.fault.to_string(), self.victim(), lasted, self.evidence.clone()]
    }

    /// Who suffered it.
    pub(crate) fn victim(&self) -> String {
        self.node.map_or_else(|| "store".to_owned(), node_name)
    }

    /// How long it was in force.
    pub(crate) fn length_us(&self) -> Micros {
        self.healed_us.saturating_sub(self.began_us)
    }

    /// What it did to its victim, as the rest of a sentence.
    pub(crate) fn effect(&self) -> &'static str {
        match self.fault {
            Fault::Kill | Fault::StoreRestart => "is killed, and is down",
            Fault::Pause => "is frozen",
            Fault::Partition => "is cut off",
            Fault::Delay => "has a slow link",
            Fault::LostReply => "gets no replies",
            Fault::Failover => "loses its leader, which is down",
            Fault::ClockSkew if self.offset_us < 0 => "has a late clock",
            Fault::ClockSkew => "has an early clock",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.pad("all"),
            Self::One(fault) => fault.fmt(f),
        }
    }
}

impl From<Fault> for Choice {
    fn from(fault: Fault) -> Self {
        Self::One(fault)
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut choices = Fault::ALL.map(Self::One).into_iter().chain([Self::All]);
        choices
            .find(|choice| choice.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("the faults are {}, or all", list(&Fault::ALL)))
    }
}

/// The distinct faults that `--faults` stands for.
pub(crate) fn resolve(
    choices: &[Choice],
    applicable: &[Fault],
    workload: Workload,
) -> Result<Vec<Fault>> {
    let mut faults = Vec::new();
    for &choice in choices {
        match choice {
            Choice::All => faults.extend(applicable),
            Choice::One(fault) if applicable.contains(&fault) => faults.push(fault),
            Choice::One(fault) => {
                let (workload, others) = (workload.name(), list(applicable));
                let message =
                    format!("{fault} does not apply to this {workload} run: try {others}");
                return Err(Error::Usage(message));
            }
        }
    }
    faults.sort();
    faults.dedup();
    Ok(faults)
}

fn list(faults: &[Fault]) -> String {
    faults.iter().map(|fault| fault.name()).collect::<Vec<_>>().join(", ")
}
