//! Batching: one script in flight for each hash slot, carrying every request that arrived meanwhile.
//!
//! Off a cluster there is one slot. On one, a shard that is down holds up only its own names.
//! Requests for a name apply in the order they were made: after a batch fails, the next one raises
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
/// Room for a million held locks to renew at once.
pub const LONGEST_LANE: usize = 1 << 20;

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Call<Request, Outcome>>,
    in_flight: bool,
    last_failed: bool,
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
            Some((slot, failure)) = flights.next() => {
                lanes.entry(slot).or_default().land(failure);
                touched.push(slot);
            }
            else => return,
        }
        for slot in touched.drain(..) {
            let is_ready = |lane: &&mut Lane| !lane.in_flight && !lane.waiting.is_empty();
            let Some(lane) = lanes.get_mut(&slot).filter(is_ready) else { continue };
            lane.in_flight = true;
            let calls = lane.waiting.drain(..lane.waiting.len().min(LARGEST_BATCH)).collect();
            // A cluster's client sends a request again without telling us, so there every batch
            // raises the barrier against its own copies.
            let barrier = lane.last_failed || server.link.is_cluster();
            let batch =
                Batch { server: &server, slot, barrier, timeout: request_timeout(shortest.ttl) };
            flights.push(async move { (slot, batch.answer(calls).await.err()) });
        }
    }
}

impl Lane {
    fn add(&mut self, call: Call<Request, Outcome>) {
        if self.waiting.len() < LONGEST_LANE {
            self.waiting.push_back(call);
        } else {
            call.reply.send(Err(StoreError::new("too many requests are queued")));
        }
    }

    /// A failure is also the answer to all that waited behind it, so that a server which hangs
    /// gathers no backlog. Those who still care ask again.
    fn land(&mut self, failure: Option<StoreError>) {
        (self.in_flight, self.last_failed) = (false, failure.is_some());
        if let Some(cause) = failure {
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
