//! The item's lock, and every waiting buyer in one commit.
//!
//! Buyers queue per item, and one seller task per busy item serves whoever has gathered. It keeps
//! the lock until another node wants it, so a hot item costs one round trip for each batch, and
//! the busier it gets the less each sale costs.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use baton_common::batch::{self, Batches, Call, Sender};
use baton_lock::Guard;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::shop::Seat;
use super::{Shop, lock_name};
use crate::error::{Error, Result};
use crate::limits;
use crate::order::Nonce;
use crate::purchase::{Answer, Outcome, Purchase};
use crate::rules::{View, decide};
use crate::store::{Commit, Condition, ItemKeys};

/// How long an idle seller keeps a lock that nobody else wants.
const LINGER: Duration = Duration::from_secs(2);

type Buyer = (Purchase, Seat);

/// The queue of each item that has a seller.
#[derive(Default)]
pub struct Queues {
    by_item: Mutex<HashMap<String, Sender<Buyer, Answer>>>,
    sellers: TaskTracker,
}

pub async fn buy(shop: &Arc<Shop>, item: &str, purchase: Purchase, seat: Seat) -> Answer {
    let ticket = {
        let mut queues = shop.queues.by_item.lock();
        let queue = match queues.get(item) {
            Some(queue) => queue,
            None => queues.entry(item.to_owned()).or_insert(Seller::start(shop, item)),
        };
        queue.try_send((purchase, seat)).map_err(|_| Error::out_of_time())?
    };
    ticket.await.map_err(|stopped| Error::InDoubt(stopped.to_string()))?
}

struct Seller {
    shop: Arc<Shop>,
    item: ItemKeys,
    queue: Batches<Buyer, Answer>,
    guard: Option<Guard>,
    /// The item as our last commit left it. It saves a read, and the next commit checks it.
    guess: Option<View>,
    /// Whether the last batch sold anything, and so whether the next is likely to need the lock.
    selling: bool,
}

impl Seller {
    fn start(shop: &Arc<Shop>, item: &str) -> Sender<Buyer, Answer> {
        let (sender, queue) = batch::queue(shop.settings.max_waiting as usize);
        let item = shop.store.keys(item);
        let seller =
            Self { shop: Arc::clone(shop), item, queue, guard: None, guess: None, selling: false };
        shop.metrics.busy_items.inc();
        shop.queues.sellers.spawn(seller.run());
        sender
    }

    async fn run(mut self) {
        while let Some(calls) = self.next_batch().await {
            self.serve(calls).await;
            if !self.selling {
                self.release();
            } else if self.guard.as_ref().is_some_and(Guard::has_waiters) {
                // Take turns. Asking again at once shares the release's round trip.
                self.release();
                self.guard = self.lock(self.shop.store.deadline()).await.ok();
            }
        }
    }

    async fn serve(&mut self, mut calls: Vec<Call<Buyer, Answer>>) {
        let deadline = calls[0].request.1.deadline;
        if self.selling && self.guard.is_none() {
            // Locking before the read lets the batch grow meanwhile. `sell` reports any failure.
            self.guard = self.lock(deadline).await.ok();
            self.queue.fill(&mut calls, limits::BATCH);
        }
        calls.retain(|call| !call.reply.caller_has_gone());
        let (purchases, callers): (Vec<_>, Vec<_>) = calls
            .into_iter()
            .map(|Call { request: (purchase, seat), reply }| (purchase, (reply, seat)))
            .unzip();
        self.shop.metrics.batch_size.observe(purchases.len() as f64);

        let outcomes = self.sell(&purchases, deadline).await;
        for (at, (reply, _seat)) in callers.into_iter().enumerate() {
            reply.send(outcomes.as_ref().map(|all| all[at]).map_err(Error::clone));
        }
    }

    /// Reads, decides and commits, until a commit applies or there is nothing to commit.
    async fn sell(&mut self, purchases: &[Purchase], deadline: Instant) -> Result<Vec<Outcome>> {
        self.selling = false;
        while Instant::now() < deadline {
            let view = match self.guess.take() {
                Some(guess) => guess,
                None => self.shop.store.read(&self.item, purchases).await?,
            };
            let decision = decide(&view, purchases, Nonce::random());
            if view.is_guess() && !decision.sells_to_all() {
                continue; // Nobody is refused on a guess.
            }
            if decision.sales.is_empty() {
                self.shop.store.confirm(&self.item, &decision.outcomes, deadline).await?;
                return Ok(decision.outcomes);
            }

            let guard = match self.guard.take().filter(|guard| guard.check().is_ok()) {
                Some(guard) => guard,
                None => self.lock(deadline).await?,
            };
            let held = (&*self.guard.insert(guard), Condition::SameVersion);
            match self.shop.commit(&self.item, (&view, &decision), held, deadline).await? {
                Commit::Stored => {
                    self.selling = true;
                    self.guess = view.all_buyers_are_new().then(|| view.guess_after(&decision));
                    return Ok(decision.outcomes);
                }
                Commit::Changed => {}
                Commit::Fenced => self.release(),
            }
        }
        Err(Error::out_of_time())
    }

    /// Waits for buyers, handing the lock on if it is wanted. `None` once the seller has retired.
    async fn next_batch(&mut self) -> Option<Vec<Call<Buyer, Answer>>> {
        while self.selling || !self.retire() {
            let wanted = async {
                match &self.guard {
                    Some(guard) => guard.wanted().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                calls = self.queue.next(limits::BATCH) => return calls,
                () = wanted => self.release(),
                () = sleep(LINGER) => self.selling = false,
            }
        }
        None
    }

    /// Buyers join a queue only while they hold the map, so none can be left in this one.
    fn retire(&self) -> bool {
        let mut queues = self.shop.queues.by_item.lock();
        let idle = self.queue.is_empty();
        if idle {
            queues.remove(&self.item.name);
            self.shop.metrics.busy_items.dec();
        }
        idle
    }

    async fn lock(&self, deadline: Instant) -> Result<Guard> {
        self.shop.lock(&lock_name(&self.item.name), deadline).await
    }

    /// Dropping the guard releases the lock in the background.
    fn release(&mut self) {
        (self.guard, self.guess) = (None, None);
    }
}

impl Queues {
    /// Lets each seller finish its queue and drop its guard.
    pub async fn close(&self) {
        self.by_item.lock().clear();
        self.sellers.close();
        self.sellers.wait().await;
    }
}
