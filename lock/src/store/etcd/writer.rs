//! Batching: the requests of every place on one lease, many to a transaction.
//!
//! A transaction that timed out may still apply, after the clean-up behind it, and a key that it put
//! would then block the queue for as long as the shared lease lives. So we fence our own writes:
//! each transaction requires the version of a barrier key, and after a failure we write that key
//! before anything else.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use baton_common::batch::{Batches, Call};
use baton_common::etcd::EtcdError;
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse};
use futures_util::future::join_all;

use super::Cluster;
use crate::store::ordered::{Queue, Reply, Verb, fly, in_groups, path};

/// etcd takes 128 operations, counting a nested list's too, and a request is at most two.
const REQUESTS_PER_TXN: usize = 60;
const TXNS_IN_FLIGHT: usize = 16;

pub struct Request {
    pub verb: Verb,
    pub folder: Arc<str>,
    pub key: Arc<str>,
    /// Whether an earlier request for this key may still be on its way, and must end first.
    pub follows_another: bool,
}

pub type Outcome = Result<Reply, EtcdError>;

pub struct Writer {
    cluster: Cluster,
    lease: i64,
    barrier: String,
    barrier_version: AtomicI64,
}

impl Writer {
    pub(super) fn new(cluster: Cluster, lease: i64) -> Self {
        let barrier = path::record(&cluster.root, &format!("/barrier/{lease:x}"));
        Self { cluster, lease, barrier, barrier_version: AtomicI64::new(0) }
    }

    pub async fn run(self, requests: Batches<Request, Outcome>) {
        let send = |calls, after_failure| self.send(calls, after_failure);
        fly(requests, REQUESTS_PER_TXN * TXNS_IN_FLIGHT, |request| request.follows_another, send)
            .await;
    }

    async fn send(&self, calls: Vec<Call<Request, Outcome>>, after_failure: bool) -> bool {
        if after_failure {
            match self.raise_barrier().await {
                Ok(version) => self.barrier_version.store(version, Ordering::Relaxed),
                Err(error) => {
                    calls.into_iter().for_each(|call| call.reply.send(Err(error.clone())));
                    return false;
                }
            }
        }
        let version = self.barrier_version.load(Ordering::Relaxed);
        let groups = in_groups(calls, REQUESTS_PER_TXN, compete);
        let txns = groups.into_iter().map(|calls| self.answer(calls, version));
        join_all(txns).await.into_iter().all(|certain| certain)
    }

    async fn raise_barrier(&self) -> Result<i64, EtcdError> {
        self.cluster.services.round_trips.inc();
        let steps = [self.put(&self.barrier), TxnOp::get(&*self.barrier, None)];
        let reply = self.cluster.etcd.txn(Txn::new().and_then(steps)).await?;
        match reply.op_responses().pop() {
            Some(TxnOpResponse::Get(found)) => found.kvs().first().map(|key| key.version()),
            _ => None,
        }
        .ok_or(EtcdError::LeaseGone)
    }

    /// Answers every call, and says whether it is certain what etcd did.
    async fn answer(&self, calls: Vec<Call<Request, Outcome>>, version: i64) -> bool {
        let requests: Vec<_> = calls.iter().map(|call| &call.request).collect();
        let outcomes = match self.commit(&requests, version).await {
            Ok(replies) => replies.into_iter().map(Ok).collect(),
            // One request that etcd will not take fails the whole transaction.
            Err(EtcdError::Refused(_) | EtcdError::Full) => {
                join_all(requests.iter().map(|request| self.alone(request, version))).await
            }
            Err(error) => requests.iter().map(|_| Err(error.clone())).collect(),
        };
        let certain =
            !outcomes.iter().any(|outcome| matches!(outcome, Err(EtcdError::Unavailable(_))));
        calls.into_iter().zip(outcomes).for_each(|(call, outcome)| call.reply.send(outcome));
        certain
    }

    async fn alone(&self, request: &Request, version: i64) -> Outcome {
        match self.commit(&[request], version).await {
            // A key that we may not delete is one that we could not put.
            Err(EtcdError::Refused(why))
                if request.verb == Verb::Leave && why.contains("permission denied") =>
            {
                Ok(Reply::Left { was_there: false })
            }
            replies => Ok(replies?.remove(0)),
        }
    }

    /// Returns a reply for each request. The reads come last, so that they show every write.
    async fn commit(&self, requests: &[&Request], version: i64) -> Result<Vec<Reply>, EtcdError> {
        let writes = requests.iter().filter_map(|request| self.write(request));
        let folder = || Some(GetOptions::new().with_prefix().with_keys_only());
        let reads = requests
            .iter()
            .filter(|request| request.verb != Verb::Leave)
            .map(|request| TxnOp::get(&*request.folder, folder()));
        let barrier = [Compare::version(&*self.barrier, CompareOp::Equal, version)];
        let txn = Txn::new().when(barrier).and_then(writes.chain(reads).collect::<Vec<_>>());
        self.cluster.services.round_trips.inc();
        let reply = self.cluster.etcd.txn(txn).await?;

        let revision = reply.header().map_or(0, |header| header.revision());
        let (mut left, mut queues) = (VecDeque::new(), VecDeque::new());
        for step in reply.op_responses() {
            match step {
                TxnOpResponse::Delete(gone) => {
                    left.push_back(Reply::Left { was_there: gone.deleted() > 0 })
                }
                TxnOpResponse::Get(found) => {
                    let keys =
                        found.kvs().iter().map(|key| (key.create_revision(), key.key().to_vec()));
                    queues.push_back(Reply::Queue(Queue::new(keys, revision)));
                }
                TxnOpResponse::Put(_) | TxnOpResponse::Txn(_) => {}
            }
        }
        let reply_to = |request: &&Request| {
            if request.verb == Verb::Leave { left.pop_front() } else { queues.pop_front() }
        };
        let replies = requests.iter().map(reply_to).collect::<Option<_>>();
        // With the barrier moved, no step ran.
        replies.ok_or_else(|| EtcdError::Unavailable("the transaction was overtaken".to_owned()))
    }

    fn write(&self, Request { verb, folder, key, .. }: &Request) -> Option<TxnOp> {
        match verb {
            Verb::Try => {
                let empty = Compare::create_revision(&**folder, CompareOp::Equal, 0).with_prefix();
                Some(TxnOp::txn(Txn::new().when([empty]).and_then([self.put(key)])))
            }
            // Putting a key again keeps its create revision, and so its place and its token.
            Verb::Join => Some(self.put(key)),
            Verb::Read => None,
            Verb::Leave => Some(TxnOp::delete(&**key, None)),
        }
    }

    fn put(&self, key: &str) -> TxnOp {
        TxnOp::put(key, "", Some(PutOptions::new().with_lease(self.lease)))
    }
}

/// A folder's range takes in those below it, as with `etcdctl lock`.
fn compete(one: &Request, other: &Request) -> bool {
    let puts = |request: &Request| matches!(request.verb, Verb::Try | Verb::Join);
    puts(one)
        && puts(other)
        && (one.folder.starts_with(&*other.folder) || other.folder.starts_with(&*one.folder))
}

#[cfg(test)]
mod tests {
    use baton_common::crew::Crew;

    use super::*;
    use crate::store::Services;
    use crate::store::ordered::Rank;

    /// A place ignores changes up to the revision of its read, so nothing else would wake it.
    #[tokio::test]
    async fn a_read_shows_a_release_that_was_behind_it_in_its_batch() {
        let server = baton_testbed::Etcd::start().await.unwrap();
        let services = Services { crew: Crew::start(), round_trips: Default::default() };
        let cluster =
            Cluster { etcd: server.client().await.unwrap(), root: String::new(), services };
        let writer = Writer::new(cluster, 0);
        let request = |verb, key: &str| Request {
            verb,
            folder: "a/".into(),
            key: key.into(),
            follows_another: false,
        };
        for key in ["a/holder", "a/waiter"] {
            writer.commit(&[&request(Verb::Join, key)], 0).await.unwrap();
        }
        let batch = [&request(Verb::Read, "a/waiter"), &request(Verb::Leave, "a/holder")];
        let replies = writer.commit(&batch, 0).await.unwrap();
        let [Reply::Queue(queue), Reply::Left { was_there: true }] = &replies[..] else {
            panic!("each request gets its own reply");
        };
        assert!(matches!(queue.rank("a/waiter"), Rank::First { .. }));
    }
}
