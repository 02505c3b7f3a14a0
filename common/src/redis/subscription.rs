//! A Pub/Sub subscription that outlives its connections.

use std::time::Duration;

use futures_util::StreamExt;
use redis::RedisResult;
use tokio::sync::mpsc;

use super::{Redis, unreachable};

const BACKLOG: usize = 1024;
const PING_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// Listens until it is dropped.
pub struct Subscription {
    notices: mpsc::Receiver<Notice>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    /// Listening has begun, or begun again. Whatever was published before now was missed.
    Subscribed,
    Message(Vec<u8>),
}

impl Subscription {
    pub(super) fn start(redis: Redis, channel: String) -> Self {
        let (sender, notices) = mpsc::channel(BACKLOG);
        let crew = redis.crew.clone();
        let listener = async move {
            tokio::select! {
                () = keep_listening(&redis, &channel, &sender) => {}
                () = sender.closed() => {}
            }
        };
        match crew {
            Some(crew) => crew.spawn(listener),
            None => drop(tokio::spawn(listener)),
        }
        Self { notices }
    }

    /// The next notice; `None` only as the runtime shuts down. Cancelling it loses none.
    pub async fn next(&mut self) -> Option<Notice> {
        self.notices.recv().await
    }
}

/// A cluster passes each message to all of its nodes, so when one master fails the next will do.
async fn keep_listening(redis: &Redis, channel: &str, notices: &mpsc::Sender<Notice>) {
    loop {
        let mut masters = redis.masters().await.unwrap_or_default();
        // Spreads the listeners over the masters.
        let first = usize::from(redis.slot_of(channel)).checked_rem(masters.len());
        masters.rotate_left(first.unwrap_or(0));
        for address in masters {
            let Err(error) = listen(redis, &address, channel, notices).await else { return };
            tracing::debug!(%error, "subscribing again");
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// Forwards one connection's messages until it fails, or nobody is listening.
async fn listen(
    redis: &Redis,
    address: &str,
    channel: &str,
    notices: &mpsc::Sender<Notice>,
) -> RedisResult<()> {
    let client = redis::Client::open(redis.topology.settings_for(address)?)?;
    let (mut requests, mut messages) = redis.in_time(client.get_async_pubsub()).await?.split();
    redis.in_time(requests.subscribe(channel)).await?;

    let forward = async {
        let mut notice = Notice::Subscribed;
        while notices.send(notice).await.is_ok() {
            let message =
                messages.next().await.ok_or_else(|| unreachable("the connection closed"))?;
            notice = Notice::Message(message.get_payload_bytes().to_vec());
        }
        Ok(())
    };
    // Silence alone cannot tell a quiet channel from a dead or demoted server.
    let check = async {
        while !redis.topology.has_demoted(address) {
            tokio::time::sleep(PING_EVERY).await;
            redis.in_time(requests.ping::<()>()).await?;
        }
        Err(unreachable("the master changed"))
    };
    tokio::select! {
        outcome = forward => outcome,
        outcome = check => outcome,
    }
}
