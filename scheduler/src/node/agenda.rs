//! Every job in memory, with the alarms and queues that say which to look at next.
//!
//! A job is in each queue at most once, so memory is linear in the number of jobs.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

use super::ownership::Ownership;
use super::partition::Partition;
use super::room::{Kind, Room, Seat};
use crate::job::Definition;
use crate::progress::Progress;
use crate::store::{Stored, Update};
use crate::{Error, Overlap, Run};

pub(super) type Name = Arc<str>;

#[derive(Default)]
pub(super) struct Agenda {
    entries: HashMap<Name, Box<Entry>>,
    alarms: BTreeSet<(Timestamp, Name)>,
    ready: VecDeque<Name>,
    /// Jobs that are new to this node, or have changed hands. They come by the thousand, so they
    /// take turns with those that are ready, and never queue ahead of them.
    newcomers: VecDeque<Name>,
    is_newcomers_turn: bool,
    /// Jobs that would start if there were room, by [`Kind`].
    crowded_out: [VecDeque<Name>; 2],
    /// Jobs whose stored data cannot be read. They run again once removed and added anew.
    set_aside: HashSet<Name>,
    /// How many runs of each name are under way on this node. They outlive a job that is removed.
    under_way: HashMap<Name, usize>,
}

pub(super) struct Entry {
    pub name: Name,
    pub definition: Arc<Definition>,
    pub revision: i64,
    pub partition: Partition,
    /// `None` if it must be read before anything is decided.
    pub progress: Option<Stored<Progress>>,
    /// Our runs that have ended, until that is recorded.
    pub finished: Vec<Finished>,
    /// etcd has refused us as the owner, or our copy of the definition. Until then, we wait to hear.
    pub doubted_until: Option<Instant>,
    /// The token of the partition lock under which `progress` was kept.
    owned_under: Option<u64>,
    alarm: Option<Timestamp>,
    is_ready: bool,
    is_newcomer: bool,
    is_crowded_out: bool,
}

pub(super) struct Finished {
    pub job: Name,
    pub claim: u64,
    pub run: Run,
    /// Kept until the run is recorded, which bounds how many results can pile up.
    pub _seat: Seat,
}

impl Agenda {
    pub fn update(&mut self, update: Update<Definition>, ownership: &Ownership) {
        if update.complete {
            let present: HashSet<&str> = update.changes.iter().map(|c| c.name.as_str()).collect();
            let known = self.entries.keys().chain(&self.set_aside);
            let gone: Vec<Name> =
                known.filter(|name| !present.contains(&***name)).cloned().collect();
            gone.iter().for_each(|name| self.remove(name));
            // A job may have been removed and added again unseen.
            self.entries.values_mut().for_each(|entry| entry.progress = None);
        }
        for change in update.changes {
            match change.stored {
                Some(Ok(stored)) => self.define(change.name.into(), stored, ownership),
                Some(Err(error)) => self.set_aside(change.name.into(), &error),
                None => self.remove(&change.name),
            }
        }
    }

    /// Takes up the jobs of partitions that have become ours, and forgets those of others.
    pub fn reassign(&mut self, ownership: &Ownership) {
        for entry in self.entries.values_mut() {
            if entry.note_owner(ownership) {
                entry.queue_as_newcomer(&mut self.newcomers);
            }
        }
    }

    pub fn start(&mut self, name: &Name) {
        *self.under_way.entry(Arc::clone(name)).or_default() += 1;
    }

    /// Whether the job must wait for a run on this node. Its progress says so too, unless the job
    /// has been removed and added again since that run began.
    pub fn would_overlap(&self, name: &str) -> bool {
        self.under_way.contains_key(name)
            && self.entries.get(name).is_some_and(|e| e.definition.job.overlap != Overlap::Allow)
    }

    pub fn finish(&mut self, finished: Finished) {
        let name = Arc::clone(&finished.job);
        if let Some(count @ 2..) = self.under_way.remove(&name) {
            self.under_way.insert(Arc::clone(&name), count - 1);
        }
        // A job that was removed in mid-run has nowhere to record it.
        if let Some(entry) = self.entries.get_mut(&name) {
            entry.finished.push(finished);
            self.make_ready(&name);
        }
    }

    /// Readies the jobs whose alarms are due. `is_stale` says whose progress to read again first.
    pub fn ring(&mut self, now: Timestamp, is_stale: impl Fn(&Progress) -> bool) {
        while self.next_alarm().is_some_and(|alarm| alarm <= now)
            && let Some((_, name)) = self.alarms.pop_first()
        {
            if let Some(entry) = self.entries.get_mut(&name) {
                entry.alarm = None;
                entry.progress.take_if(|progress| is_stale(&progress.value));
            }
            self.make_ready(&name);
        }
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(time, _)| *time)
    }

    pub fn set_alarm(&mut self, name: &Name, alarm: Option<Timestamp>) {
        let Some(entry) = self.entries.get_mut(name).filter(|entry| entry.alarm != alarm) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut entry.alarm, alarm) {
            self.alarms.remove(&(old, Arc::clone(name)));
        }
        self.alarms.extend(alarm.map(|alarm| (alarm, Arc::clone(name))));
    }

    pub fn make_ready(&mut self, name: &Name) {
        if let Some(entry) = self.entries.get_mut(name)
            && !std::mem::replace(&mut entry.is_ready, true)
        {
            self.ready.push_back(Arc::clone(name));
        }
    }

    pub fn wait_for_room(&mut self, name: &Name) {
        if let Some(entry) = self.entries.get_mut(name)
            && !std::mem::replace(&mut entry.is_crowded_out, true)
        {
            self.crowded_out[Kind::of(&entry.definition.job) as usize].push_back(Arc::clone(name));
        }
    }

    /// The next job to look at. Those that waited for room go first, once there is some.
    pub fn pop(&mut self, room: &Room) -> Option<Name> {
        for kind in [Kind::Process, Kind::Task].into_iter().filter(|kind| room.has(*kind)) {
            if let Some(name) = self.crowded_out[kind as usize].pop_front() {
                self.entry(&name).into_iter().for_each(|entry| entry.is_crowded_out = false);
                return Some(name);
            }
        }
        self.is_newcomers_turn = !self.is_newcomers_turn;
        if (self.is_newcomers_turn || self.ready.is_empty())
            && let Some(name) = self.newcomers.pop_front()
        {
            self.entry(&name).into_iter().for_each(|entry| entry.is_newcomer = false);
            return Some(name);
        }
        let name = self.ready.pop_front()?;
        self.entry(&name).into_iter().for_each(|entry| entry.is_ready = false);
        Some(name)
    }

    pub fn entry(&mut self, name: &str) -> Option<&mut Entry> {
        self.entries.get_mut(name).map(Box::as_mut)
    }

    pub fn set_aside(&mut self, name: Name, error: &Error) {
        if self.set_aside.insert(name) {
            tracing::error!(%error, "setting a job aside until it is removed and added again");
        }
    }

    pub fn is_set_aside(&self, name: &str) -> bool {
        self.set_aside.contains(name)
    }

    /// How many jobs can be read, and how many are set aside.
    pub fn counts(&self) -> (usize, usize) {
        (self.entries.len(), self.set_aside.len())
    }

    fn define(&mut self, name: Name, stored: Stored<Definition>, ownership: &Ownership) {
        self.set_aside.remove(&name);
        let (partition, definition) = (Partition::of(&stored.value.job), Arc::new(stored.value));
        let is_edit = self.entries.get(&name).is_some_and(|old| old.revision != stored.revision);
        let entry = self.entries.entry(Arc::clone(&name)).or_insert_with(|| {
            Box::new(Entry {
                name: Arc::clone(&name),
                definition: Arc::clone(&definition),
                revision: stored.revision,
                partition: partition.clone(),
                progress: None,
                finished: Vec::new(),
                doubted_until: None,
                owned_under: None,
                alarm: None,
                is_ready: false,
                is_newcomer: false,
                is_crowded_out: false,
            })
        });
        (entry.definition, entry.revision) = (definition, stored.revision);
        (entry.partition, entry.doubted_until) = (partition, None);
        entry.note_owner(ownership);
        if is_edit {
            self.make_ready(&name);
        } else {
            entry.queue_as_newcomer(&mut self.newcomers);
        }
    }

    fn remove(&mut self, name: &str) {
        self.set_aside.remove(name);
        if let Some(entry) = self.entries.remove(name)
            && let Some(alarm) = entry.alarm
        {
            self.alarms.remove(&(alarm, entry.name));
        }
    }
}

impl Entry {
    fn queue_as_newcomer(&mut self, newcomers: &mut VecDeque<Name>) {
        if !std::mem::replace(&mut self.is_newcomer, true) {
            newcomers.push_back(Arc::clone(&self.name));
        }
    }

    /// Returns whether the job has changed hands, in which case others may have moved it on.
    fn note_owner(&mut self, ownership: &Ownership) -> bool {
        let token = ownership.fence(&self.partition).map(|fence| fence.token);
        let moved = std::mem::replace(&mut self.owned_under, token) != token;
        if moved {
            (self.progress, self.doubted_until) = (None, None);
        }
        moved
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::Change;
    use crate::{Action, Job, Schedule, Settings};

    fn save(agenda: &mut Agenda, names: &[&str], revision: i64) {
        let change = |name: &&str| {
            let hourly = Schedule::every(Duration::from_hours(1));
            let job = Job::new(*name, hourly, Action::Function("f".into()));
            let value = Definition::replacing(None, job, Timestamp::UNIX_EPOCH).unwrap();
            let stored = Some(Ok(Stored { value, revision }));
            Change { name: name.to_string(), created: 1, stored }
        };
        let changes = names.iter().map(change).collect();
        agenda.update(Update { complete: false, revision, changes }, &Ownership::default());
    }

    #[test]
    fn newcomers_and_jobs_with_news_take_turns() {
        let (mut agenda, room) = (Agenda::default(), Room::new(&Settings::default()));
        save(&mut agenda, &["a", "b", "c", "d"], 1);
        save(&mut agenda, &["d", "c"], 2);
        let order: Vec<Name> = std::iter::from_fn(|| agenda.pop(&room)).collect();
        assert_eq!(order.concat(), "adbccd");
    }
}
