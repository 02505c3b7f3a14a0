//! The one way by which changes reach Redis.
//!
//! A write ends in one of three ways: answered, and then it is on disk and on the replicas;
//! `Unavailable`, and then it certainly did not apply; or `InDoubt`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use baton_common::batch;
use baton_common::redis::Redis;
use redis::{FromRedisValue, Value};
use tokio::time::{Instant, sleep};

use super::durability::{Durability, Guarantee};
use super::keys::Partition;
use super::rounds::Rounds;
use super::script::Write;
use crate::error::{Error, Result};

const MOST_QUEUED: usize = 65_536;
const RESEND_AFTER: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub struct Writer {
    /// The partition that holds this writer's own keys.
    pub home: Partition,
    queue: batch::Sender<(Write, Instant), Result<Value>>,
    fit: Arc<AtomicBool>,
}

pub struct Written {
    reply: Value,
    /// An earlier copy went unanswered, and may have applied or may yet.
    pub resent: bool,
}

impl Writer {
    pub fn start(reader: &Redis, home: Partition, durability: Durability) -> Self {
        let ((queue, batches), fit) = (batch::queue(MOST_QUEUED), Arc::default());
        let rounds = Rounds::new(reader, Guarantee::new(durability, home), Arc::clone(&fit));
        tokio::spawn(rounds.run(batches));
        Self { home, queue, fit }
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

    /// Finds out whether a write could be made safely now.
    pub async fn check(&self, deadline: Instant) -> Result<()> {
        match self.send_once(Write::command(redis::cmd("PING")), deadline).await {
            Err(Error::InDoubt(why)) => Err(Error::Unavailable(why)),
            other => other.map(drop),
        }
    }

    /// Whether the last round or check went well.
    pub fn seems_fit(&self) -> bool {
        self.fit.load(Ordering::Relaxed)
    }
}

impl Written {
    pub fn parse<T: FromRedisValue>(self) -> Result<T> {
        Ok(T::from_redis_value(self.reply)?)
    }
}
