//! Folds the tries of each purchase into the one thing that its buyer knows.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use super::ONE_ORDER_PER_KEY;
use crate::run::Micros;
use crate::sale::history::{Answer, Order, Setup, Try};
use crate::stack::node_name;
use crate::verdict::{Check, Counterexample};
use crate::{Error, Result};

pub struct Ledger {
    /// By number. One that was never sent has a quantity of 0.
    pub purchases: Vec<Purchase>,
    pub one_order_per_key: Check,
    issued: u32,
    items: RangeInclusive<u32>,
}

/// An idempotency key, over all its tries.
#[derive(Clone, Copy)]
pub struct Purchase {
    /// When it was first sent: it cannot have applied sooner.
    pub asked_us: Micros,
    /// When its most final answer first came, and from which node.
    pub answered_us: Micros,
    pub node: u8,
    pub answer: Answer,
    /// The fingerprint of the order that it was given, or 0.
    pub order: u64,
    pub item: u32,
    pub buyer: u32,
    pub quantity: u16,
}

/// A stored order.
#[derive(Clone, Copy)]
pub struct Stored {
    pub order: u64,
    pub item: u32,
    pub buyer: u32,
    pub quantity: u32,
    /// It was made no sooner than this. Milliseconds, rounded down, fit in what would be padding.
    pub earliest_ms: u32,
}

const UNSENT: Purchase = Purchase {
    asked_us: 0,
    answered_us: 0,
    node: 0,
    answer: Answer::Busy,
    order: 0,
    item: 0,
    buyer: 0,
    quantity: 0,
};

impl Ledger {
    pub fn new(setup: &Setup) -> Result<Self> {
        Ok(Self {
            purchases: with_room_for(setup.purchases.into())?,
            one_order_per_key: Check::new(ONE_ORDER_PER_KEY).examined(setup.purchases),
            issued: setup.purchases,
            items: setup.all_items(),
        })
    }

    /// Adds a try, and says whether it only repeats a sale that the buyer had already been told of.
    pub fn add(&mut self, row: &Try) -> Result<bool> {
        let number = row.purchase as usize;
        if row.purchase >= self.issued || !self.items.contains(&row.item) {
            return Err(Error::History(format!("purchase {number} is not one that this run made")));
        }
        if number >= self.purchases.len() {
            self.purchases.resize(number + 1, UNSENT);
        }
        let (known, told) = (self.purchases[number], Purchase::from(row));
        if known.quantity == 0 {
            self.purchases[number] = told;
            return Ok(false);
        }
        // Stock never rises in a run, so a true refusal is as final as a sale.
        let are_final = known.answer > Answer::Unknown && told.answer > Answer::Unknown;
        if are_final && known.order != told.order {
            self.one_order_per_key.violated(|| {
                let summary = format!("key {number} of b{} got two different results", row.buyer);
                told.tell(known.tell(Counterexample::new(summary)))
            });
        }
        let most_final = if told.answer > known.answer { told } else { known };
        self.purchases[number] =
            Purchase { asked_us: known.asked_us.min(told.asked_us), ..most_final };
        Ok(known.answer == Answer::Sold && known.order == told.order)
    }
}

impl Purchase {
    /// Adds its question and its answer to a story.
    pub fn tell(&self, story: Counterexample) -> Counterexample {
        let answer = format!("answers b{}: {}", self.buyer, self.answer.outcome().name);
        self.ask(story).step(self.answered_us, self.node(), answer)
    }

    pub fn ask(&self, story: Counterexample) -> Counterexample {
        let question = format!("asks for {} of item {}", self.quantity, self.item);
        story.step(self.asked_us, format!("b{}", self.buyer), question)
    }

    pub fn node(&self) -> String {
        node_name(self.node.into())
    }
}

impl From<&Try> for Purchase {
    fn from(row: &Try) -> Self {
        let Try { item, buyer, quantity, node, answer, sent_us, done_us, .. } = *row;
        let order = if answer == Answer::Sold { fingerprint(item, &row.order) } else { 0 };
        Self { asked_us: sent_us, answered_us: done_us, node, answer, order, item, buyer, quantity }
    }
}

impl From<&Order> for Stored {
    fn from(row: &Order) -> Self {
        let Order { item, buyer, quantity, .. } = *row;
        Self { order: fingerprint(item, &row.order), item, buyer, quantity, earliest_ms: 0 }
    }
}

/// Stands for an order's id in eight bytes, and is never 0.
pub fn fingerprint(item: u32, order: &str) -> u64 {
    foldhash::quality::FixedState::default().hash_one((item, order)).max(1)
}

/// Reserves exactly, since growing by doubling would hold three times as much for a moment.
pub fn with_room_for<T>(count: u64) -> Result<Vec<T>> {
    let mut list = Vec::new();
    let reserved = list.try_reserve_exact(count as usize);
    reserved.map_err(|_| Error::Exhausted(format!("memory for {count} operations")))?;
    Ok(list)
}
