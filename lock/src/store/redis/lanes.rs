//! Batching: one script in flight for each hash slot, carrying every request that arrived meanwhile.
//!
//! Off a cluster there is one slot. On one, a shard that is down holds up only its own names.
//! Requests for a name apply in the order they were made: after a batch fails, the next one raises
//! a barrier that the failed one cannot pass if it arrives late.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use baton_common::batch::{Batches, Call};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Cmd;

use super::link::Lua;
use super::server::{Reply, Request, Shared, key_prefix};
use crate::StoreError;
use crate::terms::request_timeout;

/// Keeps a script to a few milliseconds, and its keys well within what Lua can unpack.
const LARGEST_BATCH: usize = 1000;
const MOST_WAITING: usize = 16 * LARGEST_BATCH;

static LOCKS: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("locks.lua")));

type Outcome = Result<Reply, StoreError>;

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Call<Request, Outcome>>,
    in_flight: bool,
    last_failed: bool,
}

/// Serves requests until every sender has gone.
pub async fn run(server: Arc<Shared>, mut requests: Batches<Request, Outcome>) {
    let mut lanes = foldhash::HashMap::<u16, Lane>::default();
    let mut flights = FuturesUnordered::new();
    let (mut waiting, mut batch_number, mut touched) = (0, 0, Vec::new());
    loop {
        tokio::select! {
            biased;
            Some(calls) = requests.next(LARGEST_BATCH), if waiting < MOST_WAITING => {
                waiting += calls.len();
                for call in calls {
                    let slot = server.link.slot_of(&call.request.name);
                    lanes.entry(slot).or_default().waiting.push_back(call);
                    touched.push(slot);
                }
                touched.dedup();
            }
            Some((slot, failed)) = flights.next() => {
                let lane = lanes.entry(slot).or_default();
                (lane.in_flight, lane.last_failed) = (false, failed);
                touched.push(slot);
            }
            else => return,
        }
        for slot in touched.drain(..) {
            let Some(lane) = lanes.get_mut(&slot).filter(|lane| !lane.in_flight) else { continue };
            let size = lane.waiting.len().min(LARGEST_BATCH);
            if size > 0 {
                let calls = lane.waiting.drain(..size).collect();
                (lane.in_flight, waiting, batch_number) = (true, waiting - size, batch_number + 1);
                let batch = Batch { slot, number: batch_number, barrier: lane.last_failed, calls };
                flights.push(batch.send(&server));
            }
        }
    }
}

struct Batch {
    slot: u16,
    number: u64,
    barrier: bool,
    calls: Vec<Call<Request, Outcome>>,
}

impl Batch {
    /// Answers every call. Returns the slot, and whether the batch failed.
    async fn send(self, server: &Shared) -> (u16, bool) {
        let shortest_ttl = self.calls.iter().map(|call| call.request.ttl).min();
        let timeout = request_timeout(shortest_ttl.unwrap_or(Duration::MAX));
        server.round_trips.inc();
        let fill = |command: &mut Cmd| self.fill(command, &server.client);
        match server.link.eval::<Vec<u64>>(&LOCKS, fill, timeout).await {
            Ok(replies) => {
                for (call, &[standing, number]) in self.calls.into_iter().zip(replies.as_chunks().0)
                {
                    call.reply.send(Ok(Reply::new(standing, number)));
                }
                (self.slot, false)
            }
            Err(cause) => {
                self.calls.into_iter().for_each(|call| call.reply.send(Err(cause.clone())));
                (self.slot, true)
            }
        }
    }

    fn fill(&self, command: &mut Cmd, client: &str) {
        let mut key = key_prefix(self.slot);
        let prefix = key.len();
        let mut add_key = |command: &mut Cmd, kind: &str, name: &str| {
            key.truncate(prefix);
            key.extend([kind, name]);
            command.arg(&key);
        };
        command.arg(2 + 2 * self.calls.len());
        add_key(command, "token", "");
        add_key(command, "barrier:", client);
        for Call { request, .. } in &self.calls {
            add_key(command.arg(&*request.name), "queue:", &request.name);
        }
        command.arg(client).arg(self.number).arg(self.barrier);
        for Call { request, .. } in &self.calls {
            let (verb, argument) = request.verb_and_argument();
            command.arg(verb).arg(request.place).arg(argument);
        }
    }
}
