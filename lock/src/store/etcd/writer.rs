//! Batching: the requests of every place on one lease, many to a transaction.
//!
//! A transaction that timed out may still apply, after the clean-up behind it, and a key that it put
//! would then block the queue for as long as the shared lease lives. So we fence our own writes:
//! each transaction requires the version of a barrier key, and after a failure we write that key
//! before anything else.

use std::sync::Arc;

use baton_common::batch::{Batches, Call};
use baton_common::etcd::EtcdError;
use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp, TxnOpResponse};
use futures_util::future::join_all;

use super::Cluster;
use crate::store::ordered::{Queue, Reply, Verb, in_groups, path};

/// etcd takes 128 operations, counting a nested list's too, and a request is at most two.
const REQUESTS_PER_TXN: usize = 60;
const TXNS_IN_FLIGHT: usize = 16;

pub struct Request {
    pub verb: Verb,
    pub folder: Arc<str>,
    pub key: Arc<str>,
}

pub type Outcome = Result<Reply, EtcdError>;

pub struct Writer {
    cluster: Cluster,
    lease: i64,
    barrier: String,
    /// `None` while a transaction that failed could still apply.
    barrier_version: Option<i64>,
}

impl Writer {
    pub(super) fn new(cluster: Cluster, lease: i64) -> Self {
        let barrier = path::record(&cluster.root, &format!("/barrier/{lease:x}"));
        Self { cluster, lease, barrier, barrier_version: Some(0) }
    }

    pub async fn run(mut self, mut requests: Batches<Request, Outcome>) {
        while let Some(calls) = requests.next(REQUESTS_PER_TXN * TXNS_IN_FLIGHT).await {
            let version = match self.barrier_version {
                Some(version) => Ok(version),
                None => self.raise_barrier().await,
            };
            let version = match version {
                Ok(version) => version,
                Err(error) => {
                    fail(calls, &error);
                    continue;
                }
            };
            let groups = in_groups(calls, REQUESTS_PER_TXN);
            let txns = groups.into_iter().map(|calls| self.commit(calls, version));
            let certain = join_all(txns).await.into_iter().all(|certain| certain);
            self.barrier_version = certain.then_some(version);
        }
    }

    async fn raise_barrier(&self) -> Result<i64, EtcdError> {
        self.cluster.round_trips.inc();
        let steps = [self.put(&self.barrier), TxnOp::get(&*self.barrier, None)];
        let reply = self.cluster.etcd.txn(Txn::new().and_then(steps)).await?;
        match reply.op_responses().pop() {
            Some(TxnOpResponse::Get(found)) => found.kvs().first().map(|key| key.version()),
            _ => None,
        }
        .ok_or(EtcdError::LeaseGone)
    }

    /// Answers every call, and says whether it is certain what the transaction did.
    async fn commit(&self, calls: Vec<Call<Request, Outcome>>, version: i64) -> bool {
        let steps: Vec<_> = calls.iter().flat_map(|call| self.steps(&call.request)).collect();
        let barrier = [Compare::version(&*self.barrier, CompareOp::Equal, version)];
        self.cluster.round_trips.inc();
        let reply = match self.cluster.etcd.txn(Txn::new().when(barrier).and_then(steps)).await {
            Ok(reply) if reply.succeeded() => reply,
            Ok(_) => {
                fail(calls, &EtcdError::Unavailable("the transaction was overtaken".to_owned()));
                return false;
            }
            Err(error) => {
                fail(calls, &error);
                return !matches!(error, EtcdError::Unavailable(_));
            }
        };
        let revision = reply.header().map_or(0, |header| header.revision());
        let replies = reply.op_responses().into_iter().filter_map(|step| match step {
            TxnOpResponse::Get(found) => {
                let keys =
                    found.kvs().iter().map(|key| (key.create_revision(), key.key().to_vec()));
                Some(Reply::Queue(Queue::new(keys, revision)))
            }
            TxnOpResponse::Delete(gone) => Some(Reply::Left { was_there: gone.deleted() > 0 }),
            TxnOpResponse::Put(_) | TxnOpResponse::Txn(_) => None,
        });
        calls.into_iter().zip(replies).for_each(|(call, reply)| call.reply.send(Ok(reply)));
        true
    }

    /// A request's steps end in one read or one delete, which is its reply.
    fn steps(&self, Request { verb, folder, key }: &Request) -> Vec<TxnOp> {
        let read = || TxnOp::get(&**folder, Some(GetOptions::new().with_prefix().with_keys_only()));
        match verb {
            Verb::Try => {
                let empty = Compare::create_revision(&**folder, CompareOp::Equal, 0).with_prefix();
                vec![TxnOp::txn(Txn::new().when([empty]).and_then([self.put(key)])), read()]
            }
            // Putting a key again keeps its create revision, and so its place and its token.
            Verb::Join => vec![self.put(key), read()],
            Verb::Read => vec![read()],
            Verb::Leave => vec![TxnOp::delete(&**key, None)],
        }
    }

    fn put(&self, key: &str) -> TxnOp {
        TxnOp::put(key, "", Some(PutOptions::new().with_lease(self.lease)))
    }
}

fn fail(calls: Vec<Call<Request, Outcome>>, error: &EtcdError) {
    calls.into_iter().for_each(|call| call.reply.send(Err(error.clone())));
}
