//! Follows who is alive, and holds the locks of the partitions that fall to this node.
//!
//! A node lets a partition go as soon as it falls to another, which is already waiting on the
//! lock. Runs in progress stay with the node that claimed them.

use std::collections::{HashMap, HashSet};

use baton_lock::fence::etcd_compare;
use etcd_client::Compare;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::partition::{Member, Partition, share_of};
use super::{Context, Session};
use crate::progress::SessionId;
use crate::store::{Feed, Folder, RETRY_AFTER};

/// What this node knows of its place in the cluster.
#[derive(Clone, Default)]
pub(super) struct Ownership {
    fences: HashMap<Partition, Fence>,
    live: HashSet<SessionId>,
    /// The revision at which `live` was true.
    revision: i64,
}

#[derive(Clone)]
pub(super) struct Fence {
    pub token: u64,
    /// Holds only while this grant of the partition's lock does.
    pub still_held: Compare,
}

impl Ownership {
    pub fn fence(&self, partition: &Partition) -> Option<&Fence> {
        self.fences.get(partition)
    }

    pub fn partitions(&self) -> usize {
        self.fences.len()
    }

    /// A session that is too new for us to have heard of is not dead.
    pub fn is_dead(&self, session: SessionId) -> bool {
        session <= self.revision && !self.live.contains(&session)
    }
}

/// Keeps `ownership` up to date. Returns if the session's own key disappears.
pub(super) async fn follow(node: &Context, session: &Session, ownership: watch::Sender<Ownership>) {
    let mut feed = Feed::<Member>::start(node.store.clone(), Folder::Nodes);
    let mut members: HashMap<String, (SessionId, Option<Member>)> = HashMap::new();
    let mut holders = HashMap::new();
    loop {
        let update = feed.next().await;
        if update.complete {
            members.clear();
        }
        for change in update.changes {
            match change.stored {
                // A node that we cannot understand gets no share from us, but it is alive.
                Some(stored) => {
                    members.insert(change.name, (change.created, stored.ok().map(|s| s.value)))
                }
                None => members.remove(&change.name),
            };
        }
        let live: HashSet<SessionId> = members.values().map(|(id, _)| *id).collect();
        if !live.contains(&session.id) {
            return;
        }
        ownership.send_modify(|known| (known.live, known.revision) = (live, update.revision));

        let members = || members.values().filter_map(|(id, member)| Some((*id, member.as_ref()?)));
        let functions = node.executor.functions.names().map(Some).chain([None]);
        let mine: HashSet<Partition> =
            functions.flat_map(|function| share_of(session.id, function, members())).collect();
        holders.retain(|partition, _| mine.contains(partition));
        for partition in mine {
            holders.entry(partition.clone()).or_insert_with(|| {
                let name = partition.lock_name(&node.store.keys);
                let holder = hold(node.locks.clone(), name, partition, ownership.clone());
                AbortOnDropHandle::new(tokio::spawn(holder))
            });
        }
    }
}

/// Holds a partition's lock, taking it again if it is lost, until the task is aborted.
async fn hold(
    locks: baton_lock::Locks,
    name: String,
    partition: Partition,
    ownership: watch::Sender<Ownership>,
) {
    loop {
        let held = async {
            let guard = locks.lock(&name).await?;
            let fence = Fence { token: guard.token(), still_held: etcd_compare(&guard)? };
            let _listed = Listed::new(&ownership, &partition, fence);
            Ok::<_, baton_lock::Error>(guard.lost().await)
        };
        match held.await {
            Ok(why) => tracing::debug!(%why, name, "lost a partition"),
            Err(error) => tracing::debug!(%error, name, "cannot take a partition"),
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// Lists a partition as ours until it is dropped.
struct Listed<'a> {
    ownership: &'a watch::Sender<Ownership>,
    partition: &'a Partition,
}

impl<'a> Listed<'a> {
    fn new(
        ownership: &'a watch::Sender<Ownership>,
        partition: &'a Partition,
        fence: Fence,
    ) -> Self {
        ownership.send_modify(|known| drop(known.fences.insert(partition.clone(), fence)));
        Self { ownership, partition }
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.ownership.send_modify(|known| drop(known.fences.remove(self.partition)));
    }
}
