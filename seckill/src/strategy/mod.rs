//! The ladder of ways to sell a unit, one file each.
//!
//! The safe ones keep the same data and check it in the same step as they write it, so any mix of
//! them may sell one item. Those in `textbook/` keep the stock elsewhere, and refuse to share.

mod batched;
mod fenced;
mod global;
mod script;
mod sharded;
mod shop;
mod textbook;

use clap::ValueEnum;

pub use self::shop::{Settings, Shop};

/// How a node sells.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Strategy {
    /// The item's lock, and every waiting buyer in one commit
    Batched,
    /// The item's lock, waited for, and one buyer a hold
    Fenced,
    /// Several locks for each item, chosen by buyer
    Sharded,
    /// One lock for all items
    Global,
    /// One Lua call, and no lock
    Script,
    /// Broken on purpose: tries the lock once, and writes without a check
    Textbook,
    /// Broken on purpose: reads, then writes, with no lock
    Unlocked,
}

impl Strategy {
    /// Whether it can oversell.
    pub fn is_unsafe(self) -> bool {
        matches!(self, Self::Textbook | Self::Unlocked)
    }

    /// The names of the locks that it takes to sell an item.
    pub fn lock_names(self, item: &str) -> Vec<String> {
        match self {
            Self::Batched | Self::Fenced => vec![lock_name(item)],
            Self::Sharded => (0..sharded::SHARDS).map(|n| sharded::lock_name(n, item)).collect(),
            Self::Global => vec![global::LOCK.to_owned()],
            Self::Textbook => vec![textbook::try_once::lock_name(item)],
            Self::Script | Self::Unlocked => Vec::new(),
        }
    }

    fn uses_lock_store(self) -> bool {
        self != Self::Script && !self.is_unsafe()
    }
}

/// The name of the lock that `batched` and `fenced` take for an item.
pub fn lock_name(item: &str) -> String {
    format!("seckill:item:{item}")
}
