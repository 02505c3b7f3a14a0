//! One session's standing watches on the folders of busy names.

use std::sync::Arc;
use std::time::Duration;

use baton_common::crew::Crew;
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::{interval, sleep};
use zookeeper_client::{AddWatchMode, Client, Error as ZkError, EventType};

use super::order_of;
use crate::store::mailbox::PostOffice;
use crate::store::ordered::Change;

/// A watch outlives its places by up to this, so that the next turn finds it running.
const SWEEP_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Watches {
    pub post: Arc<PostOffice<Arc<str>, Arc<[Change]>>>,
    folders: Mutex<HashSet<Arc<str>>>,
    crew: Crew,
}

impl Watches {
    pub fn new(crew: &Crew) -> Arc<Self> {
        Arc::new(Self { post: PostOffice::new(), folders: Mutex::default(), crew: crew.clone() })
    }

    pub fn has(&self, folder: &str) -> bool {
        self.folders.lock().contains(folder)
    }

    pub fn add(self: &Arc<Self>, client: &Client, folder: &Arc<str>) {
        if self.folders.lock().insert(Arc::clone(folder)) {
            let (watches, client, folder) = (Arc::clone(self), client.clone(), Arc::clone(folder));
            self.crew.spawn(async move {
                tokio::select! {
                    () = watches.until_idle(&folder) => {}
                    () = watches.keep_following(&client, &folder) => {}
                }
            });
        }
    }

    async fn until_idle(&self, folder: &Arc<str>) {
        let mut sweeps = interval(SWEEP_EVERY);
        loop {
            sweeps.tick().await;
            let mut folders = self.folders.lock();
            if !self.post.is_open(folder) {
                folders.remove(folder);
                return;
            }
        }
    }

    async fn keep_following(&self, client: &Client, folder: &Arc<str>) {
        while let Err(error) = self.follow(client, folder).await {
            tracing::debug!(%error, "watching a lock again");
            self.post.report_missed(folder);
            sleep(RETRY_AFTER).await;
        }
    }

    async fn follow(&self, client: &Client, folder: &Arc<str>) -> Result<(), ZkError> {
        let mut watcher = client.watch(folder, AddWatchMode::PersistentRecursive).await?;
        self.post.report_missed(folder);
        loop {
            let event = watcher.changed().await;
            let has_come = match event.event_type {
                // The client does not restore a persistent watch when it reconnects.
                EventType::Session => return Err(ZkError::ConnectionLoss),
                EventType::NodeCreated => true,
                EventType::NodeDeleted => false,
                _ => continue,
            };
            if let Some((parent, child)) = event.path.rsplit_once('/')
                && parent == &**folder
                && let Some(order) = order_of(child)
            {
                // A node's name is never used again, so a change that we know of does no harm.
                let order = has_come.then_some(order);
                let change = Change { key: child.into(), order, revision: i64::MAX };
                self.post.send(folder, &[change].into());
            }
        }
    }
}
