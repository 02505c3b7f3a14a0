//! The sale's data in Redis.
//!
//! Every change is one Lua script, so it is atomic, and every script is safe to send twice. A
//! change is reported only once it is on disk and on the replicas. A read may see a change that
//! is not yet on the replicas, so nothing confirms an order from a read alone.

mod durability;
mod items;
mod keys;
mod orders;
mod outbox;
mod rounds;
mod sales;
mod script;
mod writer;

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use baton_common::redis::Redis;
use baton_common::url::StoreUrl;
use futures_util::future::try_join_all;
use redis::{FromRedisValue, Pipeline, Value};
use tokio::time::Instant;

pub use self::durability::Durability;
pub use self::items::{Created, FORMAT};
use self::keys::Partition;
pub use self::keys::{ItemKeys, buyer_field, key_field};
pub use self::orders::{Page, lines};
pub use self::outbox::{Claimed, Outbox};
pub use self::sales::{Commit, Condition, Fence, sale_write};
pub(crate) use self::script::{CLOCK, SALE, Script, Write, script};
use self::writer::{Writer, Written};
use crate::error::Result;

/// A connection that broke while idle fails one read, and is then made again.
const READ_RETRY: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(10)).with_max_times(1);

pub struct Store {
    /// For reads, which must not queue behind a `WAIT`.
    redis: Redis,
    /// The writer of each partition. Off a cluster they are all the same one.
    writers: Vec<Writer>,
    timeout: Duration,
}

impl Store {
    /// `timeout` is how long one request may take, with all of its retries.
    pub async fn connect(
        url: &StoreUrl,
        durability: Durability,
        timeout: Duration,
    ) -> Result<Self> {
        let redis = Redis::connect(url).await?;
        let start = |partition| Writer::start(&redis, partition, durability);
        let writers = if redis.is_cluster() {
            Partition::all().map(start).collect()
        } else {
            vec![start(Partition::FIRST); Partition::all().count()]
        };
        Ok(Self { redis, writers, timeout })
    }

    /// Whether an order could be stored safely now, on every shard.
    pub async fn check(&self) -> Result<()> {
        let checks = self.distinct_writers().map(|writer| writer.check(self.deadline()));
        try_join_all(checks).await.map(drop)
    }

    /// The deadline of a request that starts now.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    pub fn keys(&self, name: &str) -> ItemKeys {
        let partition = Partition::of(name);
        ItemKeys::new(name, partition, self.writers[partition.index()].home)
    }

    /// A plain connection, with none of the store's guarantees.
    pub fn connection(&self) -> Redis {
        self.redis.clone()
    }

    /// Makes a change to an item, sending it again until its fate is known or time is up.
    pub async fn write(&self, item: &ItemKeys, write: Write, deadline: Instant) -> Result<Written> {
        self.writer(item).send(write, deadline).await
    }

    /// [`write`](Self::write), for a request that makes only this change.
    pub async fn change<T: FromRedisValue>(&self, item: &ItemKeys, write: Write) -> Result<T> {
        self.write(item, write, self.deadline()).await?.parse()
    }

    /// A failure to parse the replies is the data's fault, and not a reason to try again.
    async fn query<T: FromRedisValue>(&self, reads: &Pipeline) -> Result<T> {
        let attempt = || async { reads.query_async::<Value>(&mut self.connection()).await };
        let replies = attempt.retry(READ_RETRY).when(|error| !error.is_timeout()).await?;
        Ok(T::from_redis_value(replies)?)
    }

    fn writer(&self, item: &ItemKeys) -> &Writer {
        &self.writers[item.partition.index()]
    }

    fn distinct_writers(&self) -> impl Iterator<Item = &Writer> {
        self.writers.chunk_by(|one, next| one.home == next.home).flat_map(<[_]>::first)
    }
}
