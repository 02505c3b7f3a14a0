//! A watch that outlives its connections, and says when it had to skip.

use std::time::Duration;

use etcd_client::{Event, WatchOptions, WatchResponse, WatchStream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Etcd, EtcdError, LARGEST_REPLY, Member};

const BACKLOG: usize = 256;
const PROBE_AFTER: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// Watches until it is dropped.
pub struct Watch {
    updates: mpsc::Receiver<Watched>,
    _follower: AbortOnDropHandle<()>,
}

#[derive(Debug)]
pub enum Watched {
    /// Every change after `revision` will follow, and none before it: read the keys now. This comes
    /// first, and again if etcd compacted changes that the watch had yet to see.
    Started { revision: i64 },
    /// Changes in order, with no gap and no repeat since the last `Started`.
    Changes(Changes),
}

/// The events of one or more whole revisions.
#[derive(Debug)]
pub struct Changes {
    response: WatchResponse,
    repeats: usize,
}

impl Changes {
    pub fn events(&self) -> &[Event] {
        &self.response.events()[self.repeats..]
    }
}

struct Follower {
    etcd: Etcd,
    prefix: Vec<u8>,
    /// The last revision passed on, or `None` to start from the present.
    seen: Option<i64>,
    updates: mpsc::Sender<Watched>,
}

impl Watch {
    pub(super) fn start(etcd: Etcd, prefix: Vec<u8>) -> Self {
        let (sender, updates) = mpsc::channel(BACKLOG);
        let mut follower = Follower { etcd, prefix, seen: None, updates: sender };
        let task = tokio::spawn(async move {
            while let Err(error) = follower.follow().await {
                tracing::debug!(%error, "watching again");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        });
        Self { updates, _follower: AbortOnDropHandle::new(task) }
    }

    /// The next update; `None` only as the runtime shuts down. Cancelling it loses none.
    pub async fn next(&mut self) -> Option<Watched> {
        self.updates.recv().await
    }
}

impl Follower {
    /// Forwards one stream's changes until it fails, or nobody is listening.
    async fn follow(&mut self) -> Result<(), EtcdError> {
        let member = self.etcd.member().await?;
        // From the last revision seen, not the next: etcd accepts a watch from the very revision
        // that it compacted to, yet has forgotten a delete made there.
        let options = WatchOptions::new().with_prefix().with_start_revision(self.seen.unwrap_or(0));
        let mut client = member.client().watch_client().max_decoding_message_size(LARGEST_REPLY);
        let mut stream = member
            .within(self.etcd.timeout, client.watch(self.prefix.clone(), Some(options)))
            .await?;
        loop {
            let response = self.receive(&member, &mut stream).await?;
            let update = if response.compact_revision() > 0 {
                self.seen = None;
                return Err(EtcdError::Compacted);
            } else if response.canceled() {
                // Often an expired auth token, which only a plain request renews.
                let _ = member.within(self.etcd.timeout, member.client().refresh_token()).await;
                return Err(EtcdError::Refused(response.cancel_reason().to_owned()));
            } else if response.events().last().and_then(revision_of) > self.seen {
                let events = response.events();
                let repeats = events.partition_point(|event| revision_of(event) <= self.seen);
                self.seen = events.last().and_then(revision_of);
                Watched::Changes(Changes { response, repeats })
            } else if response.created() && self.seen.is_none() {
                let revision = response.header().map_or(0, |header| header.revision());
                self.seen = Some(revision);
                Watched::Started { revision }
            } else {
                // A progress reply can run ahead of its events, so it proves only that etcd lives.
                continue;
            };
            if self.updates.send(update).await.is_err() {
                return Ok(());
            }
        }
    }

    /// The next response. A quiet member is asked for one, to tell it from a hung member.
    async fn receive(
        &self,
        member: &Member,
        stream: &mut WatchStream,
    ) -> Result<WatchResponse, EtcdError> {
        let message = async {
            if let Ok(message) = tokio::time::timeout(PROBE_AFTER, stream.message()).await {
                return message;
            }
            stream.request_progress().await?;
            // Newer servers ignore that until something has been written since the watch began. So
            // silence only ends the watch, and it is opening the next that tests the member.
            tokio::time::timeout(self.etcd.timeout, stream.message()).await.unwrap_or(Ok(None))
        };
        let response = tokio::select! {
            response = member.within(2 * PROBE_AFTER + self.etcd.timeout, message) => response?,
            () = member.given_up() => None,
        };
        response.ok_or_else(|| EtcdError::Unavailable("the watch ended".to_owned()))
    }
}

fn revision_of(event: &Event) -> Option<i64> {
    event.kv().map(|entry| entry.mod_revision())
}
