//! `SET NX` with a TTL that nobody renews, so work that outlasts it goes on unprotected.
//!
//! With a plain `DEL` it is worse: a late release deletes the lock of whoever came next.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use baton_common::redis::Redis;
use baton_common::url::StoreUrl;
use redis::{AsyncCommands, ExistenceCheck, Script, SetExpiry, SetOptions};

use crate::locks::subject::{Acquired, Failure, Held, Lock};

static RELEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("release.lua")));

#[derive(Clone)]
pub(in crate::locks) struct RedisLock {
    redis: Redis,
    ttl: Duration,
    checks_owner: bool,
}

struct Key {
    lock: RedisLock,
    name: String,
    owner: u64,
    expires: Instant,
}

impl RedisLock {
    pub async fn plain_delete(url: &StoreUrl, ttl: Duration) -> Result<Self, Failure> {
        Ok(Self { redis: Redis::connect(url).await?, ttl, checks_owner: false })
    }

    pub async fn owner_checked(url: &StoreUrl, ttl: Duration) -> Result<Self, Failure> {
        Ok(Self { checks_owner: true, ..Self::plain_delete(url, ttl).await? })
    }
}

#[async_trait]
impl Lock for RedisLock {
    async fn try_acquire(&self, name: &str) -> Acquired {
        let (owner, ttl_ms) = (fastrand::u64(..), self.ttl.as_millis() as u64);
        // Redis counts in whole milliseconds, so it can let go up to one early.
        let expires = Instant::now() + Duration::from_millis(ttl_ms.saturating_sub(1));
        let options = SetOptions::default()
            .conditional_set(ExistenceCheck::NX)
            .with_expiration(SetExpiry::PX(ttl_ms));
        let taken: bool = self.redis.clone().set_options(name, owner, options).await?;
        Ok(taken.then(|| {
            Box::new(Key { lock: self.clone(), name: name.to_owned(), owner, expires }) as _
        }))
    }
}

#[async_trait]
impl Held for Key {
    fn time_left(&self) -> Duration {
        self.expires.saturating_duration_since(Instant::now())
    }

    async fn release(mut self: Box<Self>) -> Result<(), Failure> {
        let redis = &mut self.lock.redis;
        if self.lock.checks_owner {
            Ok(RELEASE.key(&self.name).arg(self.owner).invoke_async(redis).await?)
        } else {
            Ok(redis.del(&self.name).await?)
        }
    }
}
