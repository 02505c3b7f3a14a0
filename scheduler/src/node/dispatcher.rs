//! The heart of a node: decide, commit, launch.
//!
//! One transaction is in flight at a time, and whatever falls due or finishes meanwhile makes up
//! the next. A run is launched only once etcd has shown its claim, so it starts at most once. If
//! the node dies between the two, the run is recorded as lost.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Txn, TxnResponse};
use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::agenda::{Agenda, Finished, Name};
use super::batch::{Batch, Outcome, Pending, Write, outcomes};
use super::ownership::Ownership;
use super::room::{Kind, Room, Seat};
use super::{Context, Session};
use crate::clock::is_ahead;
use crate::job::Definition;
use crate::progress::{Progress, SessionId, Step};
use crate::store::{Feed, Folder, RETRY_AFTER, Stored, unchanged};
use crate::{Run, RunState};

/// Nodes do not watch progress, which changes with every run. So after a handover, the new owner
/// asks this often whether a run on another node has ended.
const ASK_AFTER_OTHERS: Duration = Duration::from_millis(200);

pub(super) struct Dispatcher<'a> {
    node: &'a Context,
    session: &'a Session,
    jobs: Feed<Definition>,
    ownership_changes: watch::Receiver<Ownership>,
    ownership: Ownership,
    agenda: Agenda,
    room: Room,
    /// Dropping this stops every run.
    runs: JoinSet<Finished>,
    has_loaded: bool,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        node: &'a Context,
        session: &'a Session,
        changes: watch::Receiver<Ownership>,
    ) -> Self {
        Self {
            node,
            session,
            jobs: Feed::start(node.store.clone(), Folder::Jobs),
            ownership_changes: changes,
            ownership: Ownership::default(),
            agenda: Agenda::default(),
            room: Room::new(&node.settings),
            runs: JoinSet::new(),
            has_loaded: false,
        }
    }

    /// Works until the node has drained, or etcd says that the session is over.
    pub async fn run(&mut self) {
        let (clock, shutdown) = (self.node.executor.clock, &self.node.shutdown);
        loop {
            while self.take_news().now_or_never().is_some() {}
            let batch = self.plan();
            self.node.metrics.running.set(self.room.taken() as i64);
            if !batch.is_empty() {
                let (txn, pending) = batch.seal(&self.node.store, self.session.still_alive());
                let claims = pending.iter().filter(|job| job.claim.is_some()).count();
                let reply = self.commit(txn, claims).await;
                let Some(reply) = reply.filter(TxnResponse::succeeded) else { return };
                outcomes(pending, &reply).for_each(|(job, outcome)| self.settle(job, outcome));
                continue;
            }
            let (draining, alarm) = (shutdown.is_cancelled(), self.agenda.next_alarm());
            if draining && self.room.taken() == 0 {
                return;
            }
            tokio::select! {
                biased;
                () = self.take_news() => {}
                () = clock.nap_until(alarm) => {}
                () = shutdown.cancelled(), if !draining => {}
            }
        }
    }

    /// Stops every run, and waits until they have stopped.
    pub async fn stop_runs(mut self) {
        self.runs.shutdown().await;
    }

    async fn take_news(&mut self) {
        let metrics = &self.node.metrics;
        tokio::select! {
            biased;
            Some(Ok(finished)) = self.runs.join_next() => self.agenda.finish(finished),
            Ok(()) = self.ownership_changes.changed() => {
                self.ownership = self.ownership_changes.borrow_and_update().clone();
                self.agenda.reassign(&self.ownership);
                metrics.partitions.set(self.ownership.partitions() as i64);
            }
            update = self.jobs.next() => {
                self.agenda.update(update, &self.ownership);
                metrics.count_jobs(self.agenda.counts());
                if !std::mem::replace(&mut self.has_loaded, true) {
                    self.node.health.mend();
                }
            }
        }
    }

    fn plan(&mut self) -> Batch {
        let (now, me) = (self.node.executor.clock.now(), self.session.id);
        self.agenda.ring(now, |progress| runs_elsewhere(progress, me));
        let mut batch = Batch::default();
        while !batch.is_full()
            && let Some(name) = self.agenda.pop(&self.room)
        {
            // A job that is in the batch already is looked at again when that is settled.
            if !batch.has(&name) {
                self.consider(name, now, &mut batch);
            }
        }
        batch
    }

    /// Adds the job's next step to the batch, or else sets its alarm.
    fn consider(&mut self, name: Name, now: Timestamp, batch: &mut Batch) {
        let (keys, me) = (&self.node.store.keys, self.session.id);
        let may_claim = !self.node.shutdown.is_cancelled() && !self.agenda.is_set_aside(&name);
        let is_held_back = self.agenda.would_overlap(&name);
        let Some(entry) = self.agenda.entry(&name) else { return };
        let fence = self.ownership.fence(&entry.partition).filter(|_| may_claim);
        if fence.is_none() && entry.finished.is_empty() {
            return self.agenda.set_alarm(&name, None);
        }
        let Some(Stored { value: before, revision }) = &entry.progress else {
            return batch.read(keys, name);
        };
        entry.finished.retain(|finished| before.claim(finished.claim).is_some());
        entry.doubted_until.take_if(|until| *until <= Instant::now());

        let mut step = Step::new(&entry.definition, before.clone(), &self.node.settings.name, now);
        entry.finished.iter().for_each(|finished| step.finish(finished.claim, &finished.run));
        let (mut conditions, mut seat) = (Vec::new(), None);
        if let (Some(fence), None) = (fence, entry.doubted_until) {
            let (kind, as_runner) = (Kind::of(&entry.definition.job), step.progress.clone());
            seat = self.room.take(kind).filter(|_| !is_held_back);
            step.advance(me, seat.is_some(), |session| self.ownership.is_dead(session));
            if step.progress != as_runner {
                let definition = unchanged(keys.key(Folder::Jobs, &name), entry.revision);
                conditions = vec![fence.still_held.clone(), definition];
            }
        }

        let Step { progress, records, trim_from, claimed, wants_room, .. } = step;
        if progress != *before {
            let claim = claimed.zip(seat);
            let write = Write { from: *revision, conditions, progress, records, trim_from, claim };
            return batch.write(keys, name, write);
        }
        let unsure = entry.doubted_until.is_some() || runs_elsewhere(before, me);
        let ask_again = unsure.then(|| now + ASK_AFTER_OTHERS);
        let alarm = before.next_alarm(&entry.definition, now).into_iter().chain(ask_again).min();
        self.agenda.set_alarm(&name, alarm);
        if wants_room && !is_held_back {
            self.agenda.wait_for_room(&name);
        }
    }

    /// Sends the batch until etcd answers it. No error proves that it did not apply, not even a
    /// full quota, and only an answer rules out a delayed copy applying later.
    ///
    /// A draining node gives up if only the batch's `claims` are at stake: they will be lost at worst.
    async fn commit(&self, txn: Txn, claims: usize) -> Option<TxnResponse> {
        let mut has_failed = false;
        loop {
            match self.node.brisk.txn(txn.clone()).await {
                Ok(reply) => {
                    if has_failed {
                        self.node.health.mend();
                    }
                    return Some(reply);
                }
                Err(error) => self.node.health.fail(&error),
            }
            if self.node.shutdown.is_cancelled() && self.room.taken() == claims {
                return None;
            }
            has_failed = true;
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Takes in what etcd says of one job, and launches the run if our claim is there.
    fn settle(&mut self, Pending { job, claim, recorded, .. }: Pending, outcome: Outcome) {
        self.agenda.make_ready(&job);
        let Some(entry) = self.agenda.entry(&job) else { return };
        let progress = match outcome {
            Outcome::Written(progress) => {
                recorded.into_iter().for_each(|state| self.node.metrics.count_run(state));
                progress
            }
            Outcome::Read(stored) => match Progress::decode(stored.as_ref()) {
                Ok(progress) => progress,
                Err(error) => {
                    (entry.progress, entry.finished) = (None, Vec::new());
                    self.agenda.set_aside(job, &error);
                    return self.node.metrics.count_jobs(self.agenda.counts());
                }
            },
            Outcome::Disowned => {
                entry.doubted_until = Some(Instant::now() + RETRY_AFTER);
                return;
            }
        };
        let is_new_to_us = entry.progress.is_none();
        let progress = &entry.progress.insert(progress).value;
        if is_new_to_us && is_ahead(progress.cursor, self.node.executor.clock.now()) {
            tracing::warn!(job = &*job, "a clock ran ahead, so the job waits for its cursor");
        }
        if let Some((id, seat)) = claim
            && let Some(claim) = progress.claim(id)
        {
            let (definition, run) = (Arc::clone(&entry.definition), claim.run.clone());
            self.launch(job, definition, id, run, seat);
        }
    }

    fn launch(&mut self, job: Name, definition: Arc<Definition>, claim: u64, run: Run, seat: Seat) {
        let (executor, now) = (Arc::clone(&self.node.executor), self.node.executor.clock.now());
        self.agenda.start(&job);
        if definition.has_missed(&run, now) {
            let run = Run::skipped(run.scheduled_at, &run.node, "missed");
            return self.agenda.finish(Finished { job, claim, run, _seat: seat });
        }
        self.node.metrics.note_start(&run, now);
        self.runs.spawn(async move {
            let run = executor.execute(&definition.job, run).await;
            if run.state != RunState::Succeeded {
                let (attempt, reason) = (run.attempt, run.reason.as_deref());
                tracing::warn!(job = &*job, at = %run.scheduled_at, attempt, reason, "a run failed");
            }
            Finished { job, claim, run, _seat: seat }
        });
    }
}

fn runs_elsewhere(progress: &Progress, me: SessionId) -> bool {
    progress.running.iter().any(|claim| claim.session != me)
}
