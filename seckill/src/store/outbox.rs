//! The events of stored orders, kept until a node has delivered them.
//!
//! A sale only leaves its item a ticket in the outbox. A node that notifies later turns the item's
//! new orders into events, so where none ever does, no order is stored twice.

use std::sync::LazyLock;
use std::time::Duration;

use baton_common::redis::Redis;
use futures_util::future::join_all;
use jiff::Timestamp;
use redis::streams::StreamReadReply;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::Store;
use super::items::damaged;
use super::keys::{ItemKeys, Partition};
use super::orders::Position;
use super::script::{CLOCK, Script, script};
use super::writer::Writer;
use crate::error::{Error, Result};

/// Events that are kept ready for a first try. Later orders wait in their item's stream.
const ENOUGH_READY: usize = 512;
const ITEMS_AT_ONCE: usize = 64;
const REDIS_PATIENCE: Duration = Duration::from_secs(2);

static OPEN: LazyLock<Script> = script!(include_str!("lua/open_events.lua"));
static CLAIM: LazyLock<Script> = script!(CLOCK, include_str!("lua/claim_events.lua"));

/// There is one outbox on a single server, and one for each partition on a cluster.
#[derive(Clone)]
pub struct Outbox {
    redis: Redis,
    writer: Writer,
}

/// What a receiver is sent.
#[derive(Serialize)]
pub struct Event {
    pub item: String,
    pub order: String,
    pub buyer: String,
    pub quantity: u64,
    pub at: Timestamp,
}

/// An event on loan to this node.
pub struct Claimed {
    pub event: Event,
    stored: String,
    /// Redis's clock and ours, when the loan began.
    claimed_at: (Timestamp, Instant),
}

impl Store {
    pub fn outboxes(&self) -> impl Iterator<Item = Outbox> {
        self.distinct_writers()
            .map(|writer| Outbox { redis: self.connection(), writer: writer.clone() })
    }
}

impl Outbox {
    /// The claim is a write, so it waits for the replicas: no receiver hears of an order that a
    /// failover could still take back.
    pub async fn claim(&self, most: usize, loan: Duration) -> Result<Vec<Claimed>> {
        let home = self.writer.home;
        let claim = CLAIM.call(&[&home.due()]).arg((most, loan.as_millis()));
        let (now_ms, events): (i64, Vec<String>) =
            redis::from_redis_value(self.writer.send_once(claim, Instant::now() + loan).await?)?;
        let now = Timestamp::from_millisecond(now_ms).map_err(|_| damaged("the time"))?;
        let claimed = events.into_iter().filter_map(|stored| {
            let event = parse(&stored).inspect_err(|error| tracing::warn!(%error, stored)).ok()?;
            Some(Claimed { event, stored, claimed_at: (now, Instant::now()) })
        });
        Ok(claimed.collect())
    }

    /// Makes events of new orders. With a `patience`, waits that long for there to be any.
    pub async fn open_new_orders(&self, patience: Option<Duration>) -> Result<()> {
        let (home, outbox) = (self.writer.home, self.writer.home.outbox());
        let mut read = redis::cmd("XREAD");
        read.arg(patience.map(|patience| ("BLOCK", patience.as_millis())));
        read.arg(("COUNT", ITEMS_AT_ONCE, "STREAMS", &outbox, 0));
        let mut connection = self.redis.lend(&outbox).await?;
        let deadline = Instant::now() + patience.unwrap_or_default() + REDIS_PATIENCE;
        let read = timeout_at(deadline, read.query_async(&mut connection)).await;
        let read: Option<StreamReadReply> =
            read.map_err(|_| Error::Unavailable("Redis did not answer".to_owned()))??;

        let tickets = read.into_iter().flat_map(|read| read.keys).flat_map(|stream| stream.ids);
        let opens = tickets.map(|ticket| {
            let name: String = ticket.get("item").unwrap_or_default();
            let item = ItemKeys::new(&name, Partition::of(&name), home);
            let open = OPEN.call(&[&item.state, &item.orders, &outbox, &home.due()]);
            self.writer.send_once(open.arg((name, ticket.id, ENOUGH_READY)), deadline)
        });
        join_all(opens).await.into_iter().try_for_each(|opened| opened.map(drop))
    }

    /// How many events are undelivered, and how many items have orders that are not yet events.
    pub async fn backlog(&self) -> Result<(i64, i64)> {
        let (home, mut redis) = (self.writer.home, self.redis.clone());
        Ok(redis::pipe().zcard(home.due()).xlen(home.outbox()).query_async(&mut redis).await?)
    }

    /// If this write is lost, the event is only delivered again.
    pub async fn delivered(&self, claimed: &Claimed) -> Result<()> {
        let remove = redis::Cmd::zrem(self.writer.home.due(), &claimed.stored);
        Ok(remove.exec_async(&mut self.redis.clone()).await?)
    }

    pub async fn postpone(&self, claimed: &Claimed, delay: Duration) -> Result<()> {
        let (then, since) = claimed.claimed_at;
        let due_ms = then.as_millisecond() + (since.elapsed() + delay).as_millis() as i64;
        let mut postpone = redis::cmd("ZADD");
        postpone.arg((self.writer.home.due(), "XX", due_ms, &claimed.stored));
        Ok(postpone.exec_async(&mut self.redis.clone()).await?)
    }
}

impl Claimed {
    /// How long the event had waited when it was claimed.
    pub fn age(&self) -> Duration {
        self.claimed_at.0.duration_since(self.event.at).try_into().unwrap_or_default()
    }
}

fn parse(stored: &str) -> Result<Event> {
    let (item, order, buyer, quantity, entry): (_, _, _, _, String) =
        serde_json::from_str(stored).map_err(|_| damaged("an event"))?;
    Ok(Event { item, order, buyer, quantity, at: Position::of(&entry)?.time()? })
}
