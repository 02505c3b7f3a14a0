//! Standing watches on the folders of busy names, all on one stream.
//!
//! A watch always starts from the present: etcd serves one that starts in the past only every
//! 100 ms, and may have compacted that past. Once it has started, its places read their queue again.
//! It outlives them a little, so that the next turn at a contended lock finds it running.

use std::sync::Arc;
use std::time::Duration;

use baton_common::etcd::{Etcd, EtcdError};
use etcd_client::{
    EventType, WatchOptions, WatchRequestSender, WatchResponse, WatchResponseStream,
};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{interval, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::store::mailbox::PostOffice;
use crate::store::ordered::{Change, Changes};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
const OPEN_WITHIN: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Watcher {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    post: Arc<PostOffice<Arc<str>, Arc<[Change]>>>,
    watches: Mutex<Watches>,
    added: Notify,
}

#[derive(Default)]
struct Watches {
    ids: HashMap<Arc<str>, i64>,
    folders: HashMap<i64, Arc<str>>,
    last_id: i64,
    /// Those that etcd has yet to be asked for.
    unsent: Vec<(i64, Arc<str>)>,
}

impl Watcher {
    pub fn start(etcd: Etcd) -> Self {
        let shared =
            Shared { post: PostOffice::new(), watches: Mutex::default(), added: Notify::new() };
        let shared = Arc::new(shared);
        let task = tokio::spawn(Arc::clone(&shared).run(etcd));
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }

    /// Receives the folder's changes whenever it is watched, and keeps its watch from being swept.
    pub fn listen(&self, folder: &Arc<str>) -> Changes {
        self.shared.post.open(Arc::clone(folder))
    }

    pub fn is_watching(&self, folder: &str) -> bool {
        self.shared.watches.lock().ids.contains_key(folder)
    }

    pub fn watch(&self, folder: &Arc<str>) {
        let watches = &mut *self.shared.watches.lock();
        if !watches.ids.contains_key(folder) {
            watches.last_id += 1;
            watches.ids.insert(Arc::clone(folder), watches.last_id);
            watches.folders.insert(watches.last_id, Arc::clone(folder));
            watches.unsent.push((watches.last_id, Arc::clone(folder)));
            self.shared.added.notify_one();
        }
    }
}

impl Shared {
    async fn run(self: Arc<Self>, etcd: Etcd) {
        loop {
            self.added.notified().await;
            while let Err(error) = self.follow(&etcd).await {
                tracing::debug!(%error, "watching locks again");
                sleep(RETRY_AFTER).await;
                self.sweep();
                let watches = &mut *self.watches.lock();
                watches.unsent = watches.folders.clone().into_iter().collect();
            }
        }
    }

    /// Runs one stream until it fails. Renewals notice a member that hangs, and give it up.
    async fn follow(&self, etcd: &Etcd) -> Result<(), EtcdError> {
        let Some((id, folder)) = self.watches.lock().unsent.pop() else { return Ok(()) };
        let member = etcd.member().await?;
        let mut client = member.client().watch_client();
        let stream = member.within(OPEN_WITHIN, client.watch(&*folder, options(id))).await?;
        let (requests, responses) = stream.split();
        tokio::select! {
            ended = self.request(requests) => ended?,
            ended = self.deliver(responses) => ended?,
            () = member.given_up() => {}
        }
        // A common cause is an expired auth token, which a stream does not renew by itself.
        let _ = member.within(OPEN_WITHIN, member.client().refresh_token()).await;
        Err(EtcdError::Unavailable("the watch ended".to_owned()))
    }

    async fn request(&self, mut requests: WatchRequestSender) -> Result<(), etcd_client::Error> {
        let mut sweeps = interval(SWEEP_EVERY);
        loop {
            let unsent = std::mem::take(&mut self.watches.lock().unsent);
            for (id, folder) in unsent {
                requests.watch(&*folder, options(id)).await?;
            }
            tokio::select! {
                () = self.added.notified() => {}
                _ = sweeps.tick() => for id in self.sweep() {
                    requests.cancel(id).await?;
                },
            }
        }
    }

    /// Returns when etcd ends the stream, or a watch that we still want.
    async fn deliver(&self, mut responses: WatchResponseStream) -> Result<(), etcd_client::Error> {
        while let Some(response) = responses.message().await? {
            let folder = self.watches.lock().folders.get(&response.watch_id()).cloned();
            if response.canceled() && (response.created() || folder.is_some()) {
                break;
            }
            match folder {
                Some(folder) if response.created() => self.post.report_missed(&folder),
                Some(folder) => self.post.send(&folder, &changes(&response)),
                None => {}
            }
        }
        Ok(())
    }

    /// Forgets the watches that no place listens to, and returns their ids.
    fn sweep(&self) -> Vec<i64> {
        let Watches { ids, folders, unsent, .. } = &mut *self.watches.lock();
        let idle = ids.extract_if(|folder, _| !self.post.is_open(folder));
        let idle: Vec<_> = idle.map(|(_, id)| id).collect();
        idle.iter().for_each(|id| drop(folders.remove(id)));
        unsent.retain(|(id, _)| folders.contains_key(id));
        idle
    }
}

fn changes(response: &WatchResponse) -> Arc<[Change]> {
    let change = |event: &etcd_client::Event| {
        let key = event.kv()?;
        let order = (event.event_type() == EventType::Put).then_some(key.create_revision());
        Some(Change { key: key.key().to_vec(), order, revision: key.mod_revision() })
    };
    response.events().iter().filter_map(change).collect()
}

fn options(id: i64) -> Option<WatchOptions> {
    Some(WatchOptions::new().with_prefix().with_watch_id(id))
}
