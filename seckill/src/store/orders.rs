//! Listing and cancelling orders.
//!
//! A batch is one stream entry, which never changes: its id, and its lines as JSON. So a cursor
//! stays good while the sale goes on, and no order is skipped or listed twice.

use std::sync::LazyLock;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::Store;
use super::items::damaged;
use super::keys::{ItemKeys, buyer_field, cancelled_field, receipt_field};
use super::script::{Script, script};
use crate::error::{Error, Result};
use crate::limits;
use crate::order::{Nonce, Order, OrderId};
use crate::purchase::Purchase;

/// Bounds one read, since each entry may be a whole batch.
const MOST_ENTRIES: usize = 256;

static CANCEL: LazyLock<Script> = script!(include_str!("lua/cancel.lua"));

#[derive(Serialize, ToSchema)]
pub struct Page {
    pub orders: Vec<Order>,
    /// Pass it as `after` for the next page. It is null on the last.
    pub next: Option<String>,
}

/// A place in the stream: an entry's id, and a line of that entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    millisecond: u64,
    sequence: u64,
    line: u32,
}

/// A stream entry: its id, and `["batch", BATCH, "lines", LINES]`.
type Entry = (String, [String; 4]);

struct Line {
    position: Position,
    order: Order,
}

/// The lines of a batch, as they are stored: `[[buyer, quantity], ...]`.
pub fn lines<'a>(sold: impl Iterator<Item = &'a Purchase>) -> Vec<u8> {
    let mut json = serde_json::Serializer::new(Vec::with_capacity(40 * sold.size_hint().0));
    json.collect_seq(sold.map(|purchase| (&purchase.buyer, purchase.quantity)))
        .expect("strings and integers can be written to memory");
    json.into_inner()
}

impl Store {
    /// Up to `limit` orders, oldest first.
    pub async fn orders(&self, name: &str, after: Option<&str>, limit: u64) -> Result<Page> {
        limits::number("limit", limit, limits::PAGE)?;
        let (keys, limit) = (self.keys(name), limit as usize);
        let bad_cursor =
            || Error::Invalid("after must be the `next` of an earlier page".to_owned());
        let after = after.map(|after| Position::parse(after).ok_or_else(bad_cursor)).transpose()?;
        self.item(&keys).await?;

        // One order more than the page tells whether there is another page.
        let mut found: Vec<Line> = Vec::new();
        let mut count = 2;
        while found.len() <= limit {
            let last = found.last().map(|line| line.position).or(after);
            let entries = self.entries(&keys, last.unwrap_or_default(), count).await?;
            let (at_end, mut largest) = (entries.len() < count, 1);
            for entry in entries {
                let lines = parse_entry(entry)?;
                largest = largest.max(lines.len());
                found.extend(lines.into_iter().filter(|line| Some(line.position) > last));
                if found.len() > limit {
                    break;
                }
            }
            if at_end {
                break;
            }
            // A sale starts with small batches and goes on to large ones, so grow by steps.
            let needed = limit.saturating_sub(found.len()) / largest + 2;
            count = needed.min(4 * count).min(MOST_ENTRIES);
        }
        let next = (found.len() > limit).then(|| found[limit - 1].position.cursor());
        found.truncate(limit);
        Ok(Page { orders: self.mark_cancelled(&keys, found).await?, next })
    }

    /// Cancelling an order again changes nothing.
    pub async fn cancel(&self, name: &str, order: &str) -> Result<Order> {
        let keys = self.keys(name);
        if self.item(&keys).await?.sold_by_textbook {
            return Err(Error::SOLD_BY_TEXTBOOK);
        }
        let id: OrderId = order.parse().map_err(|_| Error::NoSuchOrder)?;
        let receipt = receipt_field(id.batch);
        let (entry,): (Option<String>,) =
            self.query(redis::pipe().hget(&keys.state, &receipt)).await?;
        let position = Position::of(&entry.ok_or(Error::NoSuchOrder)?)?;
        let entry = self.entries(&keys, position, 1).await?.pop().ok_or(Error::NoSuchOrder)?;
        let mut orders = parse_entry(entry)?.into_iter().map(|line| line.order);
        let order = orders.find(|order| order.order == id).ok_or(Error::NoSuchOrder)?;

        let write = CANCEL
            .call(&[&keys.state])
            .arg((receipt, cancelled_field(id), buyer_field(&order.buyer), order.quantity))
            .arg(Nonce::random().as_str());
        let exists: bool = self.change(&keys, write).await?;
        exists.then_some(Order { cancelled: true, ..order }).ok_or(Error::NoSuchOrder)
    }

    /// Up to `count` entries, starting with the one that `from` is in.
    async fn entries(&self, keys: &ItemKeys, from: Position, count: usize) -> Result<Vec<Entry>> {
        let start = format!("{}-{}", from.millisecond, from.sequence);
        let (entries,) =
            self.query(redis::pipe().xrange_count(&keys.orders, start, "+", count)).await?;
        Ok(entries)
    }

    async fn mark_cancelled(&self, keys: &ItemKeys, lines: Vec<Line>) -> Result<Vec<Order>> {
        if lines.is_empty() {
            return Ok(Vec::new());
        }
        let fields: Vec<_> = lines.iter().map(|line| cancelled_field(line.order.order)).collect();
        let (marks,): (Vec<bool>,) =
            self.query(redis::pipe().cmd("HMGET").arg(&keys.state).arg(fields)).await?;
        let marked = |(line, cancelled): (Line, _)| Order { cancelled, ..line.order };
        Ok(lines.into_iter().zip(marks).map(marked).collect())
    }
}

fn parse_entry((id, [_, batch, _, lines]): Entry) -> Result<Vec<Line>> {
    let batch = batch.parse().map_err(|_| damaged("a batch's id"))?;
    let lines: Vec<(String, u64)> =
        serde_json::from_str(&lines).map_err(|_| damaged("a batch of orders"))?;
    let first = Position::of(&id)?;
    let at = first.time()?;
    let lines = (0..).zip(lines).map(|(line, (buyer, quantity))| Line {
        position: Position { line, ..first },
        order: Order { order: OrderId { batch, line }, buyer, quantity, at, cancelled: false },
    });
    Ok(lines.collect())
}

impl Position {
    /// The first line of an entry.
    pub fn of(entry: &str) -> Result<Self> {
        Self::parse(&format!("{entry}-0")).ok_or_else(|| damaged("a stream id"))
    }

    /// When the entry was written.
    pub fn time(self) -> Result<Timestamp> {
        Timestamp::from_millisecond(self.millisecond.cast_signed()).map_err(|_| damaged("a time"))
    }

    fn parse(cursor: &str) -> Option<Self> {
        let (millisecond, rest) = cursor.split_once('-')?;
        let (sequence, line) = rest.split_once('-')?;
        Some(Self {
            millisecond: millisecond.parse().ok()?,
            sequence: sequence.parse().ok()?,
            line: line.parse().ok()?,
        })
    }

    fn cursor(self) -> String {
        format!("{}-{}-{}", self.millisecond, self.sequence, self.line)
    }
}
