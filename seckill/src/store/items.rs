//! Creating, reading, restocking and removing items. None of it needs the item's lock: each
//! change gives the item a new version, so a sale that was decided before it is decided again.

use std::str::FromStr;
use std::sync::LazyLock;

use futures_util::future::{join_all, try_join_all};
use jiff::Timestamp;
use redis::Value;

use super::Store;
use super::keys::{ItemKeys, Partition};
use super::script::{CLOCK, Script, script};
use crate::error::{Error, Result};
use crate::item::{Item, Summary, Terms};
use crate::limits;
use crate::order::Nonce;

/// The version of the stored layout.
pub const FORMAT: u32 = 1;
pub const ITEM_FIELDS: [&str; 12] = [
    "format",
    "first_stock",
    "per_buyer_limit",
    "opens_at_ms",
    "closes_at_ms",
    "anonymous",
    "notify",
    "stock",
    "total",
    "version",
    "created",
    "textbook",
];
const READ_TOGETHER: usize = 256;

static CREATE: LazyLock<Script> = script!(CLOCK, include_str!("lua/create.lua"));
static RESTOCK: LazyLock<Script> = script!(include_str!("lua/restock.lua"));
static REMOVE: LazyLock<Script> = script!(include_str!("lua/remove.lua"));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Created {
    Now,
    Before,
}

impl Store {
    /// Creates the item, or finds it with the same terms. It never resets one.
    pub async fn create(&self, name: &str, terms: Terms) -> Result<(Created, Summary)> {
        limits::item_name(name)?;
        let (terms, keys, id) = (terms.checked()?, self.keys(name), Nonce::random());
        let deadline_ms = self.clock_ms(&keys).await? + self.timeout.as_millis();
        let time = |field, time: Option<Timestamp>| time.map(|time| (field, time.as_millisecond()));
        let write = CREATE
            .call(&[&keys.state, &keys.orders, &keys.partition.items()])
            .arg((name, deadline_ms))
            .arg(("format", FORMAT))
            .arg(&[("version", id.as_str()), ("created", id.as_str())])
            .arg(&["stock", "total", "first_stock"].map(|field| (field, terms.stock)))
            .arg(("per_buyer_limit", terms.per_buyer_limit))
            .arg(&[("anonymous", terms.anonymous), ("notify", terms.notify)])
            .arg(time("opens_at_ms", terms.opens_at))
            .arg(time("closes_at_ms", terms.closes_at));
        let item = match &*self.change::<String>(&keys, write).await? {
            "exists" => self.item(&keys).await.map_err(Error::after_change),
            "late" => Err(Error::out_of_time()),
            _ => Err(Error::Conflict("this name has orders whose item is missing: remove it")),
        }?;
        if item.terms != terms {
            return Err(Error::Conflict("this item exists with different terms"));
        }
        Ok((if item.created == id { Created::Now } else { Created::Before }, item.summary(name)))
    }

    pub async fn item(&self, keys: &ItemKeys) -> Result<Item> {
        let (values,): (Vec<Value>,) =
            self.query(redis::pipe().cmd("HMGET").arg(&keys.state).arg(&ITEM_FIELDS)).await?;
        let mut item = parse_item(&mut values.into_iter())?;
        if item.sold_by_textbook {
            let (stock,) = self.query(redis::pipe().get(keys.textbook_stock())).await?;
            item.stock = required(stock, "the textbook stock")?;
        }
        Ok(item)
    }

    pub async fn summary(&self, name: &str) -> Result<Summary> {
        Ok(self.item(&self.keys(name)).await?.summary(name))
    }

    /// Every item, by name.
    pub async fn list(&self) -> Result<Vec<Summary>> {
        let partitions = Partition::all().map(async |partition| {
            self.query::<(Vec<String>,)>(redis::pipe().smembers(partition.items())).await
        });
        let mut names: Vec<_> =
            try_join_all(partitions).await?.into_iter().flat_map(|(names,)| names).collect();
        names.sort();
        let mut items = Vec::with_capacity(names.len());
        for names in names.chunks(READ_TOGETHER) {
            let reads = join_all(names.iter().map(|name| self.summary(name))).await;
            for (name, read) in names.iter().zip(reads) {
                match read {
                    Err(Error::NoSuchItem) => {} // removed meanwhile
                    Err(Error::Unreadable(why)) => {
                        return Err(Error::Unreadable(format!("{name}: {why}")));
                    }
                    read => items.push(read?),
                }
            }
        }
        Ok(items)
    }

    /// Adds units, once for each `key`.
    pub async fn restock(&self, name: &str, units: u64, key: Option<String>) -> Result<Summary> {
        limits::number("the units to add", units, 1..=limits::MOST_STOCK)?;
        let (keys, version) = (self.keys(name), Nonce::random());
        // A write may be sent twice, so it needs a key even when the user gives none.
        let key = key.as_deref().unwrap_or(version.as_str());
        limits::id("the key", key)?;
        let created = self.item(&keys).await?.created;
        let write = RESTOCK
            .call(&[&keys.state])
            .arg((format!("restock:{key}"), units, limits::MOST_STOCK))
            .arg((created.as_str(), version.as_str(), keys.textbook_stock()));
        match &*self.change::<String>(&keys, write).await? {
            "added" => self.summary(name).await.map_err(Error::after_change),
            "key_reused" => Err(Error::KeyReused),
            "too_many" => {
                Err(Error::Invalid(format!("an item's total cannot pass {}", limits::MOST_STOCK)))
            }
            _ => Err(Error::NoSuchItem),
        }
    }

    /// Removes the item and all its records. Of its events, only those already picked up go out.
    pub async fn remove(&self, name: &str, with_orders: bool) -> Result<()> {
        let keys = self.keys(name);
        let (exists, created): (bool, Option<String>) = self
            .query(redis::pipe().exists(&[&keys.state, &keys.orders]).hget(&keys.state, "created"))
            .await?;
        if !exists {
            return Err(Error::NoSuchItem);
        }
        let write = REMOVE
            .call(&[&keys.state, &keys.orders, &keys.partition.items(), &keys.outbox])
            .arg((name, created.unwrap_or_default(), with_orders, keys.textbook_stock()));
        let removed: bool = self.change(&keys, write).await?;
        removed.then_some(()).ok_or(Error::Conflict(
            "this item has orders: to remove them too, use ?with_orders=true or --with-orders",
        ))
    }

    /// The time on the item's server. On a cluster, it is the key that takes the question there.
    async fn clock_ms(&self, keys: &ItemKeys) -> Result<u128> {
        let (_, (seconds, micros)): (bool, (u128, u128)) =
            self.query(redis::pipe().exists(&keys.state).cmd("TIME")).await?;
        Ok(seconds * 1000 + micros / 1000)
    }
}

/// Takes the values of [`ITEM_FIELDS`]. A missing stock is an error, and never zero.
pub fn parse_item(values: &mut impl Iterator<Item = Value>) -> Result<Item> {
    match text::<u32>(values.next(), "format")? {
        Some(FORMAT) => {}
        Some(other) => {
            return Err(Error::Unreadable(format!("its format is {other}, and not {FORMAT}")));
        }
        None => return Err(Error::NoSuchItem),
    }
    let time = |value, what| {
        let time = text(value, what)?.map(Timestamp::from_millisecond).transpose();
        time.map_err(|_| damaged(what))
    };
    Ok(Item {
        terms: Terms {
            stock: required(values.next(), "first_stock")?,
            per_buyer_limit: required(values.next(), "per_buyer_limit")?,
            opens_at: time(values.next(), "opens_at_ms")?,
            closes_at: time(values.next(), "closes_at_ms")?,
            anonymous: required::<u8>(values.next(), "anonymous")? == 1,
            notify: required::<u8>(values.next(), "notify")? == 1,
        },
        stock: required(values.next(), "stock")?,
        total: required(values.next(), "total")?,
        version: required(values.next(), "version")?,
        created: required(values.next(), "created")?,
        sold_by_textbook: text::<u8>(values.next(), "textbook")?.is_some(),
    })
}

/// Parses a stored value, which may be absent.
pub fn text<T: FromStr>(value: Option<Value>, what: &str) -> Result<Option<T>> {
    let Some(Value::BulkString(bytes)) = value else { return Ok(None) };
    let parsed = str::from_utf8(&bytes).ok().and_then(|text| text.parse().ok());
    parsed.map(Some).ok_or_else(|| damaged(what))
}

fn required<T: FromStr>(value: Option<Value>, what: &str) -> Result<T> {
    text(value, what)?.ok_or_else(|| damaged(what))
}

pub fn damaged(what: &str) -> Error {
    Error::Unreadable(format!("{what} is missing or damaged"))
}
