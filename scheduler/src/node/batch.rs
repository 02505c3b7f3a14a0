//! Many jobs' steps in one etcd transaction, each nested so that it stands or falls alone.
//!
//! A batch is safe to send any number of times: each step is conditional on the revision of the
//! progress that it replaces, so it applies at most once. A step that is refused reads the progress
//! instead, which shows whether an earlier copy went through.

use baton_common::etcd::prefix_end;
use etcd_client::{Compare, DeleteOptions, KeyValue, Txn, TxnOp, TxnOpResponse, TxnResponse};
use foldhash::HashSet;

use super::agenda::Name;
use super::room::Seat;
use crate::progress::{MOST_RECORDS, Progress};
use crate::store::{FULL_TXN_BYTES, Folder, Keys, MOST_OPERATIONS, Store, Stored};
use crate::store::{encode, found, revision_of, unchanged};
use crate::{Run, RunState};

/// What etcd's limit leaves after the widest step and the top-level put.
const MOST_JOBS: usize = MOST_OPERATIONS - (MOST_RECORDS + 2) - 1;

#[derive(Default)]
pub(super) struct Batch {
    operations: Vec<TxnOp>,
    pending: Vec<Pending>,
    jobs: HashSet<Name>,
    bytes: usize,
}

/// A step that is ready to be written.
pub(super) struct Write {
    /// The revision of the progress from which the step was taken.
    pub from: i64,
    /// What else must still be true.
    pub conditions: Vec<Compare>,
    pub progress: Progress,
    pub records: Vec<(u32, Run)>,
    pub trim_from: Option<u32>,
    pub claim: Option<(u64, Seat)>,
}

pub(super) struct Pending {
    pub job: Name,
    pub claim: Option<(u64, Seat)>,
    /// The states of the runs that the step records.
    pub recorded: Vec<RunState>,
    /// The revision that a write expected, and the progress that it wrote.
    written: Option<(i64, Progress)>,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub(super) enum Outcome {
    Written(Stored<Progress>),
    Read(Option<KeyValue>),
    /// The progress is as we thought, so another condition failed.
    Disowned,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= MOST_JOBS || self.bytes >= FULL_TXN_BYTES
    }

    /// Siblings all see the state from before the batch, so a job may be in it only once.
    pub fn has(&self, job: &Name) -> bool {
        self.jobs.contains(job)
    }

    pub fn read(&mut self, keys: &Keys, job: Name) {
        let operation = TxnOp::get(keys.key(Folder::Progress, &job), None);
        self.push(operation, Pending { job, claim: None, recorded: Vec::new(), written: None });
    }

    pub fn write(&mut self, keys: &Keys, job: Name, write: Write) {
        let Write { from, mut conditions, progress, records, trim_from, claim } = write;
        let key = keys.key(Folder::Progress, &job);
        conditions.push(unchanged(key.as_str(), from));
        let recorded = records.iter().map(|(_, run)| run.state).collect();
        let trim = trim_from.map(|slot| {
            let to_the_end =
                DeleteOptions::new().with_range(prefix_end(keys.history(&job).as_bytes()));
            TxnOp::delete(keys.record(&job, slot), Some(to_the_end))
        });
        let puts: Vec<TxnOp> = records
            .iter()
            .map(|(slot, run)| (keys.record(&job, *slot), encode(run)))
            .chain([(key.clone(), encode(&progress))])
            .inspect(|(key, value)| self.bytes += 4 * key.len() + value.len())
            .map(|(key, value)| TxnOp::put(key, value, None))
            .chain(trim)
            .collect();
        let step = Txn::new().when(conditions).and_then(puts).or_else([TxnOp::get(key, None)]);
        self.push(
            TxnOp::txn(step),
            Pending { job, claim, recorded, written: Some((from, progress)) },
        );
    }

    /// The transaction, which does nothing unless `alive` holds, and what awaits its reply.
    pub fn seal(mut self, store: &Store, alive: Compare) -> (Txn, Vec<Pending>) {
        if self.pending.iter().any(|pending| pending.written.is_some()) {
            self.operations.push(store.pulse());
        }
        (Txn::new().when([alive]).and_then(self.operations), self.pending)
    }

    fn push(&mut self, operation: TxnOp, pending: Pending) {
        self.jobs.insert(Name::clone(&pending.job));
        self.operations.push(operation);
        self.pending.push(pending);
    }
}

/// Pairs each job of a batch with what became of it.
pub(super) fn outcomes(
    pending: Vec<Pending>,
    reply: &TxnResponse,
) -> impl Iterator<Item = (Pending, Outcome)> + use<> {
    let revision = revision_of(reply);
    pending.into_iter().zip(reply.op_responses()).map(move |(mut pending, reply)| {
        let outcome = match (pending.written.take(), reply) {
            (Some((_, progress)), TxnOpResponse::Txn(step)) if step.succeeded() => {
                Outcome::Written(Stored { value: progress.written_at(revision), revision })
            }
            (Some((from, _)), TxnOpResponse::Txn(step)) => {
                let current = step.op_responses().pop().and_then(found);
                let moved = current.as_ref().map_or(0, KeyValue::mod_revision) != from;
                if moved { Outcome::Read(current) } else { Outcome::Disowned }
            }
            (_, reply) => Outcome::Read(found(reply)),
        };
        (pending, outcome)
    })
}
