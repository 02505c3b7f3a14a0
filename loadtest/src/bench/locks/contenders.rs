//! One cycle with each library, written as its own documentation would have it.

use std::time::{Duration, Instant};

use zookeeper_client::{Acls, CreateMode, LockOptions, LockPrefix};

use super::cases::{BATON, EAGER_RSLOCK};
use super::stores::Store;
use super::worker::Job;
use crate::{Error, Result};

/// The peers renew nothing here, so this outlasts a run.
const PEER_TTL: Duration = Duration::from_secs(600);

/// Clones share a connection.
#[derive(Clone)]
pub enum Contender {
    Baton(baton_lock::Locks),
    Rslock(rslock::LockManager),
    EtcdLock { client: Box<etcd_client::Client>, lease: i64 },
    ZkRecipe(zookeeper_client::Client),
}

impl Contender {
    pub async fn connect(job: &Job) -> Result<Self> {
        let hosts: Vec<_> = job.hosts.iter().map(ToString::to_string).collect();
        Ok(match (&*job.contender, job.store) {
            (BATON, store) => {
                let url = format!("{}://{}", store.name(), hosts.join(","));
                Self::Baton(baton_lock::connect(&url).await.map_err(Error::setup)?)
            }
            (name, Store::Redis | Store::Redlock) => {
                let urls = hosts.iter().map(|host| format!("redis://{host}")).collect();
                let mut manager = rslock::LockManager::new(urls);
                if name == EAGER_RSLOCK {
                    manager.set_retry(u32::MAX, Duration::from_millis(2));
                }
                Self::Rslock(manager)
            }
            (_, Store::Etcd) => {
                let client =
                    etcd_client::Client::connect(hosts, None).await.map_err(Error::setup)?;
                Self::EtcdLock { client: Box::new(client), lease: 0 }
            }
            (_, Store::ZooKeeper) => {
                let client = zookeeper_client::Client::connect(&hosts.join(",")).await;
                Self::ZkRecipe(client.map_err(Error::setup)?)
            }
        })
    }

    /// etcd knows a contender by its lease, so tasks that shared one would not exclude each other.
    pub async fn for_task(&self) -> Result<Self> {
        let mut own = self.clone();
        if let Self::EtcdLock { client, lease } = &mut own {
            let granted = client.lease_grant(PEER_TTL.as_secs().cast_signed(), None).await;
            *lease = granted.map_err(Error::setup)?.id();
        }
        Ok(own)
    }

    /// Takes the lock and releases it. Returns when it was granted.
    pub async fn cycle(&mut self, name: &str) -> Result<Instant> {
        let granted;
        match self {
            Self::Baton(locks) => {
                let guard = locks.lock(name).await.map_err(Error::setup)?;
                granted = Instant::now();
                guard.release().await.map_err(Error::setup)?;
            }
            Self::Rslock(manager) => {
                let lock = manager.acquire_no_guard(name, PEER_TTL).await.map_err(Error::setup)?;
                granted = Instant::now();
                manager.unlock(&lock).await;
            }
            Self::EtcdLock { client, lease } => {
                let options = etcd_client::LockOptions::new().with_lease(*lease);
                let lock = client.lock(name, Some(options)).await.map_err(Error::setup)?;
                granted = Instant::now();
                client.unlock(lock.key()).await.map_err(Error::setup)?;
            }
            Self::ZkRecipe(client) => {
                let prefix = LockPrefix::new_curator(name, "lock-").map_err(Error::setup)?;
                let folders = CreateMode::Container.with_acls(Acls::anyone_all());
                let options = LockOptions::new(Acls::anyone_all()).with_ancestor_options(folders);
                let lock = client.lock(prefix, &[], options.map_err(Error::setup)?).await;
                let lock = lock.map_err(Error::setup)?;
                granted = Instant::now();
                client.delete(lock.lock_path(), None).await.map_err(Error::setup)?;
                // Its only release is on drop, unawaited, which would now cost it a second delete.
                std::mem::forget(lock);
            }
        }
        Ok(granted)
    }
}
