//! The way to a Redis: a connection of our own, or a pool that the program lends us.

use std::time::Duration;

use baton_common::crew::Crew;
use baton_common::redis::{Notice, Redis};
use redis::{Cmd, FromRedisValue, Script, ServerErrorKind};

use super::Post;

use crate::store::News;

const POOL_POLL: Duration = Duration::from_millis(25);

pub enum Link {
    Own(Redis),
    Pool(deadpool_redis::Pool),
}

/// A script, sent by its hash unless Redis has forgotten it.
pub struct Lua {
    source: &'static str,
    script: Script,
}

impl Lua {
    pub fn new(source: &'static str) -> Self {
        Self { source, script: Script::new(source) }
    }
}

impl Link {
    pub fn in_crew(self, crew: &Crew) -> Self {
        match self {
            Self::Own(redis) => Self::Own(redis.in_crew(crew)),
            pool => pool,
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Own(redis) if redis.is_cluster())
    }

    pub fn slot_of(&self, name: &str) -> u16 {
        match self {
            Self::Own(redis) => redis.slot_of(name),
            Self::Pool(_) => 0,
        }
    }

    /// Runs a script with the key count, keys and arguments that `fill` adds: about `arguments`.
    ///
    /// `EVAL` reloads it on the one server that needs it, where `SCRIPT LOAD` would need every
    /// node of a cluster to be up.
    pub async fn eval<T: FromRedisValue>(
        &self,
        lua: &Lua,
        arguments: usize,
        fill: impl Fn(&mut Cmd),
        timeout: Duration,
    ) -> redis::RedisResult<T> {
        let command = |verb, script| {
            let mut command = Cmd::with_capacity(arguments, 32 * arguments);
            fill(command.arg(verb).arg(script));
            command
        };
        let mut reply = self.send(&command("EVALSHA", lua.script.get_hash()), timeout).await;
        if reply.as_ref().is_err_and(|error| error.kind() == ServerErrorKind::NoScript.into()) {
            reply = self.send(&command("EVAL", lua.source), timeout).await;
        }
        reply
    }

    pub async fn send<T: FromRedisValue>(
        &self,
        command: &Cmd,
        timeout: Duration,
    ) -> redis::RedisResult<T> {
        match self {
            Self::Own(redis) => command.query_async(&mut redis.with_timeout(timeout)).await,
            Self::Pool(pool) => {
                let borrowed = Box::pin(async {
                    let mut connection = pool.get().await.map_err(std::io::Error::other)?;
                    command.query_async(&mut connection).await
                });
                tokio::time::timeout(timeout, borrowed).await.map_err(std::io::Error::from)?
            }
        }
    }

    /// Delivers what the script publishes for this client, for as long as it is polled.
    pub async fn deliver(&self, channel: &str, post: &Post) {
        let Self::Own(redis) = self else {
            loop {
                tokio::time::sleep(POOL_POLL).await;
                post.report_all_missed();
            }
        };
        let mut subscription = redis.subscribe(channel);
        while let Some(notice) = subscription.next().await {
            match notice {
                Notice::Subscribed => post.report_all_missed(),
                Notice::Message(message) => {
                    if let Some((place, news)) = parse(&message) {
                        post.send(&place, &news);
                    }
                }
            }
        }
    }
}

/// Reads `PLACE=TOKEN+` or `PLACE=TOKEN-`, where `+` says that someone waits.
fn parse(message: &[u8]) -> Option<(u64, News)> {
    let (mark, grant) = message.split_last()?;
    let (place, token) = str::from_utf8(grant).ok()?.split_once('=')?;
    Some((place.parse().ok()?, News::Holder { token: token.parse().ok()?, wanted: *mark == b'+' }))
}
