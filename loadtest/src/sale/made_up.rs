//! A valid history of any size with no server behind it, for timing the checkers.

use super::history::{
    Answer, ITEMS, Item, NOTICES, Notice, ORDERS, Order, SETUP, Setup, TRIES, Try,
};
use crate::run::{FORMAT, History, Manifest};
use crate::{Result, faults};

const APART_US: u64 = 20;

/// The dearest kind to check: nearly every request is a sale, and is notified, and the item still
/// sells out. Buyers come in no order, so the sorts have real work.
pub fn make_up(history: &History, purchases: u32) -> Result<()> {
    let sales = purchases - purchases / 100;
    let (tries, orders) = (history.table(TRIES)?, history.table(ORDERS)?);
    let notices = history.table(NOTICES)?;
    let mut random = fastrand::Rng::with_seed(1);
    for purchase in 0..purchases {
        let (item, buyer) = (1, purchase.reverse_bits());
        let sent_us = u64::from(purchase) * APART_US;
        let done_us = sent_us + random.u64(1_000..3_000);
        let (status, answer, order) = match purchase < sales {
            true => {
                (201, Answer::Sold, format!("{:024x}-{}", random.u128(..) >> 32, purchase % 64))
            }
            false => (410, Answer::SoldOut, String::new()),
        };
        if answer == Answer::Sold {
            orders.push(&Order { item, buyer, quantity: 1, order: order.clone() });
            notices.push(&Notice { at_us: done_us, item, order: order.clone() });
        }
        let sent = Try::sent(purchase, buyer, sent_us);
        tries.push(&Try { node: random.u8(..3), done_us, status, answer, order, ..sent });
    }
    tries.finish().and(orders.finish()).and(notices.finish())?;

    let stock = sales.into();
    let title = "a made-up history".to_owned();
    let setup = Setup { title, items: 1, stock, per_buyer_limit: 1, ..Setup::default() };
    history.save_json(SETUP, &Setup { notifies: true, purchases, orders: stock, ..setup })?;
    history.save(ITEMS, &[Item { total: sales.into(), stock: 0, sold: sales.into() }])?;
    history.save::<faults::Record>("faults", &[])?;
    let ended_us = u64::from(purchases) * APART_US;
    history.save_json("manifest", &Manifest { format: FORMAT, ended_us, ..Manifest::default() })
}
