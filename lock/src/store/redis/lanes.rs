//! Batching: a lane for each hash slot, whose next script carries every request that arrived while
//! the last was in flight.
//!
//! A server that is near is kept busy with one half of the requests while we answer the other. One
//! that is far gets each request at once, since waiting for a batch would cost a round trip.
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

use super::script::{Batch, Failure, Outcome, Request, Verb};
use super::server::Shared;
use crate::StoreError;
use crate::store::pace::Pace;
use crate::terms::request_timeout;

/// Keeps a script to a few milliseconds, and its keys well within what Lua can unpack.
const LARGEST_BATCH: usize = 1000;
/// So many requests are worth a script of their own, even on a server that is near.
const WORTHWHILE_BATCH: usize = 8;
/// A round trip longer than this is mostly spent on the way, or on the server's disk.
const FAR: Duration = Duration::from_micros(500);
/// Room for a million held locks to renew at once.
pub const LONGEST_LANE: usize = 1 << 20;

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Call<Request, Outcome>>,
    pace: Pace,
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
            Some((slot, barrier, sent, outcome)) = flights.next() => {
                lanes.entry(slot).or_default().land(barrier, sent, outcome);
                touched.push(slot);
            }
            else => return,
        }
        for slot in touched.drain(..) {
            let lane = lanes.entry(slot).or_default();
            // A cluster's client sends a request again without telling us, so there every batch
            // raises the barrier against its own copies.
            let barrier = lane.needs_barrier || server.link.is_cluster();
            // One at a time, since two that left together would come back together.
            if let Some(calls) = lane.next_batch(barrier) {
                let (sent, timeout) = (lane.pace.take_off(), request_timeout(shortest.ttl));
                let batch = Batch { server: &server, slot, barrier, timeout };
                flights.push(async move { (slot, barrier, sent, batch.answer(calls).await) });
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
    fn next_batch(&mut self, barrier: bool) -> Option<Vec<Call<Request, Outcome>>> {
        let (is_far, mut size) = (self.pace.is_farther_than(FAR), self.waiting.len());
        let may_overlap = || !barrier && !self.keep_order && (is_far || size >= WORTHWHILE_BATCH);
        if size == 0 || !(self.pace.is_idle() || (may_overlap() && self.pace.has_room())) {
            return None;
        }
        if !is_far && self.pace.is_idle() && may_overlap() && size >= 3 * WORTHWHILE_BATCH {
            size /= 2;
        }
        let calls = self.waiting.drain(..size.min(LARGEST_BATCH)).collect();
        self.keep_order &= !self.waiting.is_empty();
        Some(calls)
    }

    /// A failure is also the answer to all that waited behind it, so that a server which hangs
    /// gathers no backlog. Those who still care ask again. Redlock does not once a majority has let
    /// go, so a batch of leaves gets one more try: this server would stay locked for a whole TTL.
    fn land(&mut self, barrier: bool, sent: Instant, outcome: Result<(), Failure>) {
        self.pace.land(sent, outcome.is_ok());
        self.needs_barrier = outcome.is_err() || (self.needs_barrier && !barrier);
        let Err(Failure { cause, calls }) = outcome else { return };
        for Call { request, reply } in calls.into_iter().chain(std::mem::take(&mut self.waiting)) {
            reply.send(Err(cause.clone()));
            if matches!(request.verb, Verb::Leave) && self.waiting.len() < LARGEST_BATCH {
                self.add(Call::unheard(Request { verb: Verb::LeaveAgain, ..request }));
            }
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

#[cfg(test)]
mod tests {
    use baton_common::batch;

    use super::*;

    /// The sizes of the batches that leave as groups of requests arrive, and none comes back.
    async fn batches(arrivals: &[usize], trip: Duration, follows_another: bool) -> Vec<usize> {
        let mut lane = Lane { pace: Pace::with_trip(trip), ..Lane::default() };
        let (sender, mut queue) = batch::queue(LARGEST_BATCH);
        let (name, ttl) = ("a".into(), Duration::MAX);
        let request = Request { verb: Verb::Join, name, place: 0, ttl, follows_another };
        let mut sizes = Vec::new();
        for &count in arrivals {
            (0..count).for_each(|_| assert!(sender.try_send(request.clone()).is_ok()));
            queue.next(count).await.unwrap().into_iter().for_each(|call| lane.add(call));
            if let Some(calls) = lane.next_batch(false) {
                lane.pace.take_off();
                sizes.push(calls.len());
            }
        }
        sizes
    }

    #[tokio::test(start_paused = true)]
    async fn requests_gather_for_a_near_server_but_not_for_a_far_one_and_keep_their_order() {
        assert_eq!(batches(&[1, 1, 7], FAR / 2, false).await, [1, 8]);
        assert_eq!(batches(&[64], FAR / 2, false).await, [32]);
        assert_eq!(batches(&[64, 1, 1], 2 * FAR, false).await, [64, 1, 1]);
        assert_eq!(batches(&[1, 1, 64], 2 * FAR, true).await, [1]);
    }

    #[tokio::test]
    async fn a_failure_answers_everyone_and_only_leaves_get_one_more_try() {
        let (mut lane, (sender, mut queue)) = (Lane::default(), batch::queue(3));
        let (name, ttl) = ("a".into(), Duration::MAX);
        let join = Request { verb: Verb::Join, name, place: 0, ttl, follows_another: true };
        let leave = Request { verb: Verb::Leave, ..join.clone() };
        let tickets = [leave.clone(), join, leave].map(|it| sender.try_send(it).ok().unwrap());
        let fail = |lane: &mut Lane, calls| {
            let sent = lane.pace.take_off();
            lane.land(false, sent, Err(Failure { cause: StoreError::silent(), calls }));
            lane.next_batch(lane.needs_barrier)
        };
        let in_flight = queue.next(1).await.unwrap();
        queue.next(2).await.unwrap().into_iter().for_each(|call| lane.add(call));

        let again = fail(&mut lane, in_flight).unwrap();
        let verbs: Vec<_> = again.iter().map(|call| call.request.verb).collect();
        assert!(matches!(verbs[..], [Verb::LeaveAgain, Verb::LeaveAgain]));
        assert!(fail(&mut lane, again).is_none());
        for ticket in tickets {
            assert!(ticket.await.unwrap().is_err());
        }
    }
}
