//! Keeping a lock alive for its guard, and passing on what the store says about it.

use std::sync::Arc;

use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Usher;
use crate::hold::{Hold, Receipt};
use crate::store::{Grant, News, Place, Standing};
use crate::terms::{Lease, Terms, pause_after};
use crate::{Lost, StoreError};

impl Usher {
    /// Hands out a guard, and returns when the lock may be given up, with whoever waits to hear.
    pub(super) async fn hold(
        &self,
        place: &mut dyn Place,
        terms: Terms,
        grant: Grant,
    ) -> Option<Receipt> {
        let (name, token) = (&*self.line.name, grant.token);
        let hold = Arc::new(Hold::new(grant, place.origin(), terms));
        if !self.line.grant(terms, &hold) {
            return None;
        }
        tracing::debug!(name, token, "lock granted");
        self.client.metrics.hold_began();
        let let_go = || self.line.until(|| hold.is_let_go());
        tokio::select! {
            biased;
            () = let_go() => {}
            () = self.keep(place, terms, &hold, grant.lease) => {
                self.line.notify();
                // The holder has the margin to stop in, before we let anyone else in.
                let _ = timeout(grant.lease.margin(), let_go()).await;
            }
        }
        if let Some(why) = hold.known_loss() {
            tracing::warn!(name, token, "{why}");
            self.client.metrics.lost(why);
        }
        self.line.end_hold();
        self.client.metrics.hold_ended(hold.since.elapsed());
        hold.take_receipt()
    }

    /// Renews on time and on request, and asks the store when in doubt, until the lock is lost.
    async fn keep(&self, place: &mut dyn Place, terms: Terms, hold: &Hold, lease: Lease) {
        let next_renewal = |lease: Lease| terms.renews.then(|| lease.renewal());
        let mut ask_at = next_renewal(lease);
        let mut failures = 0;
        while let Ok(deadline) = hold.deadline() {
            tokio::select! {
                biased;
                () = sleep_until(ask_at.map_or(deadline, |at| at.min(deadline))) => {}
                () = self.line.until(|| hold.has_refreshes()) => {}
                news = place.news(), if failures == 0 => match news {
                    News::Holder { token, wanted } if token == hold.token => {
                        hold.set_wanted(wanted);
                        self.line.notify();
                        continue;
                    }
                    _ => {}
                },
            }
            if hold.deadline().is_err() {
                return;
            }
            let refreshes = hold.take_refreshes();
            let answer = timeout_at(deadline, place.claim()).await;
            let outcome = match answer.unwrap_or_else(|_| Err(StoreError::silent())) {
                Ok(Standing::Holder(grant)) if grant.token == hold.token => {
                    if terms.renews || !refreshes.is_empty() {
                        hold.extend(grant.lease);
                    }
                    hold.set_wanted(grant.wanted);
                    (ask_at, failures) = (next_renewal(grant.lease), 0);
                    Ok(())
                }
                Ok(_) => {
                    hold.lose(Lost::Revoked);
                    Err(Lost::Revoked.into())
                }
                Err(cause) => {
                    tracing::debug!(name = &*self.line.name, %cause, "could not renew a lock");
                    failures += 1;
                    ask_at = Some(Instant::now() + pause_after(failures).min(terms.ttl / 20));
                    Err(cause.into())
                }
            };
            self.line.notify();
            for refresh in refreshes {
                let _ = refresh.send(outcome.clone());
            }
        }
    }
}
