//! The articles' sale: `SET NX`, `GET`, `MULTI DECR EXEC`, and a release that checks the owner.
//!
//! It tries the lock once, so under load nearly every buyer is turned away. It never renews the
//! lock and its write is unconditional, so a holder that pauses past the TTL oversells.

use std::sync::{Arc, LazyLock};

use super::{adopt, read_then_write};
use crate::error::Error;
use crate::order::Nonce;
use crate::purchase::{Answer, Purchase};
use crate::store::ItemKeys;
use crate::strategy::Shop;
use crate::strategy::shop::Seat;

static RELEASE: LazyLock<redis::Script> =
    LazyLock::new(|| redis::Script::new(include_str!("release.lua")));

pub async fn buy(shop: &Arc<Shop>, item: &str, purchase: Purchase, seat: Seat) -> Answer {
    let (shop, item) = (Arc::clone(shop), shop.store.keys(item));
    // A task of its own runs to the end, and releases, even if the client hangs up.
    let task = tokio::spawn(async move {
        let _seat = seat;
        try_once(&shop, &item, purchase).await
    });
    task.await.map_err(|stopped| Error::InDoubt(stopped.to_string()))?
}

pub fn lock_name(item: &str) -> String {
    format!("lock:item:{item}")
}

async fn try_once(shop: &Shop, keys: &ItemKeys, purchase: Purchase) -> Answer {
    let item = adopt(shop, keys).await?;
    let mut redis = shop.store.connection();
    let (lock, owner) = (lock_name(&keys.name), Nonce::random());

    let mut acquire = redis::cmd("SET");
    acquire.arg((&lock, owner.as_str(), "NX", "PX", shop.settings.lock_ttl.as_millis()));
    if !acquire.query_async::<bool>(&mut redis).await? {
        return Err(Error::Unavailable("the item is locked".to_owned()));
    }
    let answer = read_then_write(shop, keys, item, purchase).await;
    // If this fails, the TTL releases the lock.
    let _ = RELEASE.key(&lock).arg(owner.as_str()).invoke_async::<()>(&mut redis).await;
    answer
}
