//! Batching: a lane for each hash slot, whose next script carries every request that arrived while
//! the last was in flight.
//!
//! Off a cluster there is one slot. On one, a shard that is down holds up only its own names.
//! A place's requests apply in the order they were made: after a batch fails, the next one raises
//! a barrier that the failed one cannot pass if it arrives late.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use baton_common::batch::{Batches, Call};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::script::{Batch, Outcome, Request};
use super::server::Shared;
use crate::StoreError;
use crate::terms::request_timeout;

/// Keeps a script to a few milliseconds, and its keys well within what Lua can unpack.
const LARGEST_BATCH: usize = 1000;
const MOST_IN_FLIGHT: usize = 4;
/// So many requests need not wait for the batch in flight: Redis would sit idle until we read it.
const WORTH_OVERLAPPING: usize = 16;
/// Room for a million held locks to renew at once.
pub const LONGEST_LANE: usize = 1 << 20;

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Call<Request, Outcome>>,
    in_flight: usize,
    /// Whether something that waits must not overtake what is in flight.
    keep_order: bool,
    /// Whether a batch has failed since the barrier was last raised.
    needs_barrier: bool,
}

/// The shortest TTL in use. A request with that TTL may be next, so no batch may take longer than
/// it could wait.
struct Shortest {
    ttl: Duration,
    seen: Instant,
}

/// Serves requests until every sender has gone.
pub async fn run(server: Arc<Shared>, mut requests: Batches<Request, Outcome>) {
    let mut lanes = foldhash::HashMap::<u16, Lane>::default();
    let mut shortest = Shortest { ttl: Duration::MAX, seen: Instant::now() };
    let (mut flights, mut touched) = (FuturesUnordered::new(), Vec::new());
    loop {
        tokio::select! {
            biased;
            Some(calls) = requests.next(LARGEST_BATCH) => {
                shortest.note(calls.iter().map(|call| call.request.ttl));
                for call in calls {
                    let slot = server.link.slot_of(&call.request.name);
                    lanes.entry(slot).or_default().add(call);
                    touched.push(slot);
                }
                touched.dedup();
            }
            Some((slot, barrier, outcome)) = flights.next() => {
                lanes.entry(slot).or_default().land(barrier, outcome);
                touched.push(slot);
            }
            else => return,
        }
        for slot in touched.drain(..) {
            let lane = lanes.entry(slot).or_default();
            // A cluster's client sends a request again without telling us, so there every batch
            // raises the barrier against its own copies.
            let barrier = lane.needs_barrier || server.link.is_cluster();
            while let Some(calls) = lane.take_off(barrier) {
                let timeout = request_timeout(shortest.ttl);
                let batch = Batch { server: &server, slot, barrier, timeout };
                flights.push(async move { (slot, barrier, batch.answer(calls).await) });
            }
        }
    }
}

impl Lane {
    fn add(&mut self, call: Call<Request, Outcome>) {
        if self.waiting.len() < LONGEST_LANE {
            self.keep_order |= call.request.follows_another;
            self.waiting.push_back(call);
        } else {
            call.reply.send(Err(StoreError::new("too many requests are queued")));
        }
    }

    /// The next batch, if it may go now.
    fn take_off(&mut self, barrier: bool) -> Option<Vec<Call<Request, Outcome>>> {
        let may_overlap = !barrier
            && !self.keep_order
            && self.in_flight < MOST_IN_FLIGHT
            && self.waiting.len() >= WORTH_OVERLAPPING;
        if self.waiting.is_empty() || (self.in_flight > 0 && !may_overlap) {
            return None;
        }
        let calls = self.waiting.drain(..self.waiting.len().min(LARGEST_BATCH)).collect();
        self.in_flight += 1;
        self.keep_order &= !self.waiting.is_empty();
        Some(calls)
    }

    /// A failure is also the answer to all that waited behind it, so that a server which hangs
    /// gathers no backlog. Those who still care ask again.
    fn land(&mut self, barrier: bool, outcome: Result<(), StoreError>) {
        self.in_flight -= 1;
        self.needs_barrier = outcome.is_err() || (self.needs_barrier && !barrier);
        if let Err(cause) = outcome {
            self.waiting.drain(..).for_each(|call| call.reply.send(Err(cause.clone())));
        }
    }
}

impl Shortest {
    fn note(&mut self, ttls: impl Iterator<Item = Duration>) {
        let (ttl, now) = (ttls.min().unwrap_or(Duration::MAX), Instant::now());
        if ttl <= self.ttl || now - self.seen > self.ttl {
            *self = Self { ttl, seen: now };
        }
    }
}
