//! What a `locks` run saves: the plan, and one row for each try at a lock.

use serde::{Deserialize, Serialize};

use crate::run::Micros;

pub(super) const PLAN: &str = "plan";
pub(super) const HOLDS: &str = "holds";

/// The lock that a mishap is played on. The load takes those numbered from 1.
pub(super) const MISHAP_LOCK: u32 = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Plan {
    pub title: String,
    pub tasks: u32,
    /// Tries a second, if they were paced.
    pub rate: Option<u32>,
    /// On a private etcd, the entries that the run added to its log.
    pub log_writes: Option<u64>,
    pub has_tokens: bool,
    /// Whether the fenced counter is the one to judge. It is no use to a lock without tokens.
    pub is_fenced: bool,
    /// Whether the store is replicated, and of a kind whose failover can give one lock to two holders.
    pub failover_can_overlap: bool,
}

/// One try at a lock, and what its holder then did to that lock's two counters: read them when
/// it was granted, and write back one more.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Hold {
    pub node: usize,
    /// Which task of the load; none for a step of a mishap, or a closing try.
    pub task: Option<u32>,
    pub lock: u32,
    /// When the try was planned, which at a fixed rate can be before it was made.
    pub asked_us: Micros,
    pub answered_us: Micros,
    pub answer: Answer,
    pub token: Option<u64>,
    /// Until when the guard vouched for the lock: its release, or the last deadline it gave.
    pub valid_until_us: Micros,
    /// When the holder gave up its work because the guard said that the lock was lost.
    pub gave_up_us: Option<Micros>,
    pub released_us: Option<Micros>,
    pub unfenced_read: u64,
    /// `None` if the fenced counter refused the read.
    pub fenced_read: Option<u64>,
    pub wrote_us: Option<Micros>,
    pub fenced_accepted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Answer {
    Granted,
    /// Someone else held it for as long as we would wait.
    Busy,
    /// The store could not be reached.
    Unavailable,
    /// The node never answered.
    #[default]
    Unknown,
}

impl Hold {
    /// Whether it was made after the load, to see that the lock had come free. It is not work.
    pub fn is_closing(&self) -> bool {
        self.task.is_none() && self.lock != MISHAP_LOCK
    }

    /// A grant can reach a frozen node after its lease has run out.
    pub fn was_ever_valid(&self) -> bool {
        self.valid_until_us > self.answered_us
    }
}
