//! The servers that the contenders share.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::time::Duration;

use baton_testbed::{Etcd, Proxy, Redis, Server, ZooKeeper};
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Store {
    Redis,
    Redlock,
    Etcd,
    ZooKeeper,
}

pub struct Stores {
    pub store: Store,
    servers: Vec<Box<dyn Deref<Target = Server> + Send + Sync>>,
}

impl Store {
    /// Its URL scheme, and how the names of its cases start.
    pub fn name(self) -> &'static str {
        ["redis", "redlock", "etcd", "zk"][self as usize]
    }

    pub fn peer(self) -> &'static str {
        ["rslock", "rslock", "etcd-lock", "zk-recipe"][self as usize]
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["Redis", "Redlock", "etcd", "ZooKeeper"][*self as usize])
    }
}

impl Stores {
    pub async fn start(store: Store) -> Result<Self> {
        let mut stores = Self { store, servers: Vec::new() };
        for _ in 0..if store == Store::Redlock { 3 } else { 1 } {
            stores.servers.push(match store {
                Store::Redis | Store::Redlock => Box::new(Redis::start_volatile().await?),
                Store::Etcd => Box::new(Etcd::start().await?),
                Store::ZooKeeper => Box::new(ZooKeeper::start().await?),
            });
        }
        Ok(stores)
    }

    pub fn hosts(&self) -> Vec<SocketAddr> {
        self.servers.iter().map(|server| server.addr()).collect()
    }

    /// One in front of each server.
    pub async fn proxies(&self, delay: Duration) -> Result<Vec<Proxy>> {
        let mut proxies = Vec::new();
        for host in self.hosts() {
            let proxy = Proxy::start(host).await?;
            proxy.delay(delay);
            proxies.push(proxy);
        }
        Ok(proxies)
    }
}
