//! Making a restored etcd safe to run from.
//!
//! A snapshot knows nothing of the runs made after it, so everything that it holds as due, waiting
//! or running may have happened since. Giving all of that up keeps "at most once".

use etcd_client::{Txn, TxnOp};

use super::Client;
use super::edit::{Current, Edit};
use crate::clock::Clock;
use crate::job::Definition;
use crate::progress::Progress;
use crate::store::{Folder, MOST_OPERATIONS, encode};
use crate::{Error, Result};

impl Client {
    /// Moves every job on to the present, and drops its triggers and unfinished attempts. Returns
    /// how many jobs there are. Call it after restoring etcd, while no node is alive.
    pub async fn fast_forward(&self) -> Result<usize> {
        if !self.nodes().await?.is_empty() {
            let advice = "nodes are registered; stop them all, and wait for their leases to end";
            return Err(Error::Busy(advice.to_owned()));
        }
        let mut puts = Vec::new();
        for entry in self.store.list(&self.store.keys.folder(Folder::Progress)).await?.entries {
            // What cannot be read is set aside by the nodes too.
            let Ok(stored) = Progress::decode(Some(&entry)) else { continue };
            let progress = stored.value;
            if !(progress.waiting.is_empty() && progress.running.is_empty()) {
                let idle = Progress { waiting: Vec::new(), running: Vec::new(), ..progress };
                puts.push(TxnOp::put(entry.key(), encode(&idle), None));
            }
        }
        for some in puts.chunks(MOST_OPERATIONS) {
            self.store.txn(Txn::new().and_then(some)).await?;
        }

        let names = self.others("", &[]).await?;
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let now = Clock::default().now();
        let from_now = |_, current| match current {
            Current::Job(old) => {
                Ok(Edit::Put(Definition { since: now.max(old.since), triggers: Vec::new(), ..old }))
            }
            Current::Absent | Current::Unreadable(_) => Ok(Edit::Keep),
        };
        Ok(self.edit(&names, false, from_now).await?.len())
    }
}
