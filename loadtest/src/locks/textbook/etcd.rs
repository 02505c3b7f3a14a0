//! A new lease for every try: grant it, put the key if it is absent, and revoke it to release.
//!
//! That is three writes through etcd's log for each hold. A try that finds the lock taken leaves
//! its lease behind to expire, and work that outlasts the lease goes on unprotected.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use baton_common::etcd::Etcd;
use baton_common::url::StoreUrl;
use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};

use super::path_of;
use crate::locks::subject::{Acquired, Failure, Held, Lock};

pub(in crate::locks) struct LeasePerLock {
    etcd: Etcd,
    url: StoreUrl,
    ttl_s: i64,
}

struct Lease {
    etcd: Etcd,
    id: i64,
    expires: Instant,
}

impl LeasePerLock {
    pub async fn connect(url: &StoreUrl, ttl: Duration) -> Result<Self, Failure> {
        let ttl_s = ttl.as_secs_f64().ceil() as i64;
        Ok(Self { etcd: Etcd::connect(url).await?, url: url.clone(), ttl_s })
    }
}

#[async_trait]
impl Lock for LeasePerLock {
    async fn try_acquire(&self, name: &str) -> Acquired {
        let (key, asked) = (path_of(&self.url, name), Instant::now());
        let lease = self
            .etcd
            .call(|mut etcd| async move { etcd.lease_grant(self.ttl_s, None).await })
            .await?;
        let absent = Compare::create_revision(key.as_str(), CompareOp::Equal, 0);
        let put = TxnOp::put(key, "locked", Some(PutOptions::new().with_lease(lease.id())));
        let taken = self.etcd.txn(Txn::new().when([absent]).and_then([put])).await?.succeeded();
        let expires = asked + Duration::from_secs(lease.ttl().unsigned_abs());
        Ok(taken.then(|| Box::new(Lease { etcd: self.etcd.clone(), id: lease.id(), expires }) as _))
    }
}

#[async_trait]
impl Held for Lease {
    fn time_left(&self) -> Duration {
        self.expires.saturating_duration_since(Instant::now())
    }

    async fn release(self: Box<Self>) -> Result<(), Failure> {
        let id = self.id;
        self.etcd.call(|mut etcd| async move { etcd.lease_revoke(id).await }).await?;
        Ok(())
    }
}
