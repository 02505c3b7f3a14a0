//! One ZooKeeper session, and its standing watches on the folders of busy names.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::batch::{self, Sender};
use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{interval, sleep};
use zookeeper_client::{Acls, AddWatchMode, Client, CreateMode, Error as ZkError, EventType};

use super::writer::{Outcome, Request, Writer};
use super::{CERTAIN_SHARE, Ensemble, order_of};
use crate::StoreError;
use crate::store::Services;
use crate::store::mailbox::PostOffice;
use crate::store::ordered::{Change, Link, path};
use crate::terms::request_timeout;

const MOST_QUEUED: usize = 1 << 16;
/// A watch outlives its places by up to this, so that the next turn finds it running.
const SWEEP_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct ZkSession {
    pub client: Client,
    pub issuer: Arc<str>,
    pub requests: Sender<Request, Outcome>,
    pub watches: Arc<Watches>,
    round_trips: Counter,
}

pub struct Watches {
    pub post: Arc<PostOffice<Arc<str>, Arc<[Change]>>>,
    folders: Mutex<HashSet<Arc<str>>>,
}

impl ZkSession {
    pub async fn open(ensemble: &Ensemble, ttl: Duration) -> Result<Self, StoreError> {
        let Ensemble { url, root, services: Services { crew, round_trips }, .. } = ensemble;
        let connector = Client::connector()
            .with_fail_eagerly()
            .with_session_timeout(ttl)
            .with_connection_timeout(request_timeout(ttl));
        let client =
            baton_common::zookeeper::connect(url, connector).await.map_err(StoreError::new)?;
        let acls = if url.user.is_some() { Acls::creator_all() } else { Acls::anyone_all() };
        let stamp = path::record(root, "");
        client.mkdir(&stamp, &CreateMode::Persistent.with_acls(acls)).await?;
        // Tokens start again in an ensemble that is wiped, and so does this node.
        let (_, born) = client.get_data(&stamp).await?;

        let (requests, batches) = batch::queue(MOST_QUEUED);
        let writer =
            Writer { client: client.clone(), acls, stamp, round_trips: round_trips.clone() };
        crew.spawn(writer.run(batches));
        Ok(Self {
            client,
            issuer: format!("zk:{:x}:{:x}", born.ctime, born.czxid).into(),
            requests,
            watches: Arc::new(Watches { post: PostOffice::new(), folders: Mutex::default() }),
            round_trips: round_trips.clone(),
        })
    }
}

#[async_trait]
impl Link for ZkSession {
    fn granted_ttl(&self) -> Duration {
        self.client.session_timeout()
    }

    fn certain_ttl(&self) -> Duration {
        self.granted_ttl().mul_f64(CERTAIN_SHARE)
    }

    /// A follower that is cut off still answers pings and reads. Only the leader answers a sync.
    async fn keep_alive(&self) -> Result<bool, StoreError> {
        self.round_trips.inc();
        match self.client.sync("/").await {
            Err(_) if self.client.state().is_terminated() => Ok(false),
            synced => Ok(synced.map(|()| true)?),
        }
    }
}

impl Watches {
    pub fn has(&self, folder: &str) -> bool {
        self.folders.lock().contains(folder)
    }

    pub fn add(self: &Arc<Self>, client: &Client, folder: &Arc<str>) {
        if self.folders.lock().insert(Arc::clone(folder)) {
            let (watches, client, folder) = (Arc::clone(self), client.clone(), Arc::clone(folder));
            tokio::spawn(async move {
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
            let child = event.path.rsplit_once('/').filter(|(parent, _)| *parent == &**folder);
            let contender = child.and_then(|(_, child)| Some((child, order_of(child)?)));
            match (event.event_type, contender) {
                (EventType::Session, _) if event.session_state.is_terminated() => {
                    return Err(ZkError::SessionExpired);
                }
                // What happens while we are disconnected is never reported.
                (EventType::Session, _) => self.post.report_missed(folder),
                (
                    kind @ (EventType::NodeCreated | EventType::NodeDeleted),
                    Some((child, order)),
                ) => {
                    // A node's name is never used again, so a change that we know of does no harm.
                    let order = (kind == EventType::NodeCreated).then_some(order);
                    let change = Change { key: child.into(), order, revision: i64::MAX };
                    self.post.send(folder, &[change].into());
                }
                _ => {}
            }
        }
    }
}
