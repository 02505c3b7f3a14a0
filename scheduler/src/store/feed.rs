//! Follows a folder: all of it first, then each change, and all of it again after a compaction.

use baton_common::etcd::{Listing, Watched};
use etcd_client::{EventType, KeyValue};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Folder, RETRY_AFTER, Store, Stored, decode};
use crate::Result;

const BACKLOG: usize = 64;

pub(crate) struct Feed<T> {
    updates: mpsc::Receiver<Update<T>>,
    _follower: AbortOnDropHandle<()>,
}

pub(crate) struct Update<T> {
    /// Whether this is the whole folder, so that whatever it does not name is gone.
    pub complete: bool,
    /// The reader now knows of every change up to this revision.
    pub revision: i64,
    pub changes: Vec<Change<T>>,
}

pub(crate) struct Change<T> {
    pub name: String,
    pub created: i64,
    /// `None` if the key was deleted.
    pub stored: Option<Result<Stored<T>>>,
}

impl<T: DeserializeOwned + Send + 'static> Feed<T> {
    pub fn start(store: Store, folder: Folder) -> Self {
        let (sender, updates) = mpsc::channel(BACKLOG);
        let follower = tokio::spawn(follow(store, folder, sender));
        Self { updates, _follower: AbortOnDropHandle::new(follower) }
    }

    /// The next update. Cancelling this loses none.
    pub async fn next(&mut self) -> Update<T> {
        match self.updates.recv().await {
            Some(update) => update,
            // The follower ends only with the runtime.
            None => std::future::pending().await,
        }
    }
}

async fn follow<T: DeserializeOwned>(store: Store, folder: Folder, to: mpsc::Sender<Update<T>>) {
    let prefix = store.keys.folder(folder);
    let change = |entry: &KeyValue, exists: bool| Change {
        name: store.keys.name_in(entry.key()),
        created: entry.create_revision(),
        stored: exists.then(|| decode(entry)),
    };
    let mut watch = store.etcd.watch(prefix.clone());
    let mut revision = 0;
    while let Some(watched) = watch.next().await {
        let complete = matches!(watched, Watched::Started { .. });
        let mut changes = Vec::new();
        if let Watched::Changes(reply) = watched {
            // The listing was made after the watch began, so the first changes may be in it.
            let known = revision;
            for event in reply.events() {
                if let Some(entry) = event.kv().filter(|entry| entry.mod_revision() > known) {
                    revision = entry.mod_revision();
                    changes.push(change(entry, event.event_type() == EventType::Put));
                }
            }
        } else {
            let listing = list(&store, &prefix).await;
            revision = listing.revision;
            changes.extend(listing.entries.into_iter().map(|entry| change(&entry, true)));
        }
        if to.send(Update { complete, revision, changes }).await.is_err() {
            return;
        }
    }
}

async fn list(store: &Store, prefix: &str) -> Listing {
    loop {
        match store.list(prefix).await {
            Ok(listing) => return listing,
            Err(error) => tracing::warn!(%error, prefix, "cannot read; trying again"),
        }
        tokio::time::sleep(RETRY_AFTER * 10).await;
    }
}
