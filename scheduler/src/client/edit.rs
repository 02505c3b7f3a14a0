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
use crate::store::{FULL_TXN_BYTES, Folder, Keys, MOST_OPERATIONS, TXNS_IN_FLIGHT};
use crate::store::{decode, encode, unchanged};
use crate::{Error, Job, Result};

/// How many jobs are read before they are judged and let go.
const READ_AT_ONCE: usize = 4096;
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

/// An edit that is ready to be sent.
struct Write<'a> {
    /// The job's place among the names.
    index: usize,
    name: &'a str,
    /// The revision from which the edit was worked out.
    from: i64,
    /// `None` removes the job.
    value: Option<Vec<u8>>,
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
            let mut writes = Vec::new();
            for some in left.chunks(READ_AT_ONCE) {
                let mut replacements = Vec::new();
                let key = |&index: &usize| self.store.keys.key(Folder::Jobs, names[index]);
                let stored = self.store.get_all(some.iter().map(key).collect()).await?;
                for (&index, entry) in some.iter().zip(stored) {
                    let (name, entry) = (names[index], entry.as_ref());
                    let from = entry.map_or(0, KeyValue::mod_revision);
                    let write = Write { index, name, from, value: None };
                    let (mut kind, mut fields) = (ChangeKind::Unchanged, Vec::new());
                    match (decide(index, Current::of(entry))?, entry) {
                        (Edit::Keep, _) | (Edit::Remove, None) => {}
                        (Edit::Remove, Some(_)) => {
                            kind = ChangeKind::Removed;
                            writes.push(write);
                        }
                        (Edit::Put(new), _) => {
                            kind = entry.map_or(ChangeKind::Added, |_| ChangeKind::Changed);
                            if let Current::Job(old) = Current::of(entry) {
                                fields = differences(&old.job, &new.job);
                                replacements.push((write, old, new));
                            } else {
                                writes.push(write.of(&new));
                            }
                        }
                    }
                    // After a lost reply our own edit looks like no change, so the first view counts.
                    if index == changes.len() {
                        changes.push(Change { name: name.to_owned(), kind, fields });
                    }
                }
                writes.extend(self.note_dropped(replacements).await?);
            }
            left = if dry_run { Vec::new() } else { self.commit(writes).await? };
            if left.is_empty() {
                return Ok(changes);
            }
        }
        Err(Error::Busy("others keep changing the same job; try again".to_owned()))
    }

    /// Completes the writes that replace an old definition, which may leave occurrences behind.
    async fn note_dropped<'a>(
        &self,
        replacements: Vec<(Write<'a>, Definition, Definition)>,
    ) -> Result<Vec<Write<'a>>> {
        let key = |(write, ..): &(Write, _, _)| self.store.keys.key(Folder::Progress, write.name);
        let stored = self.store.get_all(replacements.iter().map(key).collect()).await?;
        let mut writes = Vec::new();
        for (progress, (write, old, mut new)) in stored.into_iter().zip(replacements) {
            let cursor = Progress::decode(progress.as_ref())?.value.cursor;
            new.note_dropped(&old, cursor, Clock::default().now());
            writes.push(write.of(&new));
        }
        Ok(writes)
    }

    /// Returns the places of the edits that lost a race.
    async fn commit(&self, writes: Vec<Write<'_>>) -> Result<Vec<usize>> {
        let (mut groups, mut bytes) = (Vec::<Vec<Write>>::new(), 0);
        for write in writes {
            let size = 8 * write.name.len() + write.value.as_ref().map_or(0, Vec::len);
            match groups.last_mut() {
                Some(group) if group.len() < EDITS_PER_TXN && bytes < FULL_TXN_BYTES => {
                    bytes += size;
                    group.push(write);
                }
                _ => {
                    bytes = size;
                    groups.push(vec![write]);
                }
            }
        }
        let commits: Vec<_> = groups.into_iter().map(|group| self.commit_group(group)).collect();
        stream::iter(commits).buffered(TXNS_IN_FLIGHT).try_concat().await
    }

    async fn commit_group(&self, writes: Vec<Write<'_>>) -> Result<Vec<usize>> {
        // Removing jobs must work when etcd is full, since that is how room is made.
        let pulse = writes.iter().any(|write| write.value.is_some()).then(|| self.store.pulse());
        let (places, mut operations): (Vec<usize>, Vec<TxnOp>) =
            writes.into_iter().map(|write| (write.index, write.into_op(&self.store.keys))).unzip();
        operations.extend(pulse);
        let replies = self.store.txn(Txn::new().and_then(operations)).await?.op_responses();
        let applied = |reply| matches!(reply, TxnOpResponse::Txn(edit) if edit.succeeded());
        let lost = |(index, reply)| (!applied(reply)).then_some(index);
        Ok(places.into_iter().zip(replies).filter_map(lost).collect())
    }
}

impl Write<'_> {
    fn of(self, definition: &Definition) -> Self {
        Self { value: Some(encode(definition)), ..self }
    }

    fn into_op(self, keys: &Keys) -> TxnOp {
        let key = keys.key(Folder::Jobs, self.name);
        let operations = match self.value {
            Some(value) => vec![TxnOp::put(key.as_str(), value, None)],
            None => vec![
                TxnOp::delete(key.as_str(), None),
                TxnOp::delete(keys.key(Folder::Progress, self.name), None),
                TxnOp::delete(keys.history(self.name), Some(DeleteOptions::new().with_prefix())),
            ],
        };
        TxnOp::txn(Txn::new().when([unchanged(key, self.from)]).and_then(operations))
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

fn differences(old: &Job, new: &Job) -> Vec<String> {
    if old == new {
        return Vec::new();
    }
    let [old, new] = [old, new].map(|job| serde_json::json!(job));
    let fields: BTreeSet<&String> = [&old, &new]
        .into_iter()
        .filter_map(|job| job.as_object())
        .flat_map(|job| job.keys())
        .collect();
    fields.into_iter().filter(|field| old.get(field) != new.get(field)).cloned().collect()
}
