//! One key in a name's folder.

use std::sync::Arc;

use async_trait::async_trait;
use baton_common::etcd::EtcdError;
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::lease::SharedLease;
use super::queue::{Queue, Rank};
use super::watcher::Changes;
use super::writer::{Reply, Request, Verb};
use crate::StoreError;
use crate::store::session::Session;
use crate::store::{Grant, News, Origin, Place, Standing, WATCH_AFTER};
use crate::terms::Terms;

pub struct EtcdPlace {
    store: Arc<Shared>,
    folder: Arc<str>,
    terms: Terms,
    /// What the next claim does.
    verb: Verb,
    key: Option<Key>,
    queue: Queue,
    /// Opened before the first read, so that no change falls between the two.
    changes: Changes,
    watch_at: Instant,
}

/// A key that may be in etcd.
struct Key {
    session: Arc<Session<SharedLease>>,
    path: Arc<str>,
}

impl EtcdPlace {
    pub(super) fn new(store: Arc<Shared>, folder: Arc<str>, terms: Terms) -> Self {
        Self {
            changes: store.watcher.listen(&folder),
            verb: if terms.waits { Verb::Join } else { Verb::Try },
            key: None,
            queue: Queue::default(),
            watch_at: Instant::now(),
            store,
            folder,
            terms,
        }
    }

    async fn new_key(&self) -> Result<Key, StoreError> {
        let Shared { sessions, cluster, .. } = &*self.store;
        let session = sessions.get(self.terms.ttl, || SharedLease::grant(cluster, self.terms.ttl));
        let session = session.await?;
        Ok(Key { path: session.link.reserve_key(&self.folder), session })
    }

    /// The lease has ended, and the key with it. A place that never joined can try a new lease.
    fn without_lease(&mut self) -> Result<Standing, StoreError> {
        self.key = None;
        if self.verb == Verb::Read {
            Ok(Standing::Absent)
        } else {
            Err(EtcdError::LeaseGone.into())
        }
    }

    fn rank(&self) -> Rank {
        self.key.as_ref().map_or(Rank::Missing, |key| self.queue.rank(&key.path))
    }
}

#[async_trait]
impl Place for EtcdPlace {
    async fn claim(&mut self) -> Result<Standing, StoreError> {
        let key = match &self.key {
            Some(key) => key,
            None => self.key.insert(self.new_key().await?),
        };
        let Some(lease) = key.session.renew().await? else { return self.without_lease() };
        self.changes.clear();
        let Some(Reply::Queue(queue)) = key.send(self.verb, &self.folder).await? else {
            return self.without_lease();
        };
        self.queue = queue;
        let is_first_claim = std::mem::replace(&mut self.verb, Verb::Read) != Verb::Read;
        Ok(match self.rank() {
            Rank::First { token, wanted } => {
                if is_first_claim {
                    self.watch_at = Instant::now() + WATCH_AFTER;
                }
                Standing::Holder(Grant { token, lease, wanted })
            }
            Rank::Behind => Standing::Waiting { lease, ask_again: None },
            Rank::Missing => {
                self.key = None;
                Standing::Absent
            }
        })
    }

    async fn news(&mut self) -> News {
        if !self.store.watcher.is_watching(&self.folder) {
            if self.watch_at > Instant::now() {
                sleep_until(self.watch_at).await;
            }
            self.store.watcher.watch(&self.folder);
        }
        let before = self.rank();
        while let Ok(response) = self.changes.next().await {
            // Judged only as a whole: one revocation can delete both our key and the one ahead.
            response.events().iter().for_each(|event| self.queue.apply(event));
            match self.rank() {
                unchanged if unchanged == before => {}
                Rank::First { token, wanted } => return News::Holder { token, wanted },
                Rank::Behind | Rank::Missing => break,
            }
        }
        News::Unsure
    }

    async fn leave(&mut self) -> Result<bool, StoreError> {
        let Some(key) = &self.key else { return Ok(false) };
        let reply = key.send(Verb::Leave, &self.folder).await?;
        Ok(matches!(reply, Some(Reply::Left { was_there: true })))
    }

    fn has_lapsed(&self) -> bool {
        self.key.as_ref().is_none_or(|key| key.session.has_ended())
    }

    fn origin(&self) -> Origin {
        self.key.as_ref().map_or_else(Origin::default, |key| Origin {
            issuer: Arc::clone(&key.session.link.issuer),
            etcd_key: Some(Arc::clone(&key.path)),
        })
    }
}

impl Key {
    /// `None` if etcd says that the lease is gone.
    async fn send(&self, verb: Verb, folder: &Arc<str>) -> Result<Option<Reply>, StoreError> {
        let request = Request { verb, folder: Arc::clone(folder), key: Arc::clone(&self.path) };
        match self.session.link.send(request).await {
            Err(EtcdError::LeaseGone) => {
                self.session.end();
                Ok(None)
            }
            reply => Ok(Some(reply?)),
        }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.session.link.free_key(&self.path);
    }
}
