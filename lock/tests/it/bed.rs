//! A back end to test on. Tests share its servers, each under names and behind proxies of its own.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use baton_lock::{Guard, Locks};
use baton_testbed::{Etcd, Proxy, Redis, Server, ZooKeeper, eventually};
use etcd_client::{DeleteOptions, Txn, TxnOp};
use prometheus_client::registry::Registry;
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

/// Short enough to wait out, and the shortest that etcd grants.
pub const SHORT_TTL: Duration = Duration::from_secs(2);
/// Longer than a test may take: whatever happens on it was not caused by a renewal or an expiry.
pub const LONG_TTL: Duration = Duration::from_secs(600);

pub struct Bed {
    pub store: Store,
    /// A name that no other test uses, nor any name that starts with it.
    pub name: String,
}

#[derive(Clone, Copy)]
pub enum Store {
    Memory,
    Redis(&'static Redis),
    Redlock(&'static [Redis; 3]),
    Etcd(&'static Etcd),
    ZooKeeper(&'static ZooKeeper),
}

/// The proxies between one client and each server.
pub struct Links(Vec<Proxy>);

/// Starts a server once, on a runtime that outlives the test that asked first.
macro_rules! shared {
    ($type:ty, $start:expr) => {{
        static SERVER: OnceCell<$type> = OnceCell::const_new();
        SERVER.get_or_init(async || RUNTIME.spawn($start).await.unwrap()).await
    }};
}

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

impl Bed {
    pub async fn memory() -> Self {
        Self::on(Store::Memory)
    }

    pub async fn redis() -> Self {
        Self::on(Store::Redis(shared!(Redis, volatile_redis())))
    }

    pub async fn redlock() -> Self {
        let three =
            async { [volatile_redis().await, volatile_redis().await, volatile_redis().await] };
        Self::on(Store::Redlock(shared!([Redis; 3], three)))
    }

    pub async fn etcd() -> Self {
        Self::on(Store::Etcd(shared!(Etcd, async { Etcd::start().await.unwrap() })))
    }

    pub async fn zookeeper() -> Self {
        Self::on(Store::ZooKeeper(shared!(ZooKeeper, async { ZooKeeper::start().await.unwrap() })))
    }

    /// A client of its own, as another process would have.
    pub async fn client(&self) -> Locks {
        self.client_at(self.servers().iter().map(|server| server.addr().to_string())).await
    }

    pub async fn proxied_client(&self) -> (Locks, Links) {
        let mut proxies = Vec::new();
        for server in self.servers() {
            proxies.push(Proxy::start(server.addr()).await.unwrap());
        }
        let locks = self.client_at(proxies.iter().map(|proxy| proxy.addr().to_string())).await;
        (locks, Links(proxies))
    }

    /// Starts `locks` waiting for this test's name, and returns once `observer` sees one more waiter.
    pub async fn queue_up(&self, observer: &Locks, locks: &Locks) -> JoinHandle<Guard> {
        queue_up(&self.name, observer, locks).await
    }

    /// What the store still has under this test's names, read with its own client.
    pub async fn leftovers(&self) -> Vec<String> {
        let mut found = Vec::new();
        for redis in self.redises() {
            let pattern = format!("*{}*", self.name);
            found.extend(redis.query::<Vec<String>>(&["KEYS", &pattern]).await.unwrap());
        }
        match self.store {
            Store::Etcd(etcd) => {
                let keys = etcd.client().await.unwrap().list(&*self.name).await.unwrap();
                found.extend(keys.entries.iter().map(|key| key.key_str().unwrap().to_owned()));
            }
            Store::ZooKeeper(zookeeper) => {
                let dump = zookeeper.ask("dump").await.unwrap();
                let nodes = dump.lines().filter(|line| line.contains(&self.name));
                found.extend(nodes.map(|line| line.trim().to_owned()));
            }
            _ => {}
        }
        found
    }

    pub async fn becomes_clean(&self) {
        eventually("nothing is left in the store", async || {
            let left = self.leftovers().await;
            if left.is_empty() { Ok(()) } else { Err(left) }
        })
        .await;
    }

    /// Deletes the holder of a lock that has no waiters, as an operator would.
    pub async fn evict(&self) {
        for redis in self.redises() {
            eventually("the key is deleted", async || {
                redis.query::<bool>(&["DEL", &self.name]).await.unwrap()
            })
            .await;
        }
        match self.store {
            Store::Etcd(etcd) => {
                let all = Some(DeleteOptions::new().with_prefix());
                let delete = Txn::new().and_then([TxnOp::delete(&*self.name, all)]);
                etcd.client().await.unwrap().txn(delete).await.unwrap();
            }
            Store::ZooKeeper(zookeeper) => {
                let client = zookeeper_client::Client::connect(&zookeeper.addr().to_string()).await;
                let client = client.unwrap();
                for node in self.leftovers().await {
                    client.delete(&node, None).await.unwrap();
                }
            }
            _ => {}
        }
    }

    pub fn servers(&self) -> Vec<&'static Server> {
        match self.store {
            Store::Etcd(etcd) => vec![etcd],
            Store::ZooKeeper(zookeeper) => vec![zookeeper],
            _ => self.redises().iter().map(|redis| &**redis).collect(),
        }
    }

    fn on(store: Store) -> Self {
        static TESTS: AtomicU32 = AtomicU32::new(0);
        Self { store, name: format!("test{:04}", TESTS.fetch_add(1, Ordering::Relaxed)) }
    }

    fn redises(&self) -> &'static [Redis] {
        match self.store {
            Store::Redis(redis) => std::slice::from_ref(redis),
            Store::Redlock(three) => three,
            _ => &[],
        }
    }

    async fn client_at(&self, hosts: impl Iterator<Item = String>) -> Locks {
        let hosts = hosts.collect::<Vec<_>>().join(",");
        let url = match self.store {
            Store::Memory => format!("memory:///{}", self.name),
            Store::Redis(_) => format!("redis://{hosts}"),
            Store::Redlock(_) => format!("redlock://{hosts}"),
            Store::Etcd(_) => format!("etcd://{hosts}"),
            Store::ZooKeeper(_) => format!("zk://{hosts}"),
        };
        baton_lock::connect(&url).await.unwrap().with_ttl(LONG_TTL)
    }
}

impl Links {
    pub fn each(&self, fault: impl Fn(&Proxy)) {
        self.0.iter().for_each(fault);
    }

    /// Waits until the fault has met traffic on every link.
    pub async fn are_disturbed(&self) {
        let met = |proxy: &Proxy| proxy.traffic().disturbed() > 0;
        eventually("the fault meets traffic", async || self.0.iter().all(met)).await;
    }
}

pub async fn volatile_redis() -> Redis {
    Redis::start_volatile().await.unwrap()
}

pub async fn queue_up(name: &str, observer: &Locks, locks: &Locks) -> JoinHandle<Guard> {
    let waiters = async || observer.inspect(name).await.unwrap().waiters;
    let before = waiters().await;
    let (locks, name) = (locks.clone(), name.to_owned());
    let waiter = tokio::spawn(async move { locks.lock(&name).await.unwrap() });
    eventually("the waiter is queued", async || waiters().await > before).await;
    waiter
}

/// The value of one of a client's metrics, such as `held` or `lost_total{reason="expired"}`.
pub fn metric(locks: &Locks, name: &str) -> u64 {
    let (mut registry, mut text) = (Registry::default(), String::new());
    locks.register_metrics(&mut registry);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    let start = format!("baton_lock_{name} ");
    text.lines()
        .find_map(|line| line.strip_prefix(&start))
        .map_or(0, |value| value.parse().unwrap())
}
