//! Holds what each buyer was told against the orders stored in their name.

use super::ledger::{Purchase, Stored};
use super::{BUYER_LIMITS, REFUSALS_STORE_NOTHING, SALES_STORED};
use crate::sale::history::{Answer, STRANGER, Setup};
use crate::text::plural;
use crate::verdict::{Check, Counterexample};

struct Audit {
    limit: u64,
    sales_stored: Check,
    refusals: Check,
    one_order_per_key: Check,
    limits: Check,
}

/// Also notes on each order the earliest time at which it can have been made.
pub fn check(
    setup: &Setup,
    purchases: &mut Vec<Purchase>,
    orders: &mut [Stored],
    one_order_per_key: Check,
) -> [Check; 4] {
    purchases.retain(|purchase| purchase.quantity > 0);
    purchases.sort_unstable_by_key(|purchase| (purchase.item, purchase.buyer, purchase.order));
    orders.sort_unstable_by_key(|order| (order.item, order.buyer, order.order));
    let sales = purchases.iter().filter(|purchase| purchase.answer == Answer::Sold).count();
    let mut audit = Audit {
        limit: setup.per_buyer_limit.into(),
        sales_stored: Check::new(SALES_STORED).examined(sales),
        refusals: Check::new(REFUSALS_STORE_NOTHING).examined(orders.len()),
        one_order_per_key,
        limits: Check::new(BUYER_LIMITS),
    };

    let mut asked = purchases.chunk_by(|a, b| (a.item, a.buyer) == (b.item, b.buyer)).peekable();
    for stored in orders.chunk_by_mut(|a, b| (a.item, a.buyer) == (b.item, b.buyer)) {
        let who = (stored[0].item, stored[0].buyer);
        while let Some(earlier) = asked.next_if(|asks| (asks[0].item, asks[0].buyer) < who) {
            audit.buyer(earlier, &mut []);
        }
        let theirs = asked.next_if(|asks| (asks[0].item, asks[0].buyer) == who);
        audit.buyer(theirs.unwrap_or_default(), stored);
    }
    asked.for_each(|later| audit.buyer(later, &mut []));
    [audit.sales_stored, audit.refusals, audit.one_order_per_key, audit.limits]
}

impl Audit {
    /// One buyer of one item. Both lists are sorted by order.
    fn buyer(&mut self, purchases: &[Purchase], orders: &mut [Stored]) {
        let answered = |answer| purchases.iter().filter(move |purchase| purchase.answer == answer);
        let first_in_doubt = answered(Answer::Unknown).map(|purchase| purchase.asked_us).min();
        for order in orders.iter_mut() {
            order.earliest_ms = millis(first_in_doubt.unwrap_or_default());
        }

        let (mut acknowledged, mut previous) = (0, 0);
        for sale in answered(Answer::Sold) {
            let place = orders.partition_point(|order| order.order < sale.order);
            let is_its_own = |order: &&mut Stored| {
                (order.order, order.quantity) == (sale.order, sale.quantity.into())
                    && sale.order != previous
            };
            if let Some(order) = orders.get_mut(place).filter(is_its_own) {
                order.earliest_ms = millis(sale.asked_us);
                acknowledged += 1;
            } else {
                let summary = || format!("b{} was sold an order that is not stored", sale.buyer);
                self.sales_stored.violated(|| sale.tell(Counterexample::new(summary())));
            }
            previous = sale.order;
        }

        let explained = acknowledged + answered(Answer::Unknown).count();
        if orders.len() > explained {
            let has_too_few_keys = !purchases.is_empty() && orders.len() > purchases.len();
            let check =
                if has_too_few_keys { &mut self.one_order_per_key } else { &mut self.refusals };
            let (count, who) = (plural(orders.len() as u64, "order"), name(orders[0].buyer));
            let summary =
                format!("{who} has {count} stored, and the answers allow for {explained}");
            check.violated(|| story(summary, purchases.iter().rev()));
        }

        let units: u64 = orders.iter().map(|order| u64::from(order.quantity)).sum();
        let holding = |buyer| {
            format!(
                "{} has {}, and the limit is {}",
                name(buyer),
                plural(units, "unit"),
                self.limit
            )
        };
        self.limits.examined += 1;
        if units > self.limit {
            self.limits.violated(|| story(holding(orders[0].buyer), answered(Answer::Sold)));
        }
        let had_room = |purchase: &&Purchase| units + u64::from(purchase.quantity) <= self.limit;
        if let Some(wronged) = answered(Answer::LimitReached).find(had_room) {
            self.limits.violated(|| story(holding(wronged.buyer), [wronged]));
        }
    }
}

fn story<'a>(summary: String, purchases: impl IntoIterator<Item = &'a Purchase>) -> Counterexample {
    let purchases = purchases.into_iter().take(2);
    purchases.fold(Counterexample::new(summary), |story, purchase| purchase.tell(story))
}

fn name(buyer: u32) -> String {
    if buyer == STRANGER { "a buyer who never asked".to_owned() } else { format!("b{buyer}") }
}

fn millis(us: u64) -> u32 {
    (us / 1_000) as u32
}
