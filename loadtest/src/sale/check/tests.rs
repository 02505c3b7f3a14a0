use super::*;
use crate::sale::history::Answer::{self, *};
use crate::verdict::Status;

/// A sale of one item, told a request at a time. Each takes 5 ms, and they are 10 ms apart.
#[derive(Default)]
struct Story {
    stock: u64,
    limit: u32,
    tries: Vec<Try>,
    orders: Vec<Order>,
    leaked: i64,
}

fn sale(stock: u64) -> Story {
    Story { stock, limit: 1, ..Story::default() }
}

impl Story {
    fn told(mut self, purchase: u32, buyer: u32, answer: Answer, order: &str) -> Self {
        let sent_us = (self.tries.len() as u64 + 1) * 10_000;
        let (done_us, order) = (sent_us + 5_000, order.to_owned());
        self.tries.push(Try { done_us, answer, order, ..Try::sent(purchase, buyer, sent_us) });
        self
    }

    fn stored(mut self, buyer: u32, order: &str) -> Self {
        self.orders.push(Order { item: 1, buyer, quantity: 1, order: order.to_owned() });
        self
    }

    fn sold(self, purchase: u32, buyer: u32, order: &str) -> Self {
        self.told(purchase, buyer, Sold, order).stored(buyer, order)
    }

    fn checks(self) -> Vec<Check> {
        let (stock, per_buyer_limit, purchases) = (self.stock, self.limit, self.tries.len() as u32);
        let setup = Setup { items: 1, stock, per_buyer_limit, purchases, ..Setup::default() };
        let mut ledger = Ledger::new(&setup).unwrap();
        for row in &self.tries {
            ledger.add(row).unwrap();
        }
        let (total, sold) = (stock as i64, self.orders.len() as i64);
        let item = Item { total, sold, stock: total - sold - self.leaked };
        with_orders(&setup, ledger, &[item], self.orders.iter().map(Stored::from).collect())
    }

    #[track_caller]
    fn violates(self, expected: &[&str]) {
        let checks = self.checks();
        let violated = checks.iter().filter(|check| check.status == Status::Violated);
        assert_eq!(violated.map(|check| check.name.as_str()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_true_history_raises_no_alarm() {
    sale(2)
        .sold(0, 0, "a")
        .told(1, 0, LimitReached, "")
        .sold(2, 1, "b")
        .told(3, 2, SoldOut, "")
        .violates(&[]);
    sale(1)
        .told(0, 0, Busy, "")
        .sold(0, 0, "a")
        .told(0, 0, Sold, "a")
        .told(0, 0, Busy, "")
        .violates(&[]);
}

#[test]
fn an_unknown_purchase_may_have_an_order_or_none() {
    sale(1).told(0, 0, Unknown, "").violates(&[]);
    sale(1)
        .told(0, 0, Unknown, "")
        .told(0, 0, Busy, "")
        .stored(0, "a")
        .told(1, 1, SoldOut, "")
        .violates(&[]);
}

#[test]
fn an_oversell_is_caught_whether_stored_or_only_promised() {
    sale(1).sold(0, 0, "a").told(1, 1, Unknown, "").stored(1, "b").violates(&[NO_OVERSELL]);
    sale(1).sold(0, 0, "a").told(1, 1, Sold, "b").violates(&[NO_OVERSELL, SALES_STORED]);
}

#[test]
fn an_oversell_is_told_by_its_last_unit_and_the_one_too_many() {
    let checks = sale(2).sold(0, 0, "a").sold(1, 1, "b").sold(2, 2, "c").sold(3, 3, "d").checks();
    let story = &checks[0].counterexamples[0];
    assert_eq!(story.summary, "item 1 had 2 units, and 4 were sold");
    let steps: Vec<_> = story.steps.iter().map(|step| step.what.as_str()).collect();
    assert_eq!(
        steps,
        ["sells unit 2 of 2 to b1", "asks for 1 of item 1", "sells unit 3 of 2 to b2"]
    );
}

#[test]
fn sold_out_before_the_last_unit_was_even_asked_for_is_caught() {
    sale(2).sold(0, 0, "a").told(1, 1, SoldOut, "").sold(2, 2, "b").violates(&[TRUE_SELL_OUT]);
    sale(1).told(0, 0, Unknown, "").told(1, 1, SoldOut, "").violates(&[TRUE_SELL_OUT]);
}

#[test]
fn a_unit_that_vanished_is_caught() {
    Story { leaked: 1, ..sale(5).sold(0, 0, "a") }.violates(&[STOCK_ADDS_UP]);
}

#[test]
fn an_order_that_was_lost_or_given_out_twice_is_caught() {
    sale(5).told(0, 0, Sold, "a").violates(&[SALES_STORED]);
    sale(5).sold(0, 0, "a").told(1, 1, Sold, "a").violates(&[SALES_STORED]);
    sale(5).sold(0, 0, "a").told(1, 0, Sold, "a").violates(&[SALES_STORED]);
}

#[test]
fn an_order_behind_a_refusal_or_for_a_stranger_is_caught() {
    sale(5).told(0, 0, Busy, "").stored(0, "a").violates(&[REFUSALS_STORE_NOTHING]);
    sale(1)
        .told(0, 0, Unknown, "")
        .told(0, 0, SoldOut, "")
        .stored(0, "a")
        .violates(&[REFUSALS_STORE_NOTHING]);
    sale(5).sold(0, 0, "a").stored(9, "b").violates(&[REFUSALS_STORE_NOTHING]);
}

#[test]
fn a_retry_that_orders_again_or_forgets_its_order_is_caught() {
    let roomy = || Story { limit: 5, ..sale(5) };
    roomy().sold(0, 0, "a").sold(0, 0, "b").violates(&[ONE_ORDER_PER_KEY]);
    roomy().told(0, 0, Unknown, "").stored(0, "a").sold(0, 0, "b").violates(&[ONE_ORDER_PER_KEY]);
    sale(1).sold(0, 0, "a").told(0, 0, SoldOut, "").violates(&[ONE_ORDER_PER_KEY]);
}

#[test]
fn a_buyer_given_too_much_or_refused_too_soon_is_caught() {
    sale(5).sold(0, 0, "a").sold(1, 0, "b").violates(&[BUYER_LIMITS]);
    sale(5).told(0, 0, LimitReached, "").violates(&[BUYER_LIMITS]);
}

#[test]
fn an_order_that_was_never_notified_is_caught() {
    let orders: Vec<_> =
        sale(2).stored(0, "a").stored(1, "b").orders.iter().map(Stored::from).collect();
    let missed = |heard: &[&str]| {
        let notices =
            heard.iter().map(|&order| Ok(Notice { at_us: 0, item: 1, order: order.into() }));
        notified(&orders, notices).unwrap().violations
    };
    assert_eq!((missed(&["b", "a", "b"]), missed(&["b", "b"])), (0, 1));
}

/// Comparing every pair, of orders or of refusals, would take hours.
#[test]
fn a_large_history_of_one_buyer_is_checked_in_near_linear_time() {
    const SALES: u32 = 100_000;
    let story = Story { limit: SALES, ..sale(SALES.into()) };
    let story = (0..SALES).fold(story, |story, n| story.sold(n, 0, &n.to_string()));
    (SALES..2 * SALES).fold(story, |story, n| story.told(n, 0, SoldOut, "")).violates(&[]);
}
