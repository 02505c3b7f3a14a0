//! Who gets a unit: one pure function, shared by every strategy that takes a lock.
//!
//! A batch is decided exactly as if its purchases had come one by one. The decision holds only
//! for the view that it was made from, so the commit must check that the view is still true.

use foldhash::{HashMap, HashMapExt};
use jiff::Timestamp;

use crate::item::Item;
use crate::order::{Earlier, Nonce, OrderId};
use crate::purchase::{Outcome, Purchase};

/// All that the rules need to know about a batch of purchases.
#[derive(Debug, Clone)]
pub struct View {
    pub item: Item,
    /// Redis's clock, so that every node agrees on whether the sale is open.
    pub now: Timestamp,
    /// One for each purchase; `None` if it is only a guess that no buyer has one.
    pub histories: Option<Vec<History>>,
}

/// What is stored about one purchase's buyer and idempotency key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct History {
    pub bought: u64,
    pub earlier: Option<Earlier>,
}

#[derive(Debug)]
pub struct Decision<'a> {
    pub batch: Nonce,
    /// One for each purchase, in order.
    pub outcomes: Vec<Outcome>,
    pub sales: Vec<Sale<'a>>,
    pub units: u64,
}

#[derive(Debug)]
pub struct Sale<'a> {
    pub purchase: &'a Purchase,
    pub order: OrderId,
    /// The buyer's units, these included.
    pub bought: u64,
}

pub fn decide<'a>(view: &View, purchases: &'a [Purchase], batch: Nonce) -> Decision<'a> {
    let terms = &view.item.terms;
    let mut sales = Vec::with_capacity(purchases.len());
    let mut units = 0;
    // What the batch has done so far, which the view cannot know.
    let mut bought_here: HashMap<&str, u64> = HashMap::new();
    let mut keys_here: HashMap<(&str, &str), Earlier> = HashMap::new();

    let mut judge = |purchase: &'a Purchase, history: History| {
        let (buyer, quantity) = (purchase.buyer.as_str(), purchase.quantity);
        let key = purchase.key.as_deref().map(|key| (buyer, key));
        let bought = bought_here.get(buyer).unwrap_or(&history.bought) + quantity;
        match history.earlier.or_else(|| keys_here.get(&key?).copied()) {
            Some(earlier) => Outcome::of_retry(earlier, quantity),
            None if purchase.anonymous && !terms.anonymous => Outcome::NeedsBuyer,
            None if terms.opens_at.is_some_and(|opens| view.now < opens) => Outcome::NotOpen,
            None if terms.closes_at.is_some_and(|closes| view.now >= closes) => Outcome::Closed,
            None if bought > terms.per_buyer_limit => Outcome::LimitReached,
            None if (units + quantity).cast_signed() > view.item.stock => Outcome::SoldOut,
            None => {
                let order = OrderId { batch, line: sales.len() as u32 };
                units += quantity;
                bought_here.insert(buyer, bought);
                keys_here.extend(key.map(|key| (key, Earlier { order, quantity })));
                sales.push(Sale { purchase, order, bought });
                Outcome::Sold(order)
            }
        }
    };
    let histories = view.histories.iter().flatten().copied();
    let histories = histories.chain(std::iter::repeat(History::default()));
    let outcomes = purchases.iter().zip(histories).map(|(p, history)| judge(p, history)).collect();
    Decision { batch, outcomes, sales, units }
}

impl View {
    /// The view that this decision leaves, if the next batch's buyers all turn out to be new.
    pub fn guess_after(&self, decision: &Decision) -> Self {
        let stock = self.item.stock - decision.units.cast_signed();
        let item = Item { stock, version: decision.batch, ..self.item };
        Self { item, now: self.now, histories: None }
    }

    pub fn is_guess(&self) -> bool {
        self.histories.is_none()
    }

    pub fn all_buyers_are_new(&self) -> bool {
        self.histories.iter().flatten().all(|history| *history == History::default())
    }
}

impl Decision<'_> {
    pub fn sells_to_all(&self) -> bool {
        self.sales.len() == self.outcomes.len()
    }
}

#[cfg(test)]
mod tests;
