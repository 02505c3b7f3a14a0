//! The item's lock, waited for, and one buyer a hold: the textbook design, mended.
//!
//! Every sale pays for a lock, a read, a write and a release, and all other buyers of the item
//! wait for them.

use tokio::time::Instant;

use super::{Shop, lock_name};
use crate::error::Error;
use crate::order::Nonce;
use crate::purchase::{Answer, Purchase};
use crate::rules::decide;
use crate::store::{Commit, Condition};

pub async fn buy(shop: &Shop, item: &str, purchase: Purchase, deadline: Instant) -> Answer {
    buy_under(shop, (&lock_name(item), Condition::SameVersion), item, purchase, deadline).await
}

/// Sells to one buyer while holding `lock`.
pub async fn buy_under(
    shop: &Shop,
    (lock, condition): (&str, Condition),
    item: &str,
    purchase: Purchase,
    deadline: Instant,
) -> Answer {
    let (item, purchases) = (shop.store.keys(item), [purchase]);
    while Instant::now() < deadline {
        let guard = shop.locks.lock_timeout(lock, deadline - Instant::now()).await?;
        let view = shop.store.read(&item, &purchases).await?;
        let decision = decide(&view, &purchases, Nonce::random());
        if decision.sales.is_empty() {
            drop(guard);
            shop.store.confirm(&item, &decision.outcomes, deadline).await?;
            return Ok(decision.outcomes[0]);
        }
        shop.work().await;
        let held = (shop.fence(&guard), condition);
        let commit = shop.commit(&item, (&view, &decision), held, deadline).await?;
        if commit == Commit::Stored {
            return Ok(decision.outcomes[0]);
        }
    }
    Err(Error::out_of_time())
}
