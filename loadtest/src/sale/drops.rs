//! A stream of tiny items, each chased until it sells out.
//!
//! Only an item's last units can be oversold. With one large item a fault would have to land on one
//! instant of the run; with a sell-out always under way, every fault meets one.

use std::time::Duration;

use crate::run::{Micros, micros};

/// The units of each drop.
pub const STOCK: u64 = 5;
/// The least time between two drops, which bounds how many must be created beforehand.
const APART: Duration = Duration::from_millis(100);
const MOST: u32 = 100_000;

/// Which drop is on sale.
pub struct Drops {
    current: u32,
    last: u32,
    opened_us: Micros,
}

/// Enough for a run of this length, even if slow recoveries make it half as long again.
pub fn enough_for(duration: Duration) -> u32 {
    ((duration.div_duration_f64(APART) * 1.5) as u32).clamp(1, MOST)
}

impl Drops {
    /// The `count` items that are numbered on from `items`.
    pub fn after(items: u32, count: u32) -> Option<Self> {
        (count > 0).then_some(Self { current: items + 1, last: items + count, opened_us: 0 })
    }

    pub fn current(&self) -> u32 {
        self.current
    }

    /// Takes the news that an item is sold out.
    pub fn sold_out(&mut self, item: u32, at_us: Micros) {
        if item == self.current && item < self.last && at_us >= self.opened_us + micros(APART) {
            (self.current, self.opened_us) = (item + 1, at_us);
        }
    }
}
