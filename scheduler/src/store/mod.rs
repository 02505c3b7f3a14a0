//! The scheduler's data in etcd: JSON values, each with a format version.

mod feed;
mod keys;

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use baton_common::etcd::{Etcd, EtcdError, Listing};
use baton_common::url::StoreUrl;
use etcd_client::{Compare, CompareOp, KeyValue, Txn, TxnOp, TxnOpResponse, TxnResponse};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

#[cfg(test)]
pub(crate) use self::feed::Change;
pub(crate) use self::feed::{Feed, Update};
pub(crate) use self::keys::{Folder, Keys};
use crate::{Error, Result};

const FORMAT: u32 = 1;
/// etcd's default limit on a transaction: its own operations plus those of its widest nested one.
pub(crate) const MOST_OPERATIONS: usize = 128;
/// A transaction takes no more work once it is this large. etcd's default limit is twice as much.
pub(crate) const FULL_TXN_BYTES: usize = 768 * 1024;
pub(crate) const TXNS_IN_FLIGHT: usize = 4;
pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Store {
    pub etcd: Etcd,
    pub keys: Keys,
}

/// A value and the revision at which it was written, which is 0 for a key that does not exist.
#[derive(Debug, Clone, Default)]
pub(crate) struct Stored<T> {
    pub value: T,
    pub revision: i64,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    data: T,
}

impl Store {
    pub async fn connect(url: &StoreUrl) -> Result<Self> {
        Ok(Self { etcd: Etcd::connect(url).await?, keys: Keys::new(&url.path) })
    }

    /// Sends a transaction that is safe to repeat, a few times if need be.
    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse> {
        persist(|| self.etcd.txn(txn.clone())).await
    }

    pub async fn list(&self, prefix: &str) -> Result<Listing> {
        persist(|| self.etcd.list(prefix)).await
    }

    /// Reads up to [`MOST_OPERATIONS`] keys, all at one revision.
    pub async fn get(
        &self,
        keys: impl IntoIterator<Item = String>,
    ) -> Result<Vec<Option<KeyValue>>> {
        let gets: Vec<TxnOp> = keys.into_iter().map(|key| TxnOp::get(key, None)).collect();
        let replies = self.txn(Txn::new().and_then(gets)).await?.op_responses();
        Ok(replies.into_iter().map(found).collect())
    }

    /// Reads any number of keys, not all at one revision.
    pub async fn get_all(&self, keys: Vec<String>) -> Result<Vec<Option<KeyValue>>> {
        let reads = stream::iter(keys).chunks(MOST_OPERATIONS).map(|keys| self.get(keys));
        reads.buffered(TXNS_IN_FLIGHT).try_concat().await
    }

    /// A put for the top level of a transaction. etcd counts only those against its quota, and
    /// would let nested ones overrun it.
    pub fn pulse(&self) -> TxnOp {
        TxnOp::put(self.keys.pulse(), "", None)
    }
}

pub(crate) fn encode(data: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Envelope { format: FORMAT, data }).expect("stored types are plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(entry: &KeyValue) -> Result<Stored<T>> {
    let reason = match serde_json::from_slice(entry.value()) {
        Ok(Envelope { format: FORMAT, data }) => {
            return Ok(Stored { value: data, revision: entry.mod_revision() });
        }
        Ok(Envelope { format, .. }) => wrong_format(format),
        Err(error) => match serde_json::from_slice::<Envelope<IgnoredAny>>(entry.value()) {
            Ok(Envelope { format, .. }) if format != FORMAT => wrong_format(format),
            _ => error.to_string(),
        },
    };
    Err(Error::Unreadable { key: String::from_utf8_lossy(entry.key()).into_owned(), reason })
}

/// Holds while nobody has written `key` since `revision`.
pub(crate) fn unchanged(key: impl Into<Vec<u8>>, revision: i64) -> Compare {
    Compare::mod_revision(key, CompareOp::Equal, revision)
}

/// The key that a `get` within a transaction found.
pub(crate) fn found(reply: TxnOpResponse) -> Option<KeyValue> {
    match reply {
        TxnOpResponse::Get(mut reply) => reply.take_kvs().pop(),
        _ => None,
    }
}

pub(crate) fn revision_of(reply: &TxnResponse) -> i64 {
    reply.header().map_or(0, |header| header.revision())
}

fn wrong_format(format: u32) -> String {
    format!("it has format {format}, and this version reads format {FORMAT}")
}

/// Rides out an election, a member that has just failed, or a compaction between two pages.
async fn persist<T, F>(request: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T, EtcdError>>,
{
    let pace = ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(6);
    let is_passing = |error: &_| matches!(error, EtcdError::Unavailable(_) | EtcdError::Compacted);
    Ok(request.retry(pace).when(is_passing).await?)
}
