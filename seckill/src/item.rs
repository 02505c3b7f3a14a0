//! What is on sale.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::limits;
use crate::order::Nonce;

/// An item as Redis holds it at one instant.
#[derive(Debug, Clone, Copy)]
pub struct Item {
    pub terms: Terms,
    /// What remains. Only a design that is broken on purpose takes it below zero.
    pub stock: i64,
    /// The first stock and every restock.
    pub total: i64,
    /// Replaced at every change.
    pub version: Nonce,
    /// Tells this item from an earlier one of the same name.
    pub created: Nonce,
    pub sold_by_textbook: bool,
}

/// How an item is sold. The terms are fixed when it is created.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// Units to start with
    #[arg(long, value_name = "N")]
    pub stock: u64,
    /// The most units that one buyer may have
    #[arg(long, value_name = "N", default_value_t = one())]
    #[serde(default = "one")]
    pub per_buyer_limit: u64,
    /// When the sale opens, in RFC 3339, by Redis's clock
    #[arg(long, value_name = "TIME")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub opens_at: Option<Timestamp>,
    /// When the sale closes
    #[arg(long, value_name = "TIME")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub closes_at: Option<Timestamp>,
    /// Let a plain GET buy one unit as a new buyer, for load tests
    #[arg(long)]
    #[serde(default)]
    pub anonymous: bool,
    /// Whether each order is kept as an event until it is delivered
    #[arg(long = "no-notify", action = clap::ArgAction::SetFalse, help = "Keep no events for --notify-url")]
    #[serde(default = "yes")]
    pub notify: bool,
}

/// An item as users see it.
#[derive(Serialize, ToSchema)]
pub struct Summary {
    pub item: String,
    /// The first stock and every restock.
    pub total: i64,
    /// What remains.
    pub stock: i64,
    /// Units in orders that are not cancelled.
    pub sold: i64,
    pub per_buyer_limit: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub opens_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub closes_at: Option<Timestamp>,
    pub anonymous: bool,
    pub notify: bool,
}

impl Terms {
    /// The terms as they are stored, with times to the millisecond.
    pub fn checked(self) -> Result<Self> {
        limits::number("stock", self.stock, 0..=limits::MOST_STOCK)?;
        limits::number("per_buyer_limit", self.per_buyer_limit, 1..=limits::MOST_STOCK)?;
        let [opens_at, closes_at] = [self.opens_at, self.closes_at]
            .map(|time| Timestamp::from_millisecond(time?.as_millisecond()).ok());
        if opens_at.zip(closes_at).is_some_and(|(opens, closes)| closes <= opens) {
            return Err(Error::Invalid("closes_at must be after opens_at".to_owned()));
        }
        Ok(Self { opens_at, closes_at, ..self })
    }
}

impl Item {
    pub fn summary(&self, name: &str) -> Summary {
        let Terms { per_buyer_limit, opens_at, closes_at, anonymous, notify, .. } = self.terms;
        Summary {
            item: name.to_owned(),
            total: self.total,
            stock: self.stock,
            sold: self.total - self.stock,
            per_buyer_limit,
            opens_at,
            closes_at,
            anonymous,
            notify,
        }
    }
}

pub fn one() -> u64 {
    1
}

fn yes() -> bool {
    true
}
