//! One Lua call for each purchase, and no lock, which is what most real sales do.
//!
//! Redis runs one script at a time, and that is all the exclusion needed. In return the rules must
//! be written in Lua, can use nothing outside Redis, and run on its one thread for every buyer.

use std::sync::LazyLock;

use tokio::time::Instant;

use super::Shop;
use crate::error::Error;
use crate::order::{Nonce, OrderId};
use crate::purchase::{Answer, Outcome, Purchase};
use crate::store::{CLOCK, FORMAT, SALE, Script, buyer_field, key_field, sale_write, script};

static SELL: LazyLock<Script> = script!(CLOCK, SALE, include_str!("script.lua"));

pub async fn buy(shop: &Shop, item: &str, purchase: Purchase, deadline: Instant) -> Answer {
    let (item, batch) = (shop.store.keys(item), Nonce::random());
    let Purchase { buyer, quantity, key, anonymous } = &purchase;
    let write = sale_write(&SELL, &item, batch, std::iter::once(&purchase))
        .arg((FORMAT, quantity, anonymous, buyer_field(buyer)))
        .arg(key.as_ref().map(|key| key_field(buyer, key)));
    // With no critical section, the work holds up nobody else.
    shop.work().await;
    let written = shop.store.write(&item, write, deadline).await?;

    let resent = written.resent;
    let outcome = match &*written.parse::<String>()? {
        "sold" => Outcome::Sold(OrderId { batch, line: 0 }),
        "sold_out" => Outcome::SoldOut,
        "limit_reached" => Outcome::LimitReached,
        "not_open" => Outcome::NotOpen,
        "closed" => Outcome::Closed,
        "needs_buyer" => Outcome::NeedsBuyer,
        "missing" => return Err(Error::NoSuchItem),
        "textbook" => return Err(Error::SOLD_BY_TEXTBOOK),
        other => {
            let earlier = other.parse().map_err(|_| Error::Unreadable(other.to_owned()))?;
            Outcome::of_retry(earlier, *quantity)
        }
    };
    if resent && outcome.order().is_none() {
        // No version holds the first copy back: if it arrives after a restock, it sells.
        return Err(Error::unanswered_copy());
    }
    Ok(outcome)
}
