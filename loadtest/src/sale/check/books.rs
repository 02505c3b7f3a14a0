//! The same checks on a sale that is still going on, from memory.
//!
//! It assumes a limit of one unit a buyer. Only what can matter is kept: a buyer who was turned
//! away needs no entry, since an order that no entry explains is a violation already; and as stock
//! only falls, the earliest "sold out" answers are the ones most likely to be false.

use foldhash::HashMap;

use super::ledger::{Purchase, Stored};
use super::{STOCK_ADDS_UP, buyers, stock};
use crate::sale::history::{Answer, Item, Order, Setup, Try};
use crate::verdict::Check;

/// How many refusals of each kind are kept.
const REFUSALS_KEPT: u32 = 10_000;

/// The requests in flight, and the answers that are not in the [`Books`] yet.
#[derive(Default)]
pub struct Tape {
    in_flight: HashMap<u32, Purchase>,
    answered: Vec<Purchase>,
    sold_outs: u32,
    limits_reached: u32,
    /// How many purchases so far have an order, or may have.
    pub kept: u64,
}

/// What buyers were told and what is stored, as far as both have been read.
pub struct Books {
    setup: Setup,
    answered: Vec<Purchase>,
    /// Whatever was asked or answered while the orders were read may be among them, or not.
    in_doubt: Vec<Purchase>,
    orders: Vec<Stored>,
    adds_up: Check,
}

impl Tape {
    pub fn ask(&mut self, row: &Try) {
        self.in_flight.insert(row.purchase, row.into());
    }

    pub fn answer(&mut self, row: &Try) {
        self.in_flight.remove(&row.purchase);
        let is_early = |seen: &mut u32| {
            *seen = seen.saturating_add(1);
            *seen <= REFUSALS_KEPT
        };
        let matters = match row.answer {
            Answer::Busy | Answer::Rejected => false,
            // A replay: the try that made the order has an entry of its own.
            Answer::Sold if row.status == 200 => false,
            Answer::SoldOut => is_early(&mut self.sold_outs),
            Answer::LimitReached => is_early(&mut self.limits_reached),
            Answer::Sold | Answer::Unknown => {
                self.kept += 1;
                true
            }
        };
        self.answered.extend(matters.then(|| Purchase::from(row)));
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }
}

impl Books {
    pub fn new(stock: u64) -> Self {
        Self {
            setup: Setup { items: 1, stock, per_buyer_limit: 1, ..Setup::default() },
            answered: Vec::new(),
            in_doubt: Vec::new(),
            orders: Vec::new(),
            adds_up: Check::skipped(STOCK_ADDS_UP, "the stock has not stood still yet"),
        }
    }

    /// Call before reading the orders: these answers must all be borne out by them.
    pub fn take_answers(&mut self, tape: &mut Tape) {
        self.answered.append(&mut tape.answered);
    }

    /// Replaces the orders from number `first` on, and returns how many there now are.
    pub fn store(&mut self, first: usize, orders: &[Order]) -> usize {
        self.orders.truncate(first);
        self.orders.extend(orders.iter().map(Stored::from));
        self.orders.len()
    }

    /// Call after reading the orders, with the item if it stood still throughout.
    pub fn close(&mut self, tape: &Tape, still: Option<Item>) {
        let later =
            tape.answered.iter().filter(|p| matches!(p.answer, Answer::Sold | Answer::Unknown));
        let doubt =
            |purchase: &Purchase| Purchase { answer: Answer::Unknown, order: 0, ..*purchase };
        self.in_doubt = later.chain(tape.in_flight.values()).map(doubt).collect();
        if let Some(item) = still {
            self.adds_up = stock::adds_up(&self.setup, &[item], &self.orders);
        }
    }

    /// Sorts copies, so that more can be added afterwards.
    pub fn checks(&self) -> Vec<Check> {
        let mut purchases = [&self.answered[..], &self.in_doubt].concat();
        let mut orders = self.orders.clone();
        let second_order = Check::new(super::ONE_ORDER_PER_KEY).examined(orders.len());
        let by_buyer = buyers::check(&self.setup, &mut purchases, &mut orders, second_order);
        let by_item = [
            stock::no_oversell(&self.setup, &purchases, &orders),
            stock::true_sell_out(&self.setup, &purchases, &mut orders),
            self.adds_up.clone(),
        ];
        by_item.into_iter().chain(by_buyer).collect()
    }

    /// The buyers' word alone can show an oversell.
    pub fn check_promises(&self) -> Check {
        stock::no_oversell(&self.setup, &self.answered, &[])
    }
}

#[cfg(test)]
mod tests {
    use super::super::{NO_OVERSELL, REFUSALS_STORE_NOTHING, SALES_STORED, TRUE_SELL_OUT};
    use super::*;

    fn told(buyer: u32, answer: Answer) -> Try {
        Try { done_us: 1_000, answer, order: buyer.to_string(), ..Try::sent(buyer, buyer, 0) }
    }

    /// A sale of two units: answers before the reading, the orders read, and answers during it.
    fn violated(before: &[Answer], stored: &[u32], during: &[Option<Answer>]) -> Vec<String> {
        let (mut tape, mut books) = (Tape::default(), Books::new(2));
        (0..).zip(before).for_each(|(buyer, &answer)| tape.answer(&told(buyer, answer)));
        books.take_answers(&mut tape);
        let order = |&buyer: &u32| Order { item: 1, buyer, quantity: 1, order: buyer.to_string() };
        books.store(0, &stored.iter().map(order).collect::<Vec<_>>());
        for (buyer, answer) in (before.len() as u32..).zip(during) {
            tape.ask(&told(buyer, Answer::Unknown));
            answer.iter().for_each(|&answer| tape.answer(&told(buyer, answer)));
        }
        books.close(&tape, None);
        books.checks().into_iter().filter(|check| check.violations > 0).map(|c| c.name).collect()
    }

    #[test]
    fn purchases_that_overlap_the_reading_may_be_stored_or_not() {
        for stored in [&[0][..], &[0, 1], &[0, 2]] {
            assert!(violated(&[Answer::Sold], stored, &[Some(Answer::Sold), None]).is_empty());
        }
    }

    #[test]
    fn answers_given_before_the_reading_must_be_borne_out() {
        assert_eq!(violated(&[Answer::Sold], &[], &[]), [SALES_STORED]);
        assert_eq!(violated(&[Answer::Busy], &[0], &[]), [REFUSALS_STORE_NOTHING]);
        assert_eq!(violated(&[Answer::Sold, Answer::SoldOut], &[0], &[]), [TRUE_SELL_OUT]);
        assert_eq!(violated(&[Answer::Sold; 3], &[0, 1, 2], &[]), [NO_OVERSELL]);
    }

    #[test]
    fn endless_refusals_take_no_more_memory() {
        let mut tape = Tape::default();
        for buyer in 0..3 * REFUSALS_KEPT {
            tape.answer(&told(buyer, Answer::SoldOut));
            tape.answer(&told(buyer, Answer::Busy));
        }
        assert_eq!(tape.answered.len(), REFUSALS_KEPT as usize);
    }
}
