//! The task behind a writer.
//!
//! Writes that arrive together, for whichever items, go as one pipeline that ends in one `WAIT`.
//! If the round fails, all are in doubt. Nothing more is then sent until Redis has been found fit,
//! so while it is down, volatile or short of replicas, new writes are refused and do not apply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use baton_common::batch::{Batches, Call};
use baton_common::redis::Redis;
use redis::aio::ConnectionLike;
use redis::{Pipeline, Value};
use tokio::time::{Instant, timeout_at};

use super::durability::Guarantee;
use super::script::{Script, Write};
use crate::error::{Error, Result};

const MOST_PER_ROUND: usize = 1024;
/// Busy or idle, so that a change of settings is seen, and replicas are counted before they go.
const CHECK_EVERY: Duration = Duration::from_secs(1);

type Queued = Call<(Write, Instant), Result<Value>>;

pub struct Rounds {
    /// A connection of our own, since `WAIT` blocks it.
    redis: Redis,
    reader: Redis,
    guarantee: Guarantee,
    loaded: Vec<&'static Script>,
    /// On a cluster, what Redis called our connection in the last round.
    connection_id: Option<Value>,
    /// Whether Redis has passed a check since the last failure.
    fit: Arc<AtomicBool>,
    next_check: Instant,
    /// The last failure that was logged, so that an outage is logged once.
    complaint: Option<Error>,
}

impl Rounds {
    pub fn new(reader: &Redis, guarantee: Guarantee, fit: Arc<AtomicBool>) -> Self {
        Self {
            redis: reader.separate(),
            reader: reader.clone(),
            guarantee,
            loaded: Vec::new(),
            connection_id: None,
            fit,
            next_check: Instant::now() + CHECK_EVERY,
            complaint: None,
        }
    }

    pub async fn run(mut self, mut queue: Batches<(Write, Instant), Result<Value>>) {
        loop {
            match timeout_at(self.next_check, queue.next(MOST_PER_ROUND)).await {
                Ok(Some(calls)) => self.serve(calls).await,
                Ok(None) => return,
                Err(_idle) => drop(self.check().await),
            }
        }
    }

    async fn serve(&mut self, mut calls: Vec<Queued>) {
        let now = Instant::now();
        refuse(calls.extract_if(.., |call| call.request.1 <= now), &Error::out_of_time());
        if self.fit.load(Relaxed) && now >= self.next_check {
            // A failure may be only a stale connection, so it gets the second look below.
            let _ = self.check().await;
        }
        if !self.fit.load(Relaxed)
            && let Err(unfit) = self.check().await
        {
            return refuse(calls, &unfit);
        }
        let followed_up = calls.iter().any(|call| call.request.0.followed_up);
        let (writes, callers): (Vec<_>, Vec<_>) =
            calls.into_iter().map(|call| (call.request.0, call.reply)).unzip();
        match self.round(writes).await {
            Ok(replies) => {
                for (caller, reply) in callers.into_iter().zip(replies) {
                    caller.send(self.interpret(reply));
                }
            }
            Err(failure) => {
                self.fit.store(false, Relaxed);
                let doubt = Error::InDoubt(failure.to_string());
                callers.into_iter().for_each(|caller| caller.send(Err(doubt.clone())));
            }
        }
        if followed_up {
            // Let the next writes be queued, or the busiest items would miss every other round.
            tokio::task::yield_now().await;
        }
    }

    /// Sends the writes and waits for the replicas, in one round trip on one connection.
    async fn round(&mut self, writes: Vec<Write>) -> Result<Vec<Value>> {
        let mut round = Pipeline::with_capacity(writes.len() + 3);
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
        if self.redis.is_cluster() {
            round.cmd("CLIENT").arg("ID");
        }

        let mut replies = self.redis.req_packed_commands(&round, 0, round.len()).await?;
        // The cluster client sends a round again by itself when its connection breaks. The first
        // copy may still arrive, and those who wrote must be told so.
        let id = replies.pop_if(|_| self.redis.is_cluster());
        if std::mem::replace(&mut self.connection_id, id) != self.connection_id && count > 0 {
            return Err(Error::Unavailable("the connection to Redis was replaced".to_owned()));
        }
        let mut replies = replies.split_off(loads.min(replies.len()));
        self.guarantee.confirm(replies.split_off(count.min(replies.len())))?;
        Ok(replies)
    }

    fn interpret(&self, reply: Value) -> Result<Value> {
        let Value::ServerError(error) = reply else { return Ok(reply) };
        // Redis refuses a script for want of memory only at its first write.
        if error.code() == "OOM" {
            return Err(Error::Unavailable(format!("Redis: {error}")));
        }
        self.fit.store(false, Relaxed);
        Err(Error::InDoubt(format!("Redis: {error}")))
    }

    /// Looks at whichever server is master now, without touching any item.
    async fn check(&mut self) -> Result<()> {
        // After a failure it may be a new server. It lacks our scripts, and the reader may have
        // stayed with the old one.
        let recovering = !self.fit.load(Relaxed);
        if recovering {
            self.loaded.clear();
        }
        let verdict = match self.guarantee.inspect(&mut self.redis).await {
            Ok(()) => self.round(Vec::new()).await.map(drop),
            unfit => unfit,
        };
        if recovering && verdict.is_ok() && !self.reader.is_cluster() {
            self.reader.redial();
        }
        self.fit.store(verdict.is_ok(), Relaxed);
        self.next_check = Instant::now() + CHECK_EVERY;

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
