//! The events of stored orders, kept until a node has delivered them.

use std::sync::LazyLock;
use std::time::Duration;

use baton_common::redis::Redis;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, timeout};

use super::Store;
use super::items::damaged;
use super::orders::Position;
use super::script::{CLOCK, Script, script};
use super::writer::Writer;
use crate::error::{Error, Result};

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
        let claim = CLAIM.call(&[&home.outbox(), &home.due()]).arg((most, loan.as_millis()));
        let (now_ms, events): (i64, Vec<String>) =
            redis::from_redis_value(self.writer.send_once(claim, Instant::now() + loan).await?)?;
        let now = Timestamp::from_millisecond(now_ms).map_err(|_| damaged("the time"))?;
        let claimed = events.into_iter().filter_map(|stored| {
            let event = parse(&stored).inspect_err(|error| tracing::warn!(%error, stored)).ok()?;
            Some(Claimed { event, stored, claimed_at: (now, Instant::now()) })
        });
        Ok(claimed.collect())
    }

    /// Returns when a sale has written a new entry, or after `patience`.
    pub async fn wait_for_sale(&self, patience: Duration) -> Result<()> {
        let outbox = self.writer.home.outbox();
        let mut connection = self.redis.lend(&outbox).await?;
        let mut read = redis::cmd("XREAD");
        read.arg(("COUNT", 1, "BLOCK", patience.as_millis(), "STREAMS", outbox, 0));
        let read = timeout(4 * patience, read.exec_async(&mut connection)).await;
        Ok(read.map_err(|_| Error::Unavailable("Redis did not answer".to_owned()))??)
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
    Ok(Event { item, order, buyer, quantity, at: Position::of(&entry, 0)?.time()? })
}
