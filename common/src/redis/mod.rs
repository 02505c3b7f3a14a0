//! One Redis connection type for a single server, Sentinel and Cluster.
//!
//! It is multiplexed, and finds the master again after a disconnect, a timeout or `READONLY`.
//! A request that fails may still apply, even after later ones, and on a cluster the client sends
//! requests again by itself: every write must be safe to repeat.

mod sentinel;
mod slots;
mod subscription;
mod topology;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster_async::ClusterConnection;
use redis::{Cmd, Pipeline, RedisError, RedisFuture, RedisResult, ServerErrorKind, Value};
use tokio_util::sync::DropGuard;

pub use self::slots::slot_tag;
pub use self::subscription::{Notice, Subscription};
use self::topology::Topology;
use crate::crew::Crew;
use crate::reconnect::{Live, Reconnecting};
use crate::url::StoreUrl;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection to whichever server is master. Clones share it.
#[derive(Clone)]
pub struct Redis {
    topology: Arc<Topology>,
    link: Arc<Reconnecting<Link>>,
    timeout: Duration,
    crew: Option<Crew>,
}

enum Link {
    Server { connection: MultiplexedConnection, address: String, _driver: Option<DropGuard> },
    Cluster { connection: ClusterConnection, being_replaced: AtomicBool },
}

impl Redis {
    /// Connects now, so that a wrong address, password or certificate shows at start-up.
    pub async fn connect(url: &StoreUrl) -> RedisResult<Self> {
        let mut redis = Self::lazy(url)?;
        let greeted = if redis.is_cluster() {
            // A `PING` would need every master to be up, and would not say why none is.
            let link = redis.in_time(redis.topology.dial_and_wait()).await;
            link.map(|link| drop(redis.link.replace(link)))
        } else {
            redis::cmd("PING").exec_async(&mut redis).await
        };
        greeted.map_err(|error| advised(url, error))?;
        Ok(redis)
    }

    /// Connects at the first request, for a server that may be down just now.
    pub fn lazy(url: &StoreUrl) -> RedisResult<Self> {
        Ok(Self::over(Arc::new(Topology::new(url)?)))
    }

    /// Connects at the first request, with the settings of a client that the program already has.
    pub fn from_client(client: &redis::Client) -> Self {
        Self::over(Arc::new(Topology::of_client(client)))
    }

    /// Another connection to the same store, so that `WAIT` on one does not stall the other.
    pub fn separate(&self) -> Self {
        Self::over(Arc::clone(&self.topology)).with_timeout(self.timeout)
    }

    /// The same store, with its sockets served by `crew`, so that the crew's requests reach them
    /// with no step between tasks. A cluster's or a TLS connection keeps a task of its own.
    pub fn in_crew(&self, crew: &Crew) -> Self {
        let redis = if self.is_cluster() { self.clone() } else { self.separate() };
        Self { crew: Some(crew.clone()), ..redis }
    }

    /// The same connection with another limit on each request. Prefer this to an outer timeout,
    /// which would leave a hung connection in use.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Makes the next request dial again. A connection that only reads never sees `READONLY`,
    /// and so would stay with a master that has been demoted.
    pub fn redial(&self) {
        if let Some(link) = self.link.usable() {
            link.retired.cancel();
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.topology.is_cluster()
    }

    /// Keys with the same slot may share a script or a pipeline. Off a cluster it is always 0.
    pub fn slot_of(&self, key: impl AsRef<[u8]>) -> u16 {
        if self.is_cluster() { slots::of_key(key.as_ref()) } else { 0 }
    }

    /// Lends a pooled connection to the master of `key`, for a blocking read. It has no timeout
    /// and follows no failover: give it back after each use.
    pub async fn lend(&self, key: impl AsRef<[u8]>) -> RedisResult<deadpool_redis::Connection> {
        let slot = self.slot_of(key);
        let owner = self.shards().await?.into_iter().find(|shard| shard.slots.contains(&slot));
        let owner = owner.ok_or_else(|| unreachable("no master serves this key"))?;
        self.in_time(self.topology.lend(&owner.master)).await
    }

    /// Listens to a channel on a connection of its own, through restarts and failovers.
    pub fn subscribe(&self, channel: impl Into<String>) -> Subscription {
        Subscription::start(self.clone(), channel.into())
    }

    fn over(topology: Arc<Topology>) -> Self {
        Self { topology, link: Arc::new(Reconnecting::new()), timeout: DEFAULT_TIMEOUT, crew: None }
    }

    async fn shards(&self) -> RedisResult<Vec<slots::Shard>> {
        if self.is_cluster() {
            slots::shards(&mut self.clone()).await
        } else {
            let master = self.in_time(self.topology.master()).await?;
            Ok(vec![slots::Shard { slots: 0..=0, master }])
        }
    }

    /// The address of each master: one, unless this is a cluster.
    async fn masters(&self) -> RedisResult<Vec<String>> {
        let masters = self.shards().await?.into_iter().map(|shard| shard.master);
        Ok(masters.collect::<BTreeSet<_>>().into_iter().collect())
    }

    async fn link(&self) -> RedisResult<Arc<Live<Link>>> {
        let link = self.link.get(|| self.topology.dial(self.crew.as_ref())).await?;
        match &link.connection {
            Link::Server { address, .. } if self.topology.has_demoted(address) => {
                link.retired.cancel();
                self.link.get(|| self.topology.dial(self.crew.as_ref())).await
            }
            _ => Ok(link),
        }
    }

    /// Sends one request, and retires the link if the outcome shows that it is no longer of use.
    async fn request<T, F>(
        &self,
        send: impl FnOnce(Arc<Live<Link>>) -> F,
        replies: impl Fn(&T) -> &[Value],
    ) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let mut used = None;
        let attempt = async { send(Arc::clone(used.insert(self.link().await?))).await };
        let outcome = self.in_time(attempt).await;
        let broken = match &outcome {
            Ok(reply) => replies(reply).iter().any(is_read_only),
            Err(error) => error.is_io_error() || error.is_unrecoverable_error(),
        };
        if let Some(link) = used.filter(|_| broken) {
            self.give_up(link);
        }
        outcome
    }

    /// A cluster's link is replaced in the background. Dialling waits on the very shard that hangs,
    /// and the others must go on serving meanwhile.
    fn give_up(&self, link: Arc<Live<Link>>) {
        let Link::Cluster { being_replaced, .. } = &link.connection else {
            return link.retired.cancel();
        };
        if being_replaced.swap(true, Ordering::Relaxed) {
            return;
        }
        let redis = self.with_timeout(DEFAULT_TIMEOUT);
        tokio::spawn(async move {
            match redis.in_time(redis.topology.dial_and_wait()).await {
                Ok(fresh) => drop(redis.link.replace(fresh)),
                Err(_) => link.retired.cancel(),
            }
        });
    }

    async fn in_time<T>(&self, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        tokio::time::timeout(self.timeout, work).await.map_err(|_| {
            let message = format!("Redis did not answer within {:?}", self.timeout);
            std::io::Error::new(std::io::ErrorKind::TimedOut, message)
        })?
    }
}

impl ConnectionLike for Redis {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let send = move |link: Arc<Live<Link>>| async move {
            match &link.connection {
                Link::Server { connection, .. } => {
                    connection.clone().send_packed_command(command).await
                }
                Link::Cluster { connection, .. } => {
                    connection.clone().req_packed_command(command).await
                }
            }
        };
        Box::pin(self.request(send, std::slice::from_ref))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        let send = move |link: Arc<Live<Link>>| async move {
            match &link.connection {
                Link::Server { connection, .. } => {
                    connection.clone().send_packed_commands(pipeline, offset, count).await
                }
                Link::Cluster { connection, .. } => {
                    connection.clone().req_packed_commands(pipeline, offset, count).await
                }
            }
        };
        Box::pin(self.request(send, Vec::as_slice))
    }

    fn get_db(&self) -> i64 {
        self.topology.database()
    }
}

fn advised(url: &StoreUrl, error: RedisError) -> RedisError {
    let failure = error.to_string();
    match url.with_advice(failure.clone()) {
        advised if advised == failure => error,
        advised => (error.kind(), "cannot connect", advised).into(),
    }
}

fn is_read_only(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if error.kind() == Some(ServerErrorKind::ReadOnly))
}

fn unreachable(why: impl Into<String>) -> RedisError {
    std::io::Error::new(std::io::ErrorKind::NotConnected, why.into()).into()
}
