//! The two steps of a sale under a lock: read a view, and commit the decision made from it.
//!
//! The lock makes a refused commit rare. It is the commit's own checks that make overselling
//! impossible, whoever believes that they hold the lock.

use std::sync::LazyLock;

use baton_lock::{Guard, fence};
use jiff::Timestamp;
use redis::{Cmd, Value};
use tokio::time::Instant;

use super::Store;
use super::items::{ITEM_FIELDS, parse_item, text};
use super::keys::{ItemKeys, buyer_field, key_field, receipt_field};
use super::orders::lines;
use super::script::{CLOCK, SALE, Script, Write, script};
use crate::error::{Error, Result};
use crate::order::{Earlier, Nonce};
use crate::purchase::{Outcome, Purchase};
use crate::rules::{Decision, History, View};

const DECISION: &str = include_str!("lua/decision.lua");
static COMMIT: LazyLock<Script> =
    script!(fence::LUA, CLOCK, SALE, DECISION, include_str!("lua/commit.lua"));
static COMMIT_BUYER: LazyLock<Script> =
    script!(fence::LUA, CLOCK, SALE, DECISION, include_str!("lua/commit_buyer.lua"));

/// What must still be true for a commit to apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    /// Nothing about the item has changed.
    SameVersion,
    /// The one buyer's records have not changed, and the stock still suffices.
    SameBuyer,
}

/// Redis's answer to a commit. A refused commit did not apply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    Stored,
    /// The view is out of date. Read again.
    Changed,
    /// A later holder of the lock has been here. Take the lock again.
    Fenced,
}

/// What a commit shows of its lock.
pub struct Fence {
    /// Tokens compare only within one lock of one issuer.
    scope: String,
    token: u64,
}

impl Fence {
    /// `store` tells apart lock stores of one kind, whose counters are unrelated.
    pub fn new(guard: &Guard, store: &str) -> Self {
        let scope = [guard.issuer(), ":", store, ":", guard.name()].concat();
        Self { scope, token: guard.token() }
    }
}

impl Store {
    /// Reads the item and each purchase's history, as they were at one instant.
    pub async fn read(&self, item: &ItemKeys, purchases: &[Purchase]) -> Result<View> {
        let mut fields = Cmd::with_capacity(16 + 2 * purchases.len(), 256 + 64 * purchases.len());
        fields.arg("HMGET").arg(&item.state).arg(&ITEM_FIELDS);
        for Purchase { buyer, key, .. } in purchases {
            fields.arg(buyer_field(buyer)).arg(key.as_ref().map(|key| key_field(buyer, key)));
        }
        let (values, (seconds, micros)): (Vec<Value>, (i64, i32)) =
            self.query(redis::pipe().add_command(fields).cmd("TIME")).await?;

        let mut values = values.into_iter();
        let item = parse_item(&mut values)?;
        if item.sold_by_textbook {
            return Err(Error::SOLD_BY_TEXTBOOK);
        }
        let histories = purchases.iter().map(|purchase| {
            let bought = text(values.next(), "a buyer's count")?.unwrap_or(0);
            let earlier = purchase.key.as_ref().and_then(|_| values.next());
            Ok(History { bought, earlier: text(earlier, "an idempotency record")? })
        });
        let now = Timestamp::new(seconds, micros * 1000)
            .map_err(|error| Error::Unavailable(format!("Redis's clock: {error}")))?;
        Ok(View { item, now, histories: Some(histories.collect::<Result<_>>()?) })
    }

    /// Stores the stock, orders, buyers' counts, idempotency records, event and receipt at once.
    pub async fn commit(
        &self,
        item: &ItemKeys,
        (view, decision): (&View, &Decision<'_>),
        (fence, condition): (Fence, Condition),
        deadline: Instant,
    ) -> Result<Commit> {
        let (script, expected) = match condition {
            Condition::SameVersion => (&COMMIT, view.item.version),
            Condition::SameBuyer => (&COMMIT_BUYER, view.item.created),
        };
        let sold = decision.sales.iter().map(|sale| sale.purchase);
        let mut write = sale_write(script, item, decision.batch, sold)
            .arg(expected.as_str())
            .arg(decision.units)
            .optional(view.item.terms.closes_at.map(Timestamp::as_millisecond))
            .arg(view.item.terms.notify)
            .arg(view.is_guess())
            .arg((fence.scope, fence.token))
            .followed_up();
        for sale in &decision.sales {
            let Purchase { buyer, key, quantity, .. } = sale.purchase;
            write = write.arg(buyer_field(buyer)).arg(sale.bought);
            if let Some(key) = key {
                let record = Earlier { order: sale.order, quantity: *quantity };
                write = write.arg(key_field(buyer, key)).arg(record.to_string());
            }
        }
        let written = self.write(item, write, deadline).await?;
        // A version never returns, so what refused this copy will refuse an earlier one that is
        // still on its way. Stock does return.
        let refusal_is_final = !written.resent || condition == Condition::SameVersion;
        match &*written.parse::<String>()? {
            "stored" => Ok(Commit::Stored),
            "fenced" => Ok(Commit::Fenced),
            _ if refusal_is_final => Ok(Commit::Changed),
            _ => Err(Error::unanswered_copy()),
        }
    }

    /// Stands behind answers that were decided from a read alone. An order that the read found may
    /// be the very one whose `WAIT` fell short, and so may the one that took the last unit.
    pub async fn confirm(
        &self,
        item: &ItemKeys,
        outcomes: &[Outcome],
        deadline: Instant,
    ) -> Result<()> {
        let orders = outcomes.iter().filter_map(|outcome| outcome.order());
        let receipts: Vec<_> = orders.map(|order| receipt_field(order.batch)).collect();
        if receipts.is_empty() {
            let writer = self.writer(item);
            return if writer.seems_fit() { Ok(()) } else { writer.check(deadline).await };
        }
        let lookup = Write::command(redis::cmd("HMGET")).arg(&item.state).arg(receipts);
        let found = self.write(item, lookup, deadline).await.map_err(Error::after_change)?;
        if found.parse::<Vec<Value>>()?.contains(&Value::Nil) {
            return Err(Error::InDoubt("the order went between two reads".to_owned()));
        }
        Ok(())
    }
}

/// Begins the call of a script that starts with `sale.lua`.
pub fn sale_write<'a>(
    script: &'static Script,
    item: &ItemKeys,
    batch: Nonce,
    sold: impl Iterator<Item = &'a Purchase>,
) -> Write {
    let keys = [&*item.state, &item.orders, &item.outbox];
    script.call(&keys).arg(&item.name).arg(batch.as_str()).arg(lines(sold))
}
