//! Redis, by default as a sale needs it: every write is on disk before its reply, and nothing is
//! evicted. `BATON_REDIS_SERVER` names another program to run, such as `valkey-server`.

mod cluster;
mod launch;
mod sentinel;

use std::net::SocketAddr;
use std::ops::Deref;

use redis::FromRedisValue;

pub use self::cluster::RedisCluster;
use self::launch::Launch;
pub use self::sentinel::RedisSentinel;
use crate::server::{QUERY_TIMEOUT, Server};
use crate::wait::until;
use crate::{Result, Secrets, Security};

/// One Redis server. See [`Server`] for its address and its faults.
#[derive(Debug)]
pub struct Redis(Server);

impl Redis {
    /// Starts a durable server.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts a server that keeps nothing on disk, and so restarts empty.
    pub async fn start_volatile() -> Result<Self> {
        Self::start_with(&[("appendonly", "no")]).await
    }

    /// Starts a server with further lines of `redis.conf`, which win over the defaults.
    pub async fn start_with(settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_secured(Security::default(), settings).await
    }

    /// Starts one that asks for a password or speaks TLS.
    pub async fn start_secured(security: Security, settings: &[(&str, &str)]) -> Result<Self> {
        Launch::server(&Secrets::new(security)?)?.set_all(settings).start().await
    }

    /// Starts a durable replica of this server, and waits until it has caught up.
    pub async fn start_replica(&self) -> Result<Self> {
        let replica =
            Launch::server(&self.secrets)?.set("replicaof", spaced(self.addr())).start().await?;
        replica.wait_until_following(self).await?;
        Ok(replica)
    }

    /// Makes this replica a master, with whatever it has received.
    pub async fn promote(&self) -> Result<()> {
        self.query(&["REPLICAOF", "NO", "ONE"]).await
    }

    /// Cuts this replica off from its master. It goes stale, but answers clients and sentinels.
    pub async fn cut_replication(&self) -> Result<()> {
        self.query::<()>(&["CONFIG", "SET", "masterauth", "withheld"]).await?;
        self.query(&["CLIENT", "KILL", "TYPE", "master"]).await
    }

    /// Undoes [`cut_replication`](Self::cut_replication).
    pub async fn heal_replication(&self) -> Result<()> {
        // A sentinel that changes this server's role drops its clients, so ask until it answers.
        let words = ["CONFIG", "SET", "masterauth", self.secrets.password()];
        until("replication to be allowed", || async { self.query(&words).await.map(|()| true) })
            .await
    }

    /// Runs one command on a connection of its own, as `redis-cli` would.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let mut connection =
            baton_common::redis::Redis::lazy(&self.store_url()?)?.with_timeout(QUERY_TIMEOUT);
        Ok(redis::Cmd::new().arg(words).query_async(&mut connection).await?)
    }

    /// Whether the text that a command returns has `part`.
    async fn says(&self, words: &[&str], part: &str) -> Result<bool> {
        Ok(self.query::<String>(words).await?.contains(part))
    }

    async fn wait_until_following(&self, master: &Self) -> Result<()> {
        until("a replica to catch up", || self.follows(master)).await
    }

    async fn follows(&self, master: &Self) -> Result<bool> {
        let online = format!("port={},state=online", self.addr().port());
        let (info, up) = (["INFO", "replication"], "master_link_status:up");
        // After its first copy, a replica is not durable until it has written its own file.
        let written = "aof_rewrite_in_progress:0\r\naof_rewrite_scheduled:0";
        Ok(master.says(&info, &online).await?
            && self.says(&info, up).await?
            && self.says(&["INFO", "persistence"], written).await?)
    }
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

/// An address as `redis.conf` writes it.
fn spaced(addr: SocketAddr) -> String {
    format!("{} {}", addr.ip(), addr.port())
}
