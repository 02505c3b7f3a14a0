//! Locks on etcd, kept as `etcdctl lock` keeps them: a key under `NAME/` for each contender, of
//! which the oldest holds the lock. Its create revision is the token.
//!
//! All keys with one TTL share one lease, and the writes of all names share transactions. A waiter
//! follows the queue through a watch, so it holds the lock as soon as it hears of the release.
//!
//! It assumes that a lease is not revoked early. A frozen leader that wakes can do that, and then
//! the holder hears of it through its watch; `fence::etcd_compare` refuses its writes meanwhile.

mod key;
mod lease;
mod watcher;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::etcd::EtcdError;
use etcd_client::{Compare, CompareOp, Txn, TxnOp, TxnOpResponse};

use self::key::Key;
use self::lease::SharedLease;
use self::watcher::Watcher;
use super::ordered::{OrderedPlace, Sessions, path};
use super::{Holder, Place, Services, Status, Store, random_id};
use crate::StoreError;
use crate::terms::Terms;

pub struct Etcd(Arc<Shared>);

pub struct Shared {
    cluster: Cluster,
    sessions: Sessions<SharedLease>,
    watcher: Watcher,
}

/// The connection, and where our keys go.
#[derive(Clone)]
struct Cluster {
    etcd: baton_common::etcd::Etcd,
    root: String,
    services: Services,
}

impl Etcd {
    pub async fn open(
        etcd: baton_common::etcd::Etcd,
        prefix: &str,
        services: &Services,
    ) -> Result<Self, StoreError> {
        let cluster = Cluster { etcd, root: path::root(prefix, ""), services: services.clone() };
        // Shows at start-up a user who may not write under the prefix.
        cluster.issuer().await?;
        let watcher = Watcher::start(cluster.etcd.clone());
        Ok(Self(Arc::new(Shared { cluster, sessions: Sessions::new(), watcher })))
    }
}

#[async_trait]
impl Store for Etcd {
    fn place(&self, name: &Arc<str>, terms: Terms) -> Box<dyn Place> {
        Box::new(OrderedPlace::<Key>::new(
            Arc::clone(&self.0),
            self.0.cluster.folder(name).into(),
            terms,
        ))
    }

    async fn inspect(&self, name: &str) -> Result<Status, StoreError> {
        let Cluster { etcd, .. } = &self.0.cluster;
        let keys = etcd.list(self.0.cluster.folder(name)).await?.entries;
        let Some(first) = keys.iter().min_by_key(|key| key.create_revision()) else {
            return Ok(Status::default());
        };
        let lease = first.lease();
        let left =
            etcd.call(async |mut client| client.lease_time_to_live(lease, None).await).await?;
        let holder = Holder {
            id: String::from_utf8_lossy(first.key()).into_owned(),
            token: Some(first.create_revision().cast_unsigned()),
            expires_in: u64::try_from(left.ttl()).ok().map(Duration::from_secs),
        };
        Ok(Status { holder: Some(holder), waiters: keys.len() - 1 })
    }
}

impl Cluster {
    /// What the keys of a name's contenders start with.
    fn folder(&self, name: &str) -> String {
        path::of_name(&self.root, name, |_| false) + "/"
    }

    /// Revisions start again in a cluster that is wiped, which keeps its id, and go back in one
    /// that is restored, which keeps its keys. So the issuer is the id and a random key together.
    async fn issuer(&self) -> Result<Arc<str>, StoreError> {
        let key = path::record(&self.root, "/issuer");
        let read = || TxnOp::get(&*key, None);
        let is_missing = [Compare::version(&*key, CompareOp::Equal, 0)];
        let create = [TxnOp::put(&*key, format!("1:{}", random_id()), None), read()];
        let create = Txn::new().when(is_missing).and_then(create).or_else([read()]);
        for txn in [Txn::new().and_then([read()]), create] {
            let reply = self.etcd.txn(txn).await?;
            if let Some(TxnOpResponse::Get(found)) = reply.op_responses().pop()
                && let Some(record) = found.kvs().first()
            {
                let cluster = reply.header().map_or(0, |header| header.cluster_id());
                return Ok(
                    format!("etcd:{cluster:x}:{}", String::from_utf8_lossy(record.value())).into()
                );
            }
        }
        Err(StoreError::new("etcd did not keep the issuer's key"))
    }
}

impl From<EtcdError> for StoreError {
    fn from(error: EtcdError) -> Self {
        Self::new(error)
    }
}
