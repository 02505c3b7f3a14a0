//! Several locks for each item, chosen by buyer, so that several buyers are served at once.
//!
//! Giving each shard a share of the stock would tell one shard's buyers "sold out" while another
//! still had units. So all draw on the one count. A shard's lock then covers only its buyers'
//! records, and the commit itself has to check that the stock still suffices.

use tokio::time::Instant;

use super::{Shop, fenced};
use crate::purchase::{Answer, Purchase};
use crate::store::Condition;

pub const SHARDS: u16 = 16;

pub fn lock_name(shard: u16, item: &str) -> String {
    format!("seckill:shard:{shard}:{item}")
}

pub async fn buy(shop: &Shop, item: &str, purchase: Purchase, deadline: Instant) -> Answer {
    let shard = crc16::State::<crc16::XMODEM>::calculate(purchase.buyer.as_bytes()) % SHARDS;
    let lock = lock_name(shard, item);
    fenced::buy_under(shop, (&lock, Condition::SameBuyer), item, purchase, deadline).await
}
