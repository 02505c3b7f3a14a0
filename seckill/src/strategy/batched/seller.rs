//! The task that sells one item: gather buyers, lock, read, decide, commit, answer.

use std::sync::Arc;
use std::time::Duration;

use baton_common::batch::{Batches, Call};
use tokio::time::{Instant, sleep};

use super::turn::Turn;
use super::{Buyer, retire};
use crate::error::{Error, Result};
use crate::limits;
use crate::order::Nonce;
use crate::purchase::{Answer, Outcome, Purchase};
use crate::rules::{View, decide};
use crate::store::{Commit, Condition, ItemKeys};
use crate::strategy::{Shop, lock_name};

/// How long an idle seller keeps a lock that nobody else wants. At the default TTL, that is just
/// short of a renewal.
const LINGER: Duration = Duration::from_millis(1600);
/// With more sellers than this, none lingers, which bounds their memory.
const MOST_LINGERING: usize = 20_000;

type Queued = Call<Buyer, Answer>;

pub struct Seller {
    shop: Arc<Shop>,
    item: ItemKeys,
    queue: Batches<Buyer, Answer>,
    turn: Turn,
    /// The item as our last commit left it. It saves a read, and the next commit checks it.
    guess: Option<View>,
    /// Whether the last batch sold anything, and so whether the next is likely to need the lock.
    selling: bool,
    /// The version that our last commit left. Finding another shows that the item is shared.
    left_at: Option<Nonce>,
}

impl Seller {
    pub fn new(shop: Arc<Shop>, item: &str, queue: Batches<Buyer, Answer>) -> Self {
        let turn = Turn::new(shop.locks.clone(), lock_name(item));
        let item = shop.store.keys(item);
        Self { item, shop, queue, turn, guess: None, selling: false, left_at: None }
    }

    pub async fn run(mut self) {
        while let Some(mut calls) = self.next_batch().await {
            if self.selling && !self.turn.is_ours() {
                // Others have sold meanwhile, so lock before reading. `sell` reports any failure.
                self.guess = None;
                let _ = self.turn.take(calls[0].request.1.deadline).await;
                self.queue.fill(&mut calls, limits::BATCH);
            }
            refuse_the_late(&mut calls);
            let Some(deadline) = calls.last().map(|call| call.request.1.deadline) else { continue };
            let (purchases, callers): (Vec<_>, Vec<_>) = calls
                .into_iter()
                .map(|Call { request, reply }| (request.0, (reply, request.1)))
                .unzip();
            self.shop.metrics.batch_size.observe(purchases.len() as f64);

            // Boxed, or every idle seller would carry the state of a sale.
            let outcomes = Box::pin(self.sell(&purchases, deadline)).await;
            if !self.selling {
                self.turn.give_up();
            }
            tokio::spawn(async move {
                // Let the next batch leave first, so that Redis works while we write replies.
                tokio::task::yield_now().await;
                for (at, (reply, _seat)) in callers.into_iter().enumerate() {
                    reply.send(outcomes.as_ref().map(|all| all[at]).map_err(Error::clone));
                }
            });
        }
    }

    /// Reads, decides and commits, until a commit applies or there is nothing to commit.
    async fn sell(&mut self, purchases: &[Purchase], deadline: Instant) -> Result<Vec<Outcome>> {
        let (shop, item) = (&self.shop, &self.item);
        self.selling = false;
        let mut first_try = true;
        while Instant::now() < deadline {
            let view = match self.guess.take() {
                Some(guess) => guess,
                None => shop.store.read(item, purchases).await?,
            };
            let decision = decide(&view, purchases, Nonce::random());
            if view.is_guess() && !decision.sells_to_all() {
                continue; // Nobody is refused on a guess.
            }
            if decision.sales.is_empty() {
                shop.store.confirm(item, &decision.outcomes, deadline).await?;
                return Ok(decision.outcomes);
            }

            let held = (shop.fence(self.turn.take(deadline).await?), Condition::SameVersion);
            shop.work().await;
            let commit = shop.commit(item, (&view, &decision), held, deadline);
            let is_shared = self.left_at.is_some_and(|ours| ours != view.item.version);
            let is_quiet = purchases.len() == 1 && self.queue.is_empty();
            // Early release, as databases do for group commit: the lock follows the commit out and
            // need not wait for its sync. If it overtakes, some commit is refused and made again.
            let hand_on = async {
                if first_try && is_shared && is_quiet {
                    self.turn.give_up(); // Its next buyer is likely to come to another node.
                } else if first_try && !view.is_guess() {
                    self.turn.pass_if_wanted().await;
                }
            };
            match tokio::join!(biased; commit, hand_on).0? {
                Commit::Stored => {
                    self.turn.pass_if_wanted().await;
                    (self.selling, self.left_at) = (true, Some(decision.batch));
                    let may_guess = self.turn.is_ours() && view.all_buyers_are_new();
                    self.guess = may_guess.then(|| view.guess_after(&decision));
                    return Ok(decision.outcomes);
                }
                Commit::Changed => {}
                Commit::Fenced => self.turn.give_up(),
            }
            // From here on, read only under the lock and keep it until the commit is answered.
            first_try = false;
            self.turn.take(deadline).await?;
        }
        Err(Error::out_of_time())
    }

    /// Waits for buyers. `None` once the seller has retired.
    async fn next_batch(&mut self) -> Option<Vec<Queued>> {
        while self.selling || !retire(&self.shop, &self.item.name, &self.queue) {
            let is_crowded = self.shop.queues.sellers.len() > MOST_LINGERING;
            let linger = if is_crowded { Duration::ZERO } else { LINGER };
            tokio::select! {
                biased;
                calls = self.queue.next(limits::BATCH) => return calls,
                () = self.turn.give_up_when_wanted() => {}
                () = sleep(linger) => self.selling = false,
            }
        }
        None
    }
}

/// A buyer who is out of time, or has hung up, buys nothing.
fn refuse_the_late(calls: &mut Vec<Queued>) {
    let now = Instant::now();
    let is_late =
        |call: &mut Queued| call.request.1.deadline <= now || call.reply.caller_has_gone();
    calls.extract_if(.., is_late).for_each(|call| call.reply.send(Err(Error::out_of_time())));
}
