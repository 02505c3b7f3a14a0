//! The work behind each busy name. It serves the local line one turn at a time: wait for the
//! store's grant, hold the lock for the guard, leave.
//!
//! Callers never talk to the store, so one that is dropped at any point leaves nothing behind.
//! Each turn goes to the back of the store's queue, which is what shares a lock among processes.

mod holding;
mod leaving;
mod waiting;

use std::sync::Arc;

use self::leaving::Leaving;
use crate::Error;
use crate::line::Line;
use crate::locks::Client;
use crate::terms::Terms;

/// Serves one line, until it is empty.
pub struct Usher {
    client: Arc<Client>,
    line: Arc<Line>,
    finished: bool,
}

impl Usher {
    pub fn new(client: Arc<Client>, line: Arc<Line>) -> Self {
        Self { client, line, finished: false }
    }

    pub async fn serve(mut self) {
        let mut leaving: Option<Leaving> = None;
        while !self.finished {
            match (leaving.take(), self.line.first()) {
                // Sent together, the release and the next request share one round trip.
                (Some(last), Some(next)) if next.waits => {
                    let turn = self.turn(next, true);
                    leaving = Some(tokio::join!(biased; last.leave(&self.client), turn).1);
                }
                // A mere try must not find our own last hold in its way.
                (Some(last), _) => last.leave(&self.client).await,
                (None, Some(next)) => leaving = Some(self.turn(next, false).await),
                (None, None) => self.finished = self.client.lines.retire(&self.line),
            }
        }
    }

    async fn turn(&self, terms: Terms, queued: bool) -> Leaving {
        let mut place = self.client.store.place(&self.line.name, terms);
        let receipt = match self.wait(&mut *place, terms, queued).await {
            Some(grant) => self.hold(&mut *place, terms, grant).await,
            None => None,
        };
        Leaving { place, receipt, ttl: terms.ttl }
    }
}

impl Drop for Usher {
    /// If the runtime is shutting down, callers on other runtimes must not wait for ever.
    fn drop(&mut self) {
        if !self.finished {
            self.client.lines.close();
            self.line.refuse_all(&Error::Closed);
            self.line.end_hold();
        }
    }
}
