//! The Rust side of the lock script: what goes in, and what comes back.

use std::iter::zip;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use baton_common::batch::Call;
use baton_common::redis::slot_tag;
use redis::{Cmd, RedisResult, ServerErrorKind};

use super::link::Lua;
use super::server::Shared;
use crate::StoreError;
use crate::terms::Terms;

static LOCKS: LazyLock<Lua> =
    LazyLock::new(|| Lua::new(concat!(include_str!("plain.lua"), include_str!("queued.lua"))));

#[derive(Clone)]
pub struct Request {
    pub verb: Verb,
    pub name: Arc<str>,
    /// With the client's id, this is the identity of one acquisition.
    pub place: u64,
    pub ttl: Duration,
    /// Whether an earlier request of this place may still be on its way, and must apply first.
    pub follows_another: bool,
}

/// `queued.lua` says what each does.
#[derive(Clone, Copy)]
pub enum Verb {
    Try,
    Join,
    Renew,
    Leave,
    /// A `Leave` that failed, on its last try.
    LeaveAgain,
    Raise(u64),
}

#[derive(Clone, Copy)]
pub enum Reply {
    Absent,
    Waiting {
        ask_again: Duration,
    },
    /// `is_new` if this very request took the lock.
    Holder {
        token: u64,
        wanted: bool,
        is_new: bool,
    },
}

pub type Outcome = Result<Reply, StoreError>;

/// A batch that the server may or may not have applied. Its calls have yet to be answered.
pub struct Failure {
    pub cause: StoreError,
    pub calls: Vec<Call<Request, Outcome>>,
}

/// How to send requests for names in one hash slot.
pub struct Batch<'a> {
    pub server: &'a Shared,
    pub slot: u16,
    pub barrier: bool,
    pub timeout: Duration,
}

impl Batch<'_> {
    pub async fn answer(self, calls: Vec<Call<Request, Outcome>>) -> Result<(), Failure> {
        let outcomes = match self.send(&calls).await {
            Err(error) if is_forbidden(&error) => Box::pin(self.send_singly(&calls)).await,
            outcomes => outcomes,
        };
        self.server.is_failing.store(outcomes.is_err(), Ordering::Relaxed);
        match outcomes {
            Ok(outcomes) => zip(calls, outcomes).for_each(|(call, it)| call.reply.send(it)),
            Err(error) => return Err(Failure { cause: StoreError::new(error), calls }),
        }
        Ok(())
    }

    /// One name that this user may not touch must not fail the others.
    async fn send_singly(&self, calls: &[Call<Request, Outcome>]) -> RedisResult<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        for call in calls {
            match (self.send(std::slice::from_ref(call)).await, call.request.verb) {
                (Err(error), Verb::Leave) if is_forbidden(&error) => {
                    outcomes.push(Ok(Reply::Absent))
                }
                (Err(error), _) if is_forbidden(&error) => {
                    outcomes.push(Err(StoreError::new(error)))
                }
                (outcome, _) => outcomes.extend(outcome?),
            }
        }
        Ok(outcomes)
    }

    async fn send(&self, calls: &[Call<Request, Outcome>]) -> RedisResult<Vec<Outcome>> {
        let Shared { link, services, batches, .. } = self.server;
        services.round_trips.inc();
        let number = batches.fetch_add(1, Ordering::Relaxed) + 1;
        let fill = |command: &mut Cmd| self.fill(command, number, calls);
        let numbers: Vec<u64> = link.eval(&LOCKS, 8 + 4 * calls.len(), fill, self.timeout).await?;
        let (&token, others) = numbers.split_first().unwrap_or((&0, &[]));
        let plain = Reply::Holder { token, wanted: false, is_new: true };
        let mut outcomes = vec![Ok(plain); calls.len()];
        for &[index, standing, number] in others.as_chunks().0 {
            if let Some(outcome) = outcomes.get_mut(index as usize) {
                *outcome = Ok(Reply::new(standing, number));
            }
        }
        Ok(outcomes)
    }

    fn fill(&self, command: &mut Cmd, number: u64, calls: &[Call<Request, Outcome>]) {
        let (client, prefix) = (&*self.server.client, key_prefix(self.slot));
        let mut text = String::new();
        let mut add = |command: &mut Cmd, parts: &[&str]| {
            text.clear();
            text.extend(parts.iter().copied());
            command.arg(&text);
        };
        command.arg(2 + 2 * calls.len());
        add(command, &[&prefix, "token"]);
        add(command, &[&prefix, "barrier:", client]);
        for Call { request, .. } in calls {
            add(command.arg(&*request.name), &[&prefix, "queue:", &request.name]);
        }
        let verbs: Vec<u8> = calls.iter().map(|call| call.request.encoded().0).collect();
        command.arg(number).arg(self.barrier).arg(verbs);
        for Call { request, .. } in calls {
            add(command, &["baton1:", client, ":", itoa::Buffer::new().format(request.place), "="]);
            command.arg(request.encoded().1);
        }
    }
}

/// How our own keys start. The tag puts them in the same cluster slot as the names they serve.
pub fn key_prefix(slot: u16) -> String {
    // Off a cluster every slot is 0, and the whole table of tags need not be built.
    ["baton-lock:", if slot == 0 { "{3560}" } else { slot_tag(slot) }, ":"].concat()
}

impl Request {
    /// What a new place asks first.
    pub fn first(name: &Arc<str>, place: u64, terms: Terms) -> Self {
        let verb = if terms.waits { Verb::Join } else { Verb::Try };
        Self { verb, name: Arc::clone(name), place, ttl: terms.ttl, follows_another: false }
    }

    /// The verb's letter, and its argument.
    fn encoded(&self) -> (u8, u64) {
        let ttl_ms = self.ttl.as_millis() as u64;
        match self.verb {
            Verb::Try => (b't', ttl_ms),
            Verb::Join => (b'j', ttl_ms),
            Verb::Renew => (b'n', ttl_ms),
            Verb::Leave | Verb::LeaveAgain => (b'l', 0),
            Verb::Raise(token) => (b'r', token),
        }
    }
}

impl Reply {
    fn new(standing: u64, number: u64) -> Self {
        const WANTED: u64 = 4;
        const NEW: u64 = 8;
        match standing {
            0 => Self::Absent,
            1 => Self::Waiting { ask_again: Duration::from_millis(number) },
            _ => Self::Holder {
                token: number,
                wanted: standing & WANTED != 0,
                is_new: standing & NEW != 0,
            },
        }
    }
}

fn is_forbidden(error: &redis::RedisError) -> bool {
    error.kind() == ServerErrorKind::NoPerm.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tag_written_out_for_slot_zero_is_in_slot_zero() {
        assert!(super::key_prefix(0).contains(super::slot_tag(0)));
    }
}
