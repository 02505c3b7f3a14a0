//! One stay of a node in the cluster, which lasts as long as its lease.
//!
//! The node's key shares the lock crate's lease with its partition locks, so others see the node
//! die and find its partitions free at the same moment.

use baton_common::etcd::EtcdError;
use baton_lock::fence::etcd_compare;
use baton_lock::{Guard, Lost};
use etcd_client::{Compare, CompareOp, DeleteOptions, PutOptions, Txn, TxnOp};

use super::Context;
use super::partition::Member;
use crate::Result;
use crate::progress::SessionId;
use crate::store::{Folder, RETRY_AFTER, encode, found};

pub(super) struct Session {
    /// Zero until the node is registered.
    pub id: SessionId,
    /// A lock that nobody else wants, held for its lease and its warning of loss.
    guard: Guard,
    key: String,
    member: Member,
}

impl Session {
    /// Takes a lease. Whatever happens next, [`leave`](Self::leave) must follow.
    pub async fn open(node: &Context) -> Result<Self> {
        let id = format!("{:016x}", fastrand::u64(..));
        let lock_name = node.store.keys.key(Folder::Locks, &format!("session-{id}"));
        let guard = node.locks.lock(&lock_name).await?;
        let member = Member {
            name: node.settings.name.clone(),
            functions: node.executor.functions.names().map(str::to_owned).collect(),
            joined_at: node.executor.clock.now(),
            draining: false,
        };
        let key = node.store.keys.key(Folder::Nodes, &id);
        Ok(Self { id: 0, guard, key, member })
    }

    /// Tells the cluster that this node is alive.
    pub async fn register(&mut self, node: &Context) -> Result<()> {
        let lock = node.store.list(&format!("{}/", self.guard.name())).await?;
        let lease = lock.entries.first().ok_or(EtcdError::LeaseGone)?.lease();
        let on_lease = PutOptions::new().with_lease(lease);
        let put = TxnOp::put(self.key.as_str(), encode(&self.member), Some(on_lease));
        let txn = Txn::new()
            .when([etcd_compare(&self.guard)?])
            .and_then([put, TxnOp::get(self.key.as_str(), None)]);
        let key = node.store.txn(txn).await?.op_responses().pop().and_then(found);
        self.id = key.ok_or(EtcdError::LeaseGone)?.create_revision();
        Ok(())
    }

    /// Holds while the cluster counts this session as alive.
    pub fn still_alive(&self) -> Compare {
        Compare::create_revision(self.key.as_str(), CompareOp::Equal, self.id)
    }

    /// Keeps the watchdog's deadline just short of the lease's, until the lease is in doubt. Should
    /// this process freeze, its commands are then dead before anyone can call them lost.
    pub async fn keep(&self, node: &Context) -> Result<Lost> {
        loop {
            node.executor.watchdog.set_deadline(self.guard.deadline())?;
            if let Err(why) = self.guard.renewed().await {
                return Ok(why);
            }
        }
    }

    /// Asks the other nodes to take over our partitions.
    pub async fn announce_drain(&self, node: &Context) {
        let member = Member { draining: true, ..self.member.clone() };
        let same_lease = PutOptions::new().with_ignore_lease();
        let put = TxnOp::put(self.key.as_str(), encode(&member), Some(same_lease));
        let txn = Txn::new().when([self.still_alive()]).and_then([put]);
        while node.brisk.txn(txn.clone()).await.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Removes the node's key. The lease may live on, and while the key does too, the cluster would
    /// leave partitions to a session that no longer serves them.
    pub async fn leave(self, node: &Context) {
        // The lock goes in the same step, or a delayed `register` could bring the key back.
        let lock = TxnOp::delete(
            format!("{}/", self.guard.name()),
            Some(DeleteOptions::new().with_prefix()),
        );
        let txn = Txn::new().and_then([TxnOp::delete(self.key, None), lock]);
        drop(self.guard);
        while node.brisk.txn(txn.clone()).await.is_err() && !node.shutdown.is_cancelled() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}
