//! A seller's standing with its item's lock: holding it, in line for it, or neither.

use std::future::pending;

use baton_lock::{Guard, Locks};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, poll};
use tokio::time::{Instant, timeout_at};

use crate::error::{Error, Result};

pub struct Turn {
    locks: Locks,
    name: String,
    guard: Option<Guard>,
    /// Our place in the lock's queue. Dropping it gives the place up.
    in_line: Option<BoxFuture<'static, Result<Guard, baton_lock::Error>>>,
}

impl Turn {
    pub fn new(locks: Locks, name: String) -> Self {
        Self { locks, name, guard: None, in_line: None }
    }

    /// Waits for the lock, unless we still hold it.
    pub async fn take(&mut self, deadline: Instant) -> Result<&Guard> {
        let guard = match self.guard.take().filter(|guard| guard.check().is_ok()) {
            Some(guard) => guard,
            None => {
                let grant = self.in_line.take().unwrap_or_else(|| self.ask());
                timeout_at(deadline, grant).await.map_err(|_| Error::out_of_time())??
            }
        };
        Ok(self.guard.insert(guard))
    }

    pub fn is_ours(&self) -> bool {
        self.guard.is_some()
    }

    /// If another node waits, hands the lock on and goes to the back of the line, in one round trip.
    pub async fn pass_if_wanted(&mut self) {
        if self.guard.as_ref().is_some_and(Guard::has_waiters) {
            let mut next = self.ask();
            // A future asks only once it is polled. Behind our own guard, it can only wait or fail.
            self.in_line = poll!(&mut next).is_pending().then_some(next);
            self.guard = None;
        }
    }

    /// For an idle seller: gives the lock up once another node waits. It can be cancelled.
    pub async fn give_up_when_wanted(&mut self) {
        if let Some(grant) = &mut self.in_line {
            (self.guard, self.in_line) = (grant.await.ok(), None);
        }
        match &self.guard {
            Some(guard) => guard.wanted().await,
            None => pending().await,
        }
        self.give_up();
    }

    /// Dropping a guard releases its lock in the background.
    pub fn give_up(&mut self) {
        (self.guard, self.in_line) = (None, None);
    }

    fn ask(&self) -> BoxFuture<'static, Result<Guard, baton_lock::Error>> {
        let (locks, name) = (self.locks.clone(), self.name.clone());
        async move { locks.lock(&name).await }.boxed()
    }
}
