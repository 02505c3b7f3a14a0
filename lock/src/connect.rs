//! Every way to make a [`Locks`].

use baton_common::crew::Crew;
use baton_common::url::{StoreKind, StoreUrl};

use crate::metrics::Metrics;
use crate::store::Services;
use crate::{Error, Locks, store};

/// Connects to the store that `url` names. The [crate's front page](crate) lists the URLs.
///
/// A wrong address, password or certificate shows here, not at the first lock.
pub async fn connect(url: &str) -> Result<Locks, Error> {
    let url = url.parse::<StoreUrl>().map_err(|error| Error::Invalid(error.to_string()))?;
    Locks::connect(&url).await
}

impl Locks {
    /// Like [`connect`], for a URL that is already parsed.
    #[allow(unreachable_code, unused_variables, reason = "a build may have no back end")]
    pub async fn connect(url: &StoreUrl) -> Result<Self, Error> {
        let (services, metrics) = start();
        let store: Box<dyn store::Store> = match url.kind {
            #[cfg(feature = "memory")]
            StoreKind::Memory => Box::new(store::memory::Memory::named(&url.path)),
            #[cfg(feature = "redis")]
            StoreKind::Redis | StoreKind::RedisSentinel | StoreKind::RedisCluster => {
                Box::new(open_redis(url, &services).await?)
            }
            #[cfg(feature = "redlock")]
            StoreKind::Redlock => Box::new(store::redlock::Redlock::open(url, &services).await?),
            #[cfg(feature = "etcd")]
            StoreKind::Etcd => {
                let etcd = baton_common::etcd::Etcd::connect(url).await;
                let etcd = etcd.map_err(crate::StoreError::new)?;
                Box::new(store::etcd::Etcd::open(etcd, &url.path, &services).await?)
            }
            #[cfg(feature = "zookeeper")]
            StoreKind::ZooKeeper => {
                Box::new(store::zookeeper::ZooKeeper::open(url, &services).await?)
            }
            #[allow(unreachable_patterns)]
            kind => return Err(not_built(kind)),
        };
        Ok(Self::over(store, services.crew, metrics))
    }

    /// Uses the address and settings of a Redis client that the program already has.
    #[cfg(feature = "redis")]
    pub async fn from_redis(client: &redis::Client) -> Result<Self, Error> {
        Self::over_redis(store::redis::Link::Own(baton_common::redis::Redis::from_client(client)))
            .await
    }

    /// Borrows connections from a pool that the program already has.
    ///
    /// A pooled connection cannot subscribe, so waiters and holders ask for news every 25 ms.
    /// [`from_redis`](Self::from_redis) hands a lock over sooner, and costs Redis less.
    #[cfg(feature = "redis")]
    pub async fn from_redis_pool(pool: deadpool_redis::Pool) -> Result<Self, Error> {
        Self::over_redis(store::redis::Link::Pool(pool)).await
    }

    /// Redlock over clients that the program already has, one for each independent server.
    #[cfg(feature = "redlock")]
    pub async fn from_redlock(clients: &[redis::Client]) -> Result<Self, Error> {
        let address = |client: &redis::Client| client.get_connection_info().addr().to_string();
        let servers: std::collections::HashSet<_> = clients.iter().map(address).collect();
        if servers.is_empty() || servers.len() < clients.len() {
            return Err(invalid("Redlock takes one client for each of its servers"));
        }
        let (services, metrics) = start();
        let connections = clients.iter().map(baton_common::redis::Redis::from_client).collect();
        let store = store::redlock::Redlock::over(connections, &services).await?;
        Ok(Self::over(Box::new(store), services.crew, metrics))
    }

    /// Uses an etcd client that the program already has, with keys under `prefix`, which may be
    /// empty.
    #[cfg(feature = "etcd")]
    pub async fn from_etcd(client: etcd_client::Client, prefix: &str) -> Result<Self, Error> {
        let (services, metrics) = start();
        let etcd = baton_common::etcd::Etcd::from_client(client);
        let store = store::etcd::Etcd::open(etcd, prefix, &services).await?;
        Ok(Self::over(Box::new(store), services.crew, metrics))
    }

    #[cfg(feature = "redis")]
    async fn over_redis(link: store::redis::Link) -> Result<Self, Error> {
        let (services, metrics) = start();
        let store = store::redis::Redis::open(link, &services).await?;
        Ok(Self::over(Box::new(store), services.crew, metrics))
    }
}

#[cfg(feature = "redis")]
async fn open_redis(url: &StoreUrl, services: &Services) -> Result<store::redis::Redis, Error> {
    use baton_common::redis::Redis;

    use crate::StoreError;

    // The store greets the server itself, on a connection of its own unless this is a cluster.
    let redis = match url.kind {
        StoreKind::RedisCluster => Redis::connect(url).await,
        _ => Redis::lazy(url),
    };
    let link = store::redis::Link::Own(redis.map_err(StoreError::new)?);
    let store = store::redis::Redis::open(link, services).await;
    store.map_err(|cause| StoreError::new(url.with_advice(cause.to_string())).into())
}

fn start() -> (Services, Metrics) {
    let metrics = Metrics::new();
    (Services { crew: Crew::start(), round_trips: metrics.round_trips.clone() }, metrics)
}

pub(crate) fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(cause.to_string())
}

fn not_built(kind: StoreKind) -> Error {
    let feature = match kind {
        StoreKind::Redis | StoreKind::RedisSentinel | StoreKind::RedisCluster => "redis",
        StoreKind::Redlock => "redlock",
        StoreKind::Etcd => "etcd",
        StoreKind::ZooKeeper => "zookeeper",
        StoreKind::Memory => "memory",
    };
    invalid(format_args!("this URL needs baton-lock's `{feature}` feature"))
}
