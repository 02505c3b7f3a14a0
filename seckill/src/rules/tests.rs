use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::item::Terms;

/// Stands in for Redis: it keeps what each decision sold, and gives the next view.
struct Ledger {
    item: Item,
    bought: HashMap<String, u64>,
    keys: HashMap<(String, Option<String>), Earlier>,
}

impl Ledger {
    fn new(stock: u64, per_buyer_limit: u64) -> Self {
        let (opens_at, closes_at) = (Some(second(10)), Some(second(20)));
        let terms =
            Terms { stock, per_buyer_limit, opens_at, closes_at, anonymous: false, notify: true };
        let (stock, id) = (stock.cast_signed(), Nonce::random());
        let item =
            Item { terms, stock, total: stock, version: id, created: id, sold_by_textbook: false };
        Self { item, bought: HashMap::new(), keys: HashMap::new() }
    }

    fn sell(&mut self, purchases: &[Purchase], now: i64) -> Vec<Outcome> {
        let history = |purchase: &Purchase| History {
            bought: self.bought.get(&purchase.buyer).copied().unwrap_or(0),
            earlier: self.keys.get(&(purchase.buyer.clone(), purchase.key.clone())).copied(),
        };
        let histories = Some(purchases.iter().map(history).collect());
        let view = View { item: self.item, now: second(now), histories };
        let decision = decide(&view, purchases, Nonce::random());
        self.item = view.guess_after(&decision).item;
        for Sale { purchase, order, bought } in decision.sales {
            self.bought.insert(purchase.buyer.clone(), bought);
            if purchase.key.is_some() {
                let earlier = Earlier { order, quantity: purchase.quantity };
                self.keys.insert((purchase.buyer.clone(), purchase.key.clone()), earlier);
            }
        }
        decision.outcomes
    }
}

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn purchases() -> impl Strategy<Value = Vec<Purchase>> {
    let purchase = ("[a-e]", 1..4u64, proptest::option::of("[xyz]"))
        .prop_map(|(buyer, quantity, key)| Purchase::new(buyer, quantity, key).unwrap());
    proptest::collection::vec(purchase, 0..40)
}

/// Each outcome's kind, and which purchase made the order that it names.
fn shape(outcomes: &[Outcome]) -> Vec<(std::mem::Discriminant<Outcome>, Option<usize>)> {
    let maker = |order| outcomes.iter().position(|outcome| *outcome == Outcome::Sold(order));
    outcomes.iter().map(|o| (std::mem::discriminant(o), o.order().and_then(maker))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn batches_of_any_size_get_the_answers_of_one_at_a_time(
        purchases in purchases(), stock in 0..25u64, limit in 1..8u64, size in 2..40usize,
    ) {
        let [singly, batched] = [1, size].map(|size| {
            let mut ledger = Ledger::new(stock, limit);
            let outcomes: Vec<_> = purchases.chunks(size).flat_map(|b| ledger.sell(b, 15)).collect();
            (shape(&outcomes), ledger.item.stock, ledger.bought)
        });
        prop_assert_eq!(singly, batched);
    }

    #[test]
    fn no_bound_is_passed_and_nobody_is_refused_without_cause(
        purchases in purchases(), stock in 0..25u64, limit in 1..8u64,
    ) {
        let mut ledger = Ledger::new(stock, limit);
        let outcomes = ledger.sell(&purchases, 15);
        let mut sold: Vec<(&Purchase, OrderId)> = Vec::new();
        for (purchase, outcome) in purchases.iter().zip(outcomes) {
            let theirs = || sold.iter().filter(|(earlier, _)| earlier.buyer == purchase.buyer);
            let same_key = theirs().find(|(earlier, _)| earlier.key.is_some() && earlier.key == purchase.key);
            let within_limit = theirs().map(|(p, _)| p.quantity).sum::<u64>() + purchase.quantity <= limit;
            let in_stock = sold.iter().map(|(p, _)| p.quantity).sum::<u64>() + purchase.quantity <= stock;
            match outcome {
                Outcome::Sold(order) => {
                    prop_assert!(same_key.is_none() && within_limit && in_stock);
                    prop_assert!(sold.iter().all(|(_, other)| *other != order));
                    sold.push((purchase, order));
                }
                Outcome::Replayed(order) => prop_assert_eq!(
                    same_key.map(|(earlier, order)| (earlier.quantity, *order)),
                    Some((purchase.quantity, order))
                ),
                Outcome::KeyReused => prop_assert!(same_key.unwrap().0.quantity != purchase.quantity),
                Outcome::LimitReached => prop_assert!(same_key.is_none() && !within_limit),
                Outcome::SoldOut => prop_assert!(same_key.is_none() && !in_stock),
                other => prop_assert!(false, "{other:?} inside the window"),
            }
        }
        let units: u64 = sold.iter().map(|(purchase, _)| purchase.quantity).sum();
        prop_assert_eq!(ledger.item.stock, (stock - units).cast_signed());
    }
}

#[test]
fn the_window_holds_its_first_instant_and_not_its_last_but_a_retry_outlives_it() {
    let mut ledger = Ledger::new(5, 5);
    let mut buy = |key: &str, now| {
        ledger.sell(&[Purchase::new("ann".into(), 1, Some(key.into())).unwrap()], now)[0]
    };
    assert_eq!(buy("first", 9), Outcome::NotOpen);
    let order = buy("first", 10).order().unwrap();
    assert_eq!(buy("second", 20), Outcome::Closed);
    assert_eq!(buy("first", 20), Outcome::Replayed(order));
}
