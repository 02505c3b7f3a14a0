//! Waiting in the store's queue, on behalf of whoever is first in the local line.
//!
//! The store wakes us. Its word can be missed, so we also ask whenever our place needs renewing.

use tokio::time::{Instant, sleep_until, timeout_at};

use super::Usher;
use crate::store::{Grant, News, Place, Standing};
use crate::terms::{Lease, Terms, pause_after};
use crate::{Error, StoreError};

/// Enough to get over a dropped connection, and soon over when the store is down.
const REQUESTS_PER_TRY: u32 = 3;

impl Usher {
    /// Gives the grant, or `None` if the caller was refused or has gone, or the place was lost.
    pub(super) async fn wait(
        &self,
        place: &mut dyn Place,
        terms: Terms,
        mut queued: bool,
    ) -> Option<Grant> {
        let grant = loop {
            match self.ask(place, terms).await? {
                Standing::Holder(grant) => break grant,
                _ if !terms.waits => {
                    self.line.refuse_first(terms, Error::Busy);
                    return None;
                }
                Standing::Absent => return None,
                Standing::Waiting { lease, ask_again } => {
                    queued = true;
                    let ask_at = ask_again.map_or(lease.renewal(), |at| at.min(lease.renewal()));
                    tokio::select! {
                        biased;
                        () = self.abandoned(terms) => return None,
                        news = place.news() => if let Some(grant) = granted(news, lease, terms) {
                            break grant;
                        },
                        () = sleep_until(ask_at) => {}
                    }
                }
            }
        };
        self.client.metrics.contended.inc_by(queued.into());
        Some(grant)
    }

    /// Asks the store until it answers, or nobody is left who will wait for that.
    async fn ask(&self, place: &mut dyn Place, terms: Terms) -> Option<Standing> {
        let mut failures = 0;
        loop {
            let sent = Instant::now();
            let cause = match timeout_at(sent + terms.ttl, place.claim()).await {
                Ok(Ok(Standing::Holder(grant))) if grant.lease.deadline() <= Instant::now() => {
                    StoreError::silent()
                }
                Ok(Ok(standing)) => {
                    self.line.note_answer();
                    return Some(standing);
                }
                Ok(Err(cause)) => cause,
                Err(_) => StoreError::silent(),
            };
            tracing::debug!(name = &*self.line.name, %cause, "could not ask for a lock");
            failures += 1;
            let next_try = Instant::now() + pause_after(failures);
            self.line.note_failure(sent, &cause, next_try);
            if !terms.waits && failures == REQUESTS_PER_TRY {
                self.line.refuse_first(terms, cause.into());
                return None;
            }
            tokio::select! {
                biased;
                () = self.abandoned(terms) => return None,
                () = sleep_until(next_try) => {}
            }
        }
    }

    /// The place passes to the next in line when a caller goes, if their terms are the same.
    async fn abandoned(&self, terms: Terms) {
        self.line.until(|| self.line.first() != Some(terms)).await;
    }
}

/// A grant that arrives as news costs no round trip, but has only the lease that we waited on.
/// That will do if it is recent, and is going to be renewed.
fn granted(news: News, lease: Lease, terms: Terms) -> Option<Grant> {
    let News::Holder { token, wanted } = news else { return None };
    let will_do = terms.renews && lease.sent.elapsed() < lease.ttl / 2;
    will_do.then_some(Grant { token, lease, wanted })
}
