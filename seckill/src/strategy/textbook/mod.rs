//! Designs that are broken on purpose: they read the stock, and later write it without a check.
//!
//! They keep the stock where the articles do, at `stock:NAME`, and know nothing of a buyer's
//! earlier orders, idempotency keys, events or replicas.

pub mod try_once;
pub mod unlocked;

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use redis::AsyncCommands;
use tokio::time::Instant;

use super::Shop;
use crate::error::{Error, Result};
use crate::item::Item;
use crate::order::Nonce;
use crate::purchase::{Answer, Purchase};
use crate::rules::{View, decide};
use crate::store::{ItemKeys, Script, lines, script};

const REMEMBER_FOR: Duration = Duration::from_secs(1);
const MOST_REMEMBERED: usize = 100_000;

static ADOPT: LazyLock<Script> = script!(include_str!("adopt.lua"));

/// The terms of items seen lately, so that a purchase makes only the articles' calls.
#[derive(Default)]
pub struct Adopted(Mutex<HashMap<String, (Item, Instant)>>);

/// The critical section.
async fn read_then_write(shop: &Shop, keys: &ItemKeys, item: Item, purchase: Purchase) -> Answer {
    let mut redis = shop.store.connection();
    let stock: Option<i64> = redis.get(keys.textbook_stock()).await?;
    let Some(stock) = stock else {
        shop.adopted.0.lock().remove(&keys.name);
        return Err(Error::Unavailable("the item's stock has gone".to_owned()));
    };

    let view = View { item: Item { stock, ..item }, now: Timestamp::now(), histories: None };
    let purchases = [purchase];
    let decision = decide(&view, &purchases, Nonce::random());
    if !decision.sales.is_empty() {
        shop.work().await;
        // The fault: by now the stock may be gone, and nothing here would notice.
        let mut write = redis::pipe();
        match decision.units {
            1 => write.cmd("DECR").arg(keys.textbook_stock()),
            units => write.cmd("DECRBY").arg(keys.textbook_stock()).arg(units),
        };
        let order = ("batch", decision.batch.as_str(), "lines", lines(purchases.iter()));
        write.cmd("XADD").arg(&keys.orders).arg("*").arg(order);
        let written = write.atomic().exec_async(&mut redis).await;
        written.map_err(|error| Error::from(error).after_change())?;
    }
    Ok(decision.outcomes[0])
}

/// Moves the item's stock to the articles' key, unless a safe strategy has sold from it.
async fn adopt(shop: &Shop, keys: &ItemKeys) -> Result<Item> {
    if let Some((item, seen)) = shop.adopted.0.lock().get(&keys.name)
        && seen.elapsed() < REMEMBER_FOR
    {
        return Ok(*item);
    }
    let item = shop.store.item(keys).await?;
    if !item.sold_by_textbook {
        let adopt = ADOPT.call(&[&keys.state, &keys.orders, &keys.textbook_stock()]);
        let adopt = adopt.arg(Nonce::random().as_str());
        if !shop.store.change::<bool>(keys, adopt).await? {
            return Err(Error::Conflict(
                "this item is sold by a safe strategy, or the key stock:NAME is in use: DEL it",
            ));
        }
    }
    let mut adopted = shop.adopted.0.lock();
    if adopted.len() == MOST_REMEMBERED {
        adopted.clear();
    }
    adopted.insert(keys.name.clone(), (item, Instant::now()));
    Ok(item)
}
