//! Local queues: the tasks of this process that want a name, in the order they asked.
//!
//! Only the first in a line is known to the store, so ten thousand waiters cost it no more than
//! one. A line exists only while its name is held, wanted or being released.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::hold::Hold;
use crate::terms::Terms;
use crate::{Error, Guard, StoreError};

const LONGEST_LINE: usize = 1_000_000;
/// A table with no more room than this is not worth shrinking.
const SMALL_TABLE: usize = 1024;

/// Every line of one client.
#[derive(Default)]
pub struct Lines(Mutex<Table>);

pub struct Line {
    pub name: Arc<str>,
    state: Mutex<State>,
    changed: Notify,
}

/// A caller's place in a line. Dropping it gives the place up.
pub struct Ticket {
    line: Arc<Line>,
    number: u64,
    outcome: oneshot::Receiver<Result<Guard, Error>>,
    answered: bool,
}

#[derive(Default)]
struct Table {
    by_name: HashMap<Arc<str>, Arc<Line>>,
    closed: bool,
}

#[derive(Default)]
struct State {
    waiters: BTreeMap<u64, Box<Waiter>>,
    next_number: u64,
    holder: Option<Arc<Hold>>,
    /// While requests to the store fail: when the first of them was sent, and the latest cause.
    outage: Option<(Instant, StoreError)>,
}

struct Waiter {
    terms: Terms,
    since: Instant,
    outcome: oneshot::Sender<Result<Guard, Error>>,
}

impl Lines {
    /// Takes a place. If that starts a line, the caller must see that the line is served.
    pub fn join(&self, name: &str, terms: Terms) -> Result<(Ticket, Option<Arc<Line>>), Error> {
        let mut table = self.0.lock();
        if table.closed {
            return Err(Error::Closed);
        }
        if let Some(line) = table.by_name.get(name) {
            return Ok((line.join(terms)?, None));
        }
        let line = Line { name: name.into(), state: Mutex::default(), changed: Notify::new() };
        let line = Arc::new(line);
        let ticket = line.join(terms)?;
        table.by_name.insert(Arc::clone(&line.name), Arc::clone(&line));
        Ok((ticket, Some(line)))
    }

    /// Forgets a line, unless someone has joined it after all.
    pub fn retire(&self, line: &Line) -> bool {
        let mut table = self.0.lock();
        let empty = line.first().is_none();
        if empty {
            table.by_name.remove(&line.name);
            if table.by_name.capacity() > SMALL_TABLE.max(8 * table.by_name.len()) {
                table.by_name.shrink_to_fit();
            }
        }
        empty
    }

    /// How many tasks wait for `name` besides the one that the store knows of.
    pub fn unseen_waiters(&self, name: &str) -> usize {
        self.0.lock().by_name.get(name).map_or(0, |line| {
            let state = line.state.lock();
            state.waiters.len().saturating_sub(usize::from(state.holder.is_none()))
        })
    }

    pub fn close(&self) {
        let mut table = self.0.lock();
        if !std::mem::replace(&mut table.closed, true) {
            table.by_name.values().for_each(|line| line.refuse_all(&Error::Closed));
        }
    }

    /// Whether no line has anything left to release.
    pub fn are_all_held(&self) -> bool {
        self.0.lock().by_name.values().all(|line| line.state.lock().is_held())
    }
}

impl Line {
    /// The terms of the waiter whose turn is next.
    pub fn first(&self) -> Option<Terms> {
        self.state.lock().waiters.first_key_value().map(|(_, waiter)| waiter.terms)
    }

    /// Gives the lock to the first waiter, if it asked on these terms. Says whether it did.
    pub fn grant(self: &Arc<Self>, terms: Terms, hold: &Arc<Hold>) -> bool {
        let mut state = self.state.lock();
        let Some(waiter) = state.take_first(terms) else { return false };
        state.holder = Some(Arc::clone(hold));
        drop(state);
        // If the caller has just gone, the guard is dropped, which releases it.
        let _ = waiter.outcome.send(Ok(Guard { line: Arc::clone(self), hold: Arc::clone(hold) }));
        true
    }

    pub fn end_hold(&self) {
        self.state.lock().holder = None;
    }

    pub fn refuse_first(&self, terms: Terms, error: Error) {
        if let Some(waiter) = self.state.lock().take_first(terms) {
            let _ = waiter.outcome.send(Err(error));
        }
    }

    pub fn refuse_all(&self, error: &Error) {
        let waiters = std::mem::take(&mut self.state.lock().waiters);
        for waiter in waiters.into_values() {
            let _ = waiter.outcome.send(Err(error.clone()));
        }
        self.notify();
    }

    pub fn note_answer(&self) {
        self.state.lock().outage = None;
    }

    /// Notes that a request sent at `sent` has failed, and refuses the waiters at the front who
    /// will have sat through a whole TTL of this outage by `next_try`.
    pub fn note_failure(&self, sent: Instant, cause: &StoreError, next_try: Instant) {
        let mut state = self.state.lock();
        let began = state.outage.as_ref().map_or(sent, |outage| outage.0);
        state.outage = Some((began, cause.clone()));
        while let Some(first) = state.waiters.first_entry()
            && began.max(first.get().since) + first.get().terms.ttl <= next_try
        {
            let _ = first.remove().outcome.send(Err(cause.clone().into()));
        }
    }

    /// Wakes whoever is in [`until`](Self::until), after a change to this line or its hold.
    pub fn notify(&self) {
        self.changed.notify_waiters();
    }

    pub async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            // Made before the check, so that a change in between is not missed.
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }

    fn join(self: &Arc<Self>, terms: Terms) -> Result<Ticket, Error> {
        let mut state = self.state.lock();
        let is_first = state.waiters.is_empty();
        if !terms.waits && (!is_first || state.is_held()) {
            return Err(state.outage_cause().map_or(Error::Busy, Error::from));
        }
        if state.waiters.len() >= LONGEST_LINE {
            return Err(Error::TooManyWaiters);
        }
        let (sender, outcome) = oneshot::channel();
        let number = state.next_number;
        state.next_number += 1;
        state
            .waiters
            .insert(number, Box::new(Waiter { terms, since: Instant::now(), outcome: sender }));
        drop(state);
        if is_first {
            self.notify();
        }
        Ok(Ticket { line: Arc::clone(self), number, outcome, answered: false })
    }
}

impl State {
    fn outage_cause(&self) -> Option<StoreError> {
        self.outage.as_ref().map(|outage| outage.1.clone())
    }

    fn is_held(&self) -> bool {
        self.holder.as_ref().is_some_and(|hold| !hold.is_let_go())
    }

    fn take_first(&mut self, terms: Terms) -> Option<Box<Waiter>> {
        let first = self.waiters.first_entry().filter(|first| first.get().terms == terms)?;
        Some(first.remove())
    }
}

impl Ticket {
    pub async fn granted(&mut self) -> Result<Guard, Error> {
        let outcome = (&mut self.outcome).await;
        self.answered = true;
        outcome.unwrap_or(Err(Error::Closed))
    }

    pub fn outage(&self) -> Option<StoreError> {
        self.line.state.lock().outage_cause()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.answered {
            self.line.state.lock().waiters.remove(&self.number);
            self.line.notify();
        }
    }
}
