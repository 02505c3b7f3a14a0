//! The one way by which changes reach Redis.
//!
//! Writes that arrive together, for whichever items, go as one pipeline that ends in one `WAIT`.
//! A write is answered only when its round is on the replicas; if the round fails, it is in doubt.
//! After a failure nothing more is sent until Redis has been found fit again, so while Redis is
//! down, volatile or short of replicas, new writes are refused and certainly do not apply.

use std::time::Duration;

use baton_common::batch::{self, Batches, Call};
use baton_common::redis::Redis;
use redis::aio::ConnectionLike;
use redis::{FromRedisValue, Pipeline, Value};
use tokio::time::{Instant, sleep, timeout};

use super::durability::{Durability, Guarantee};
use super::keys::Partition;
use super::script::{Script, Write};
use crate::error::{Error, Result};

const MOST_QUEUED: usize = 65_536;
const MOST_PER_ROUND: usize = 1024;
const RESEND_AFTER: Duration = Duration::from_millis(25);
/// An idle writer keeps looking, so that it has seen the replicas before it is cut off from them.
const CHECK_WHEN_IDLE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Writer {
    /// The partition that holds this writer's own keys.
    pub home: Partition,
    queue: batch::Sender<(Write, Instant), Result<Value>>,
}

pub struct Written {
    reply: Value,
    /// An earlier copy went unanswered, and may have applied or may yet.
    pub resent: bool,
}

impl Writer {
    pub fn start(redis: Redis, home: Partition, durability: Durability) -> Self {
        let (queue, batches) = batch::queue(MOST_QUEUED);
        let guarantee = Guarantee::new(durability, home);
        let rounds = Rounds { redis, guarantee, loaded: Vec::new(), fit: false, complaint: None };
        tokio::spawn(rounds.run(batches));
        Self { home, queue }
    }

    /// Once a write is in doubt, only Redis's own answer to another copy can end the doubt.
    pub async fn send(&self, write: Write, deadline: Instant) -> Result<Written> {
        let mut doubt = None;
        loop {
            match self.send_once(write.clone(), deadline).await {
                Ok(reply) => return Ok(Written { reply, resent: doubt.is_some() }),
                Err(error @ Error::InDoubt(_)) => doubt = Some(error),
                Err(error) if doubt.is_none() => return Err(error),
                Err(_) => {}
            }
            if let Some(doubt) = doubt.take_if(|_| Instant::now() >= deadline) {
                return Err(doubt);
            }
            sleep(RESEND_AFTER).await;
        }
    }

    pub async fn send_once(&self, write: Write, deadline: Instant) -> Result<Value> {
        let full = |_| Error::Unavailable("too many writes are waiting for Redis".to_owned());
        let ticket = self.queue.try_send((write, deadline)).map_err(full)?;
        ticket.await.map_err(|stopped| Error::InDoubt(stopped.to_string()))?
    }
}

impl Written {
    pub fn parse<T: FromRedisValue>(self) -> Result<T> {
        Ok(T::from_redis_value(self.reply)?)
    }
}

type Queued = Call<(Write, Instant), Result<Value>>;

struct Rounds {
    redis: Redis,
    guarantee: Guarantee,
    loaded: Vec<&'static Script>,
    /// Whether Redis has passed a check since the last failure.
    fit: bool,
    /// The last failure that was logged, so that an outage is logged once.
    complaint: Option<Error>,
}

impl Rounds {
    async fn run(mut self, mut queue: Batches<(Write, Instant), Result<Value>>) {
        loop {
            match timeout(CHECK_WHEN_IDLE, queue.next(MOST_PER_ROUND)).await {
                Ok(Some(calls)) => self.serve(calls).await,
                Ok(None) => return,
                Err(_idle) => drop(self.check().await),
            }
        }
    }

    async fn serve(&mut self, mut calls: Vec<Queued>) {
        let now = Instant::now();
        refuse(calls.extract_if(.., |call| call.request.1 <= now), &Error::out_of_time());
        if calls.is_empty() {
            return;
        }
        if !self.fit
            && let Err(unfit) = self.check().await
        {
            return refuse(calls, &unfit);
        }
        let (writes, callers): (Vec<_>, Vec<_>) =
            calls.into_iter().map(|call| (call.request.0, call.reply)).unzip();
        match self.round(writes).await {
            Ok(replies) => {
                for (caller, reply) in callers.into_iter().zip(replies) {
                    caller.send(self.interpret(reply));
                }
            }
            Err(failure) => {
                self.fit = false;
                let doubt = Error::InDoubt(failure.to_string());
                callers.into_iter().for_each(|caller| caller.send(Err(doubt.clone())));
            }
        }
    }

    /// Sends the writes and waits for the replicas, in one round trip on one connection.
    async fn round(&mut self, writes: Vec<Write>) -> Result<Vec<Value>> {
        let mut round = Pipeline::with_capacity(writes.len() + 2);
        let closing = self.guarantee.count_replicas();
        for script in writes.iter().chain([&closing]).filter_map(|write| write.script) {
            if !self.loaded.iter().any(|loaded| std::ptr::eq(*loaded, script)) {
                round.cmd("SCRIPT").arg("LOAD").arg(&script.source);
                self.loaded.push(script);
            }
        }
        let (loads, count) = (round.len(), writes.len());
        for write in writes.into_iter().chain([closing]) {
            round.add_command(write.command);
        }
        self.guarantee.add_wait(&mut round);

        let mut replies = self.redis.req_packed_commands(&round, 0, round.len()).await?;
        let mut replies = replies.split_off(loads.min(replies.len()));
        self.guarantee.confirm(replies.split_off(count.min(replies.len())))?;
        Ok(replies)
    }

    fn interpret(&mut self, reply: Value) -> Result<Value> {
        let Value::ServerError(error) = reply else { return Ok(reply) };
        self.fit = false;
        let failure = match error.code() {
            // Redis refuses a script for want of memory only at its first write.
            "OOM" => Error::Unavailable(format!("Redis: {error}")),
            _ => Error::InDoubt(format!("Redis: {error}")),
        };
        tracing::debug!(%failure, "a write failed");
        Err(failure)
    }

    /// Looks at whichever server is master now, without touching any item.
    async fn check(&mut self) -> Result<()> {
        self.loaded.clear();
        let verdict = async {
            self.guarantee.inspect(&mut self.redis).await?;
            self.round(Vec::new()).await.map(drop)
        };
        let verdict = verdict.await;
        self.fit = verdict.is_ok();
        let complaint = verdict.clone().err();
        match &complaint {
            _ if complaint == self.complaint => {}
            Some(why) => tracing::warn!("not selling: {why}"),
            None => tracing::info!("Redis is fit again"),
        }
        self.complaint = complaint;
        verdict
    }
}

fn refuse(calls: impl IntoIterator<Item = Queued>, why: &Error) {
    calls.into_iter().for_each(|call| call.reply.send(Err(why.clone())));
}
