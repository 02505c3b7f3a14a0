//! How a change to jobs reaches etcd.
//!
//! Every edit is worked out from what is stored, and written on condition that this is unchanged.
//! One that loses a race is worked out again, so all are safe to repeat. Many jobs take several
//! transactions, but all of them are checked before the first is sent.

use std::collections::BTreeSet;

use etcd_client::{DeleteOptions, KeyValue, Txn, TxnOp, TxnOpResponse};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::Client;
use crate::clock::Clock;
use crate::job::Definition;
use crate::progress::Progress;
use crate::store::{FULL_TXN_BYTES, Folder, MOST_OPERATIONS, TXNS_IN_FLIGHT};
use crate::store::{decode, encode, unchanged};
use crate::{Error, Job, Result};

const LARGEST_JOB: usize = 64 * 1024;
/// What etcd's limit leaves after the widest edit and the top-level put.
const EDITS_PER_TXN: usize = MOST_OPERATIONS - 3 - 1;
const MOST_TRIES: usize = 20;

/// What saving a job does to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Change {
    pub name: String,
    #[serde(rename = "change")]
    pub kind: ChangeKind,
    /// The fields that differ, in a job that is changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Changed,
    Unchanged,
    Removed,
}

/// What is stored under a job's name.
#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(super) enum Current {
    Absent,
    Unreadable(Error),
    Job(Definition),
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(super) enum Edit {
    Keep,
    Put(Definition),
    Remove,
}

struct Write {
    index: usize,
    txn: Txn,
    bytes: usize,
    is_put: bool,
}

impl Client {
    /// Carries out what `decide` says for each name, given its place in `names` and what is stored.
    pub(super) async fn edit(
        &self,
        names: &[&str],
        dry_run: bool,
        mut decide: impl FnMut(usize, Current) -> Result<Edit>,
    ) -> Result<Vec<Change>> {
        let mut changes = Vec::with_capacity(names.len());
        let mut left: Vec<usize> = (0..names.len()).collect();
        for _ in 0..MOST_TRIES {
            let keys = |&index: &usize| {
                [Folder::Jobs, Folder::Progress]
                    .map(|folder| self.store.keys.key(folder, names[index]))
            };
            let stored = self.store.get_all(left.iter().flat_map(keys).collect()).await?;
            let mut writes = Vec::new();
            for (index, [entry, progress]) in left.into_iter().zip(stored.as_chunks().0) {
                let (name, entry) = (names[index], entry.as_ref());
                let mut edit = decide(index, Current::of(entry))?;
                if let Edit::Put(new) = &mut edit
                    && let Current::Job(old) = Current::of(entry)
                {
                    let cursor = Progress::decode(progress.as_ref())?.value.cursor;
                    new.note_dropped(&old, cursor, Clock::default().now());
                }
                // After a lost reply our own edit looks like no change, so the first view counts.
                if index == changes.len() {
                    changes.push(Change::new(name, entry, &edit));
                }
                writes.extend(self.write(index, name, entry, edit)?);
            }
            left = if dry_run { Vec::new() } else { self.commit(writes).await? };
            if left.is_empty() {
                return Ok(changes);
            }
        }
        Err(Error::Busy("others keep changing the same job; try again".to_owned()))
    }

    fn write(
        &self,
        index: usize,
        name: &str,
        entry: Option<&KeyValue>,
        edit: Edit,
    ) -> Result<Option<Write>> {
        let keys = &self.store.keys;
        let key = keys.key(Folder::Jobs, name);
        let (mut bytes, mut is_put) = (8 * key.len(), false);
        let operations = match (edit, entry) {
            (Edit::Keep, _) | (Edit::Remove, None) => return Ok(None),
            (Edit::Remove, Some(_)) => vec![
                TxnOp::delete(key.as_str(), None),
                TxnOp::delete(keys.key(Folder::Progress, name), None),
                TxnOp::delete(keys.history(name), Some(DeleteOptions::new().with_prefix())),
            ],
            (Edit::Put(definition), _) => {
                let value = encode(&definition);
                if value.len() > LARGEST_JOB {
                    return Err(Error::Invalid(format!(
                        "job {name:?} is over {LARGEST_JOB} bytes"
                    )));
                }
                (bytes, is_put) = (bytes + value.len(), true);
                vec![TxnOp::put(key.as_str(), value, None)]
            }
        };
        let as_read = unchanged(key, entry.map_or(0, KeyValue::mod_revision));
        Ok(Some(Write {
            index,
            txn: Txn::new().when([as_read]).and_then(operations),
            bytes,
            is_put,
        }))
    }

    /// Returns the places of the edits that lost a race.
    async fn commit(&self, writes: Vec<Write>) -> Result<Vec<usize>> {
        let mut groups: Vec<Vec<Write>> = Vec::new();
        for write in writes {
            let has_room = |group: &&mut Vec<Write>| {
                let bytes: usize = group.iter().map(|write| write.bytes).sum();
                group.len() < EDITS_PER_TXN && bytes < FULL_TXN_BYTES
            };
            match groups.last_mut().filter(has_room) {
                Some(group) => group.push(write),
                None => groups.push(vec![write]),
            }
        }
        let commits = stream::iter(groups).map(|group| self.commit_group(group));
        commits.buffered(TXNS_IN_FLIGHT).try_concat().await
    }

    async fn commit_group(&self, writes: Vec<Write>) -> Result<Vec<usize>> {
        // Removing jobs must work when etcd is full, since that is how room is made.
        let pulse = writes.iter().any(|write| write.is_put).then(|| self.store.pulse());
        let (places, mut operations): (Vec<usize>, Vec<TxnOp>) =
            writes.into_iter().map(|write| (write.index, TxnOp::txn(write.txn))).unzip();
        operations.extend(pulse);
        let replies = self.store.txn(Txn::new().and_then(operations)).await?.op_responses();
        let applied = |reply| matches!(reply, TxnOpResponse::Txn(edit) if edit.succeeded());
        Ok(places
            .into_iter()
            .zip(replies)
            .filter_map(|(i, reply)| (!applied(reply)).then_some(i))
            .collect())
    }
}

impl Current {
    pub fn of(entry: Option<&KeyValue>) -> Self {
        match entry.map(decode) {
            None => Self::Absent,
            Some(Ok(stored)) => Self::Job(stored.value),
            Some(Err(error)) => Self::Unreadable(error),
        }
    }

    pub fn required(self, name: &str) -> Result<Definition> {
        match self {
            Self::Absent => Err(Error::NotFound(name.to_owned())),
            Self::Unreadable(error) => Err(error),
            Self::Job(definition) => Ok(definition),
        }
    }
}

impl Change {
    pub(crate) fn added(name: String) -> Self {
        Self { name, kind: ChangeKind::Added, fields: Vec::new() }
    }

    fn new(name: &str, entry: Option<&KeyValue>, edit: &Edit) -> Self {
        let mut fields = Vec::new();
        let kind = match (edit, entry) {
            (Edit::Keep, _) | (Edit::Remove, None) => ChangeKind::Unchanged,
            (Edit::Remove, Some(_)) => ChangeKind::Removed,
            (Edit::Put(_), None) => ChangeKind::Added,
            (Edit::Put(new), Some(_)) => {
                if let Current::Job(old) = Current::of(entry) {
                    fields = differences(&old.job, &new.job);
                }
                ChangeKind::Changed
            }
        };
        Self { name: name.to_owned(), kind, fields }
    }
}

fn differences(old: &Job, new: &Job) -> Vec<String> {
    let [old, new] = [old, new].map(|job| serde_json::json!(job));
    let fields: BTreeSet<&String> = [&old, &new]
        .into_iter()
        .filter_map(|job| job.as_object())
        .flat_map(|job| job.keys())
        .collect();
    fields.into_iter().filter(|field| old.get(field) != new.get(field)).cloned().collect()
}
