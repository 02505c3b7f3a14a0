//! One contender's key.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::etcd::EtcdError;

use super::Shared;
use super::lease::SharedLease;
use super::writer::Request;
use crate::StoreError;
use crate::store::Origin;
use crate::store::ordered::{Changes, Contender, Reply, Session, Verb};

pub struct Key {
    store: Arc<Shared>,
    session: Arc<Session<SharedLease>>,
    folder: Arc<str>,
    path: Arc<str>,
    changes: Changes,
    /// Whether the last request failed, or was dropped before its answer.
    in_doubt: bool,
}

#[async_trait]
impl Contender for Key {
    type Store = Shared;
    type Link = SharedLease;

    async fn new(
        store: &Arc<Shared>,
        folder: &Arc<str>,
        ttl: Duration,
    ) -> Result<Self, StoreError> {
        let session =
            store.sessions.get((ttl, 0), || SharedLease::grant(&store.cluster, ttl)).await?;
        Ok(Self {
            store: Arc::clone(store),
            folder: Arc::clone(folder),
            path: session.link.reserve_key(folder),
            changes: store.watcher.listen(folder),
            session,
            in_doubt: false,
        })
    }

    async fn send(&mut self, verb: Verb) -> Result<Option<Reply>, StoreError> {
        let (folder, key) = (Arc::clone(&self.folder), Arc::clone(&self.path));
        let follows_another = std::mem::replace(&mut self.in_doubt, true);
        let reply = self.session.link.send(Request { verb, folder, key, follows_another }).await;
        self.in_doubt = reply.is_err();
        match reply {
            Err(EtcdError::LeaseGone) => Ok(None),
            reply => Ok(Some(reply?)),
        }
    }

    fn session(&self) -> &Arc<Session<SharedLease>> {
        &self.session
    }

    fn changes(&mut self) -> &mut Changes {
        &mut self.changes
    }

    fn is_watched(&self) -> bool {
        self.store.watcher.is_watching(&self.folder)
    }

    fn watch(&self) {
        self.store.watcher.watch(&self.folder);
    }

    fn key(&self) -> &str {
        &self.path
    }

    fn token(&self, create_revision: i64) -> u64 {
        create_revision.cast_unsigned()
    }

    fn origin(&self) -> Origin {
        Origin { etcd_key: Some(Arc::clone(&self.path)), ..Origin::of(&self.session.link.issuer) }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.session.link.free_key(&self.path);
    }
}
