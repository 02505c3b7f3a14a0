//! Is this history of a sale valid?
//!
//! A purchase is judged over all its tries, and one whose outcome is unknown may have an order or
//! not, so a correct server raises no alarm. It takes one pass and two sorts, and keeps 40 bytes for
//! each purchase and 24 for each order.

mod books;
mod buyers;
mod figures;
mod ledger;
mod stock;
#[cfg(test)]
mod tests;

pub(super) use self::books::{Books, Tape};
use self::figures::Figures;
pub(super) use self::figures::REPLAYED;
use self::ledger::{Ledger, Stored, fingerprint};
use super::history::{
    ITEMS, Item, MOST_ITEMS, NOTICES, Notice, ORDERS, Order, SETUP, Setup, TRIES, Try,
};
use crate::judge::Findings;
use crate::run::History;
use crate::verdict::{Check, Counterexample};
use crate::{Result, text};

/// The name of the check that an oversell violates.
pub const NO_OVERSELL: &str = "no oversell";
const TRUE_SELL_OUT: &str = "no \"sold out\" while stock remained";
const STOCK_ADDS_UP: &str = "stock plus sold equals total";
const SALES_STORED: &str = "every acknowledged order is stored";
const REFUSALS_STORE_NOTHING: &str = "no order for a refused request";
const ONE_ORDER_PER_KEY: &str = "one order per key";
const BUYER_LIMITS: &str = "buyer limits hold";
const NOTIFIED: &str = "every order is notified";

/// Reads a saved sale, and checks it.
pub fn examine(history: &History) -> Result<Findings> {
    let setup: Setup = history.load_json(SETUP)?;
    history.require(setup.items.max(setup.drops) <= MOST_ITEMS, "it has impossibly many items")?;
    let mut figures = Figures::new(&setup, &history.manifest()?);
    let mut ledger = Ledger::new(&setup)?;
    for row in history.rows::<Try>(TRIES)? {
        let row = row?;
        figures.add(&row, ledger.add(&row)?)?;
    }
    let mut findings = figures.into_findings();
    if let Some(why) = &setup.unread {
        findings.checks = without_orders(&setup, ledger, why);
        return Ok(findings);
    }

    let items: Vec<Item> = history.load(ITEMS)?;
    let mut orders = ledger::with_room_for(setup.orders)?;
    for row in history.rows::<Order>(ORDERS)? {
        orders.push(Stored::from(&row?));
    }
    let notified = match setup.notifies {
        true => notified(&orders, history.rows(NOTICES)?)?,
        false => Check::skipped(NOTIFIED, "notifications were off"),
    };
    let units: u64 = orders.iter().map(|order| u64::from(order.quantity)).sum();
    let left = items.iter().map(|item| item.stock as f64).sum();
    let stored = format!(
        "{} in {}",
        text::plural(units, "unit"),
        text::plural(orders.len() as u64, "order")
    );
    findings
        .facts
        .insert(0, ("stored".to_owned(), format!("{stored}; {} left", text::number(left))));
    findings.checks = with_orders(&setup, ledger, &items, orders);
    findings.checks.push(notified);
    Ok(findings)
}

fn with_orders(
    setup: &Setup,
    ledger: Ledger,
    items: &[Item],
    mut orders: Vec<Stored>,
) -> Vec<Check> {
    let Ledger { mut purchases, one_order_per_key, .. } = ledger;
    let by_buyer = buyers::check(setup, &mut purchases, &mut orders, one_order_per_key);
    let by_item = [
        stock::no_oversell(setup, &purchases, &orders),
        stock::true_sell_out(setup, &purchases, &mut orders),
        stock::adds_up(setup, items, &orders),
    ];
    by_item.into_iter().chain(by_buyer).collect()
}

/// The buyers' word alone can show an oversell or a second order, but can clear nothing.
fn without_orders(setup: &Setup, ledger: Ledger, why: &str) -> Vec<Check> {
    let shown = [stock::no_oversell(setup, &ledger.purchases, &[]), ledger.one_order_per_key];
    let unmade = Check::unmade("the orders agree with the answers", why);
    shown.into_iter().filter(|check| check.violations > 0).chain([unmade]).collect()
}

fn notified(orders: &[Stored], notices: impl Iterator<Item = Result<Notice>>) -> Result<Check> {
    let notices =
        notices.map(|notice| notice.map(|notice| fingerprint(notice.item, &notice.order)));
    let mut notices = notices.collect::<Result<Vec<_>>>()?;
    notices.sort_unstable();
    let mut check = Check::new(NOTIFIED).examined(orders.len());
    for Stored { item, buyer, .. } in
        orders.iter().filter(|o| notices.binary_search(&o.order).is_err())
    {
        check.violated(|| {
            Counterexample::new(format!(
                "the receiver never heard of b{buyer}'s order of item {item}"
            ))
        });
    }
    Ok(check)
}
