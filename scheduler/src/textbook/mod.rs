//! The articles' scheduler. **Broken on purpose.**
//!
//! Every node keeps a timer for every job. When it rings, the node grants a lease, tries the job's
//! lock once, runs the job if it won, and revokes the lease.
//!
//! - The lock is named for the job, not the occurrence, and goes when the run ends. So a node that
//!   is late by more than the run takes finds it free, and runs the same occurrence again.
//! - The lease is never renewed, so a long run loses its lock.
//! - Nothing outlives a crash: there are no records, and missed occurrences go unnoticed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use baton_common::etcd::EtcdError;
use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};
use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::job::Definition;
use crate::node::Context;
use crate::store::{Feed, Folder, Update, revision_of};
use crate::{Job, Node, Run, RunState};

/// Runs the stored jobs the articles' way until `shutdown`.
pub(crate) async fn run(node: Node, shutdown: CancellationToken) {
    let node = Arc::new(node.0);
    let (clock, most_tries) = (node.executor.clock, usize::from(node.settings.max_tasks.get()));
    let mut feed = Feed::start(node.store.clone(), Folder::Jobs);
    let (mut timers, mut tries) = (Timers::default(), JoinSet::new());
    loop {
        while tries.len() < most_tries
            && let Some((definition, due)) = timers.pop_due(clock.now())
        {
            let node = Arc::clone(&node);
            tries.spawn(async move { run_task(&node, &definition.job, due).await });
        }
        tokio::select! {
            biased;
            () = shutdown.cancelled() => break,
            update = feed.next() => {
                timers.update(update, &node);
                node.health.mend();
            }
            Some(tried) = tries.join_next() => {
                if let Ok(Err(error)) = tried {
                    tracing::debug!(%error, "failed to acquire the lock");
                }
            }
            () = clock.nap_until(timers.next()), if tries.len() < most_tries => {}
        }
    }
    while tries.join_next().await.is_some() {}
}

async fn run_task(node: &Context, job: &Job, due: Timestamp) -> Result<(), EtcdError> {
    let etcd = &node.store.etcd;
    let ttl = node.settings.lease_ttl.as_secs().cast_signed();
    let lease = etcd.call(async |mut client| client.lease_grant(ttl, None).await).await?.id();

    let key = node.store.keys.key(Folder::Locks, &format!("task-{}", job.name));
    let is_free = Compare::create_revision(key.as_str(), CompareOp::Equal, 0);
    let take = TxnOp::put(key, "running", Some(PutOptions::new().with_lease(lease)));
    let reply = etcd.txn(Txn::new().when([is_free]).and_then([take])).await?;

    if reply.succeeded() {
        let token = Some(revision_of(&reply).unsigned_abs());
        let run = Run { token, ..Run::new(due, &node.settings.name, RunState::Running) };
        node.executor.execute(job, run).await;
    }
    etcd.call(async |mut client| client.lease_revoke(lease).await).await.map(drop)
}

#[derive(Default)]
struct Timers {
    jobs: HashMap<Arc<str>, (Arc<Definition>, Timestamp)>,
    due: BTreeSet<(Timestamp, Arc<str>)>,
}

impl Timers {
    fn update(&mut self, update: Update<Definition>, node: &Context) {
        if update.complete {
            *self = Self::default();
        }
        let executor = &node.executor;
        for change in update.changes {
            if let Some((name, (_, due))) = self.jobs.remove_entry(change.name.as_str()) {
                self.due.remove(&(due, name));
            }
            if let Some(Ok(stored)) = change.stored
                && stored.value.job.action.function().is_none_or(|f| executor.functions.has(f))
            {
                self.set(change.name.into(), Arc::new(stored.value), executor.clock.now());
            }
        }
    }

    fn next(&self) -> Option<Timestamp> {
        self.due.first().map(|(time, _)| *time)
    }

    fn pop_due(&mut self, now: Timestamp) -> Option<(Arc<Definition>, Timestamp)> {
        self.next().filter(|due| *due <= now)?;
        let (due, name) = self.due.pop_first()?;
        let (definition, _) = self.jobs.remove(&name)?;
        self.set(name, Arc::clone(&definition), now);
        Some((definition, due))
    }

    fn set(&mut self, name: Arc<str>, definition: Arc<Definition>, now: Timestamp) {
        if let Some(due) = definition.next_after(Some(now)) {
            self.due.insert((due, Arc::clone(&name)));
            self.jobs.insert(name, (definition, due));
        }
    }
}
