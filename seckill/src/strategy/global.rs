//! One lock for all items.
//!
//! It is correct, and the whole shop sells no faster than one item does with `fenced`.

use tokio::time::Instant;

use super::{Shop, fenced};
use crate::purchase::{Answer, Purchase};
use crate::store::Condition;

pub const LOCK: &str = "seckill:global";

pub async fn buy(shop: &Shop, item: &str, purchase: Purchase, deadline: Instant) -> Answer {
    fenced::buy_under(shop, (LOCK, Condition::SameVersion), item, purchase, deadline).await
}
