//! What a sale run saves: every request, and what the server held afterwards.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::http::Driven;
use crate::measures::Outcome;
use crate::run::Micros;

pub const SETUP: &str = "sale";
pub const TRIES: &str = "requests";
pub const ITEMS: &str = "items";
pub const ORDERS: &str = "orders";
pub const NOTICES: &str = "notifications";

pub const MOST_ITEMS: u32 = 1_000_000;

/// The number given to a buyer or an item whose name this run never used.
pub const STRANGER: u32 = u32::MAX;

/// What the checkers must know besides the tables.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub title: String,
    pub items: u32,
    pub stock: u64,
    /// How many tiny items follow those, and the stock of each.
    pub drops: u32,
    pub drop_stock: u64,
    pub per_buyer_limit: u32,
    pub rate: Option<f64>,
    pub notifies: bool,
    pub purchases: u32,
    pub orders: u64,
    pub driven: Driven,
    /// Why the items and orders could not be read back.
    pub unread: Option<String>,
}

/// One request. The tries of a purchase share its number, which is their idempotency key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Try {
    pub purchase: u32,
    pub buyer: u32,
    pub item: u32,
    pub quantity: u16,
    pub node: u8,
    pub planned_us: Micros,
    pub sent_us: Micros,
    pub done_us: Micros,
    /// 0 if no answer came.
    pub status: u16,
    pub answer: Answer,
    pub order: String,
}

/// What a buyer was told, from the least final to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// Certainly not applied.
    Busy,
    /// A 4xx that is no outcome of a purchase, so certainly not applied.
    Rejected,
    /// Perhaps applied, perhaps later.
    Unknown,
    LimitReached,
    SoldOut,
    Sold,
}

/// An item as the server reported it at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub total: i64,
    pub stock: i64,
    pub sold: i64,
}

/// An order as the server listed it at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub item: u32,
    pub buyer: u32,
    pub quantity: u32,
    pub order: String,
}

/// A notification that reached the receiver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub at_us: Micros,
    pub item: u32,
    pub order: String,
}

impl Setup {
    /// The number of every item, drops included.
    pub fn all_items(&self) -> RangeInclusive<u32> {
        1..=self.items.saturating_add(self.drops)
    }

    pub fn stock_of(&self, item: u32) -> u64 {
        if item <= self.items { self.stock } else { self.drop_stock }
    }
}

impl Try {
    /// A request for one unit of the first item, sent on time, that has had no answer yet.
    pub fn sent(purchase: u32, buyer: u32, sent_us: Micros) -> Self {
        Self {
            purchase,
            buyer,
            item: 1,
            quantity: 1,
            node: 0,
            planned_us: sent_us,
            sent_us,
            done_us: sent_us,
            status: 0,
            answer: Answer::Unknown,
            order: String::new(),
        }
    }
}

impl Answer {
    /// An answer counts as a refusal only if it says so itself: a gateway's 503 promises nothing.
    pub fn of(status: u16, outcome: &str) -> Self {
        match (status, outcome) {
            (200 | 201, _) => Self::Sold,
            (410, _) => Self::SoldOut,
            (409, "limit_reached") => Self::LimitReached,
            (503, "busy") => Self::Busy,
            (400..500, _) => Self::Rejected,
            _ => Self::Unknown,
        }
    }

    pub fn outcome(self) -> Outcome {
        match self {
            Self::Sold => Outcome::work("sold"),
            Self::SoldOut => Outcome::refusal("sold_out"),
            Self::LimitReached => Outcome::refusal("limit_reached"),
            Self::Busy => Outcome::failure("busy"),
            Self::Rejected => Outcome::failure("rejected"),
            Self::Unknown => Outcome::failure("unknown"),
        }
    }
}

/// The number in a name such as `b17`.
pub fn number_in(name: &str, prefix: &str) -> u32 {
    name.strip_prefix(prefix).and_then(|digits| digits.parse().ok()).unwrap_or(STRANGER)
}
