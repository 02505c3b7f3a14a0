//! One etcd lease, and the keys that hang on it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::batch::{self, Sender};
use baton_common::etcd::EtcdError;
use foldhash::HashSet;
use parking_lot::Mutex;

use super::Cluster;
use super::writer::{Outcome, Request, Writer};
use crate::StoreError;
use crate::store::ordered::Link;
use crate::terms::request_timeout;

const MOST_QUEUED: usize = 1 << 16;

pub struct SharedLease {
    pub issuer: Arc<str>,
    cluster: Cluster,
    id: i64,
    granted_ttl: Duration,
    requests: Sender<Request, Outcome>,
    keys_in_use: Mutex<HashSet<Arc<str>>>,
}

impl SharedLease {
    pub(super) async fn grant(cluster: &Cluster, ttl: Duration) -> Result<Self, StoreError> {
        let etcd = cluster.etcd.with_timeout(request_timeout(ttl));
        let cluster = Cluster { etcd, ..cluster.clone() };
        let seconds = ttl.as_secs_f64().ceil() as i64;
        let grant = cluster.etcd.call(async |mut client| client.lease_grant(seconds, None).await);
        let (lease, issuer) = tokio::join!(grant, cluster.issuer());
        let (lease, issuer) = (lease?, issuer?);
        let (requests, batches) = batch::queue(MOST_QUEUED);
        cluster.services.crew.spawn(Writer::new(cluster.clone(), lease.id()).run(batches));
        Ok(Self {
            issuer,
            cluster,
            id: lease.id(),
            granted_ttl: Duration::from_secs(lease.ttl().cast_unsigned()),
            requests,
            keys_in_use: Mutex::default(),
        })
    }

    /// A key in `folder` that no other place has. Keys are used again, since every range over the
    /// folder must step over each key that it ever held, until etcd is compacted.
    pub fn reserve_key(&self, folder: &str) -> Arc<str> {
        let mut in_use = self.keys_in_use.lock();
        let mut number = 0;
        loop {
            let key: Arc<str> = format!("{folder}{:x}-{number}", self.id).into();
            if in_use.insert(Arc::clone(&key)) {
                return key;
            }
            number += 1;
        }
    }

    /// For a key that etcd has deleted, or whose lease has ended.
    pub fn free_key(&self, key: &str) {
        self.keys_in_use.lock().remove(key);
    }

    pub async fn send(&self, request: Request) -> Outcome {
        let outcome = self.requests.call(request).await;
        outcome.map_err(|gone| EtcdError::Unavailable(gone.to_string()))?
    }
}

#[async_trait]
impl Link for SharedLease {
    fn granted_ttl(&self) -> Duration {
        self.granted_ttl
    }

    async fn keep_alive(&self) -> Result<bool, StoreError> {
        let id = self.id;
        self.cluster.services.round_trips.inc();
        // Opening the stream renews the lease once, which is all that we want of it.
        let renewal =
            self.cluster.etcd.call(async |mut client| match client.lease_keep_alive(id).await {
                Err(etcd_client::Error::LeaseKeepAliveError(why)) if why == "lease not found" => {
                    Ok(false)
                }
                opened => opened.map(|_| true),
            });
        Ok(renewal.await?)
    }

    /// An election starts every lease's TTL again, so one that we gave up may still have keys.
    async fn close(&self) {
        let id = self.id;
        let _ = self.cluster.etcd.call(async |mut client| client.lease_revoke(id).await).await;
    }
}
