//! Holds each item's stock against what was sold of it.

use foldhash::HashMap;

use super::ledger::{Purchase, Stored};
use super::{NO_OVERSELL, STOCK_ADDS_UP, TRUE_SELL_OUT};
use crate::sale::history::{Answer, Item, Setup};
use crate::text::{count, plural};
use crate::verdict::{Check, Counterexample};

/// An order counts whether it was stored or only promised.
pub fn no_oversell(setup: &Setup, purchases: &[Purchase], orders: &[Stored]) -> Check {
    let sales = || purchases.iter().filter(|purchase| purchase.answer == Answer::Sold);
    let promised = units_by_item(sales().map(|sale| (sale.item, sale.quantity.into())));
    let stored = units_by_item(orders.iter().map(|order| (order.item, order.quantity)));
    let mut check = Check::new(NO_OVERSELL).examined(orders.len());
    for item in setup.all_items() {
        let units = promised.get(&item).max(stored.get(&item)).copied().unwrap_or_default();
        if units > setup.stock_of(item) {
            check.violated(|| {
                oversold(
                    item,
                    setup.stock_of(item),
                    units,
                    sales().filter(|sale| sale.item == item),
                )
            });
        }
    }
    check
}

/// Stock only falls, so "sold out" is true if it could be so when the answer came: that is, if
/// every order that might have been made by then had been.
pub fn true_sell_out(setup: &Setup, purchases: &[Purchase], orders: &mut [Stored]) -> Check {
    let refusals = || purchases.iter().filter(|purchase| purchase.answer == Answer::SoldOut);
    let mut check = Check::new(TRUE_SELL_OUT).examined(refusals().count());
    if check.examined == 0 {
        return check;
    }
    orders.sort_unstable_by_key(|order| (order.item, order.earliest_ms));
    // For each item, the most that can have been sold by each millisecond.
    let mut most_sold: HashMap<u32, Vec<(u32, u64)>> = HashMap::default();
    for same in orders.chunk_by(|a, b| (a.item, a.earliest_ms) == (b.item, b.earliest_ms)) {
        let steps = most_sold.entry(same[0].item).or_default();
        let before = steps.last().map_or(0, |&(_, units)| units);
        let units: u64 = same.iter().map(|order| u64::from(order.quantity)).sum();
        steps.push((same[0].earliest_ms, before + units));
    }
    for refusal in refusals() {
        let steps = most_sold.get(&refusal.item).map_or(&[][..], Vec::as_slice);
        let passed = steps.partition_point(|&(ms, _)| u64::from(ms) * 1_000 <= refusal.answered_us);
        let left = setup
            .stock_of(refusal.item)
            .saturating_sub(steps[..passed].last().map_or(0, |&(_, units)| units));
        if left >= refusal.quantity.into() {
            check.violated(|| {
                let summary =
                    format!("item {} still had at least {}", refusal.item, plural(left, "unit"));
                refusal.tell(Counterexample::new(summary))
            });
        }
    }
    check
}

pub fn adds_up(setup: &Setup, items: &[Item], orders: &[Stored]) -> Check {
    let stored = units_by_item(orders.iter().map(|order| (order.item, order.quantity)));
    let mut check = Check::new(STOCK_ADDS_UP).examined(items.len());
    for number in setup.all_items() {
        let sold = stored.get(&number).copied().unwrap_or_default() as i64;
        let total = setup.stock_of(number) as i64;
        let found = items.get(number as usize - 1);
        if found != Some(&Item { total, stock: total - sold, sold }) {
            let says = found.map_or("nothing".to_owned(), |Item { total, stock, sold }| {
                format!("total {total}, sold {sold}, stock {stock}")
            });
            let summary = format!("item {number} began with {total} and has orders for {sold}");
            check.violated(|| Counterexample::new(format!("{summary}; the server says {says}")));
        }
    }
    check
}

/// Shows the sale that took the last unit, and the first one too many.
fn oversold<'a>(
    item: u32,
    stock: u64,
    units: u64,
    sales: impl Iterator<Item = &'a Purchase>,
) -> Counterexample {
    let summary =
        format!("item {item} had {}, and {} were sold", plural(stock, "unit"), count(units));
    let mut story = Counterexample::new(summary);
    let mut sales: Vec<_> = sales.collect();
    sales.sort_unstable_by_key(|sale| sale.answered_us);
    let mut sold = 0;
    for sale in sales {
        sold += u64::from(sale.quantity);
        if sold >= stock {
            let what = format!("sells unit {} of {} to b{}", count(sold), count(stock), sale.buyer);
            story = story.step(sale.answered_us, sale.node(), what);
        }
        if sold > stock {
            return sale.ask(story);
        }
    }
    story
}

fn units_by_item(orders: impl Iterator<Item = (u32, u32)>) -> HashMap<u32, u64> {
    let mut units = HashMap::default();
    for (item, quantity) in orders {
        *units.entry(item).or_default() += u64::from(quantity);
    }
    units
}
