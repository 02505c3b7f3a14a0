//! The lock under test, Baton's or a textbook one, as a node sees it.

use std::time::Duration;

use async_trait::async_trait;
use baton_common::url::StoreUrl;
use baton_lock::{Error, Guard, Locks};
use tokio::time::{Instant, sleep};

use super::Strategy;
use super::textbook::{LeasePerLock, RedisLock, ZkRecipe};

/// How often a lock that has no queue is tried by someone who wants to wait.
const POLL: Duration = Duration::from_millis(10);

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;
/// `None` if someone else holds the lock.
pub(super) type Acquired = Result<Option<Box<dyn Held>>, Failure>;

#[async_trait]
pub(super) trait Lock: Send + Sync {
    async fn try_acquire(&self, name: &str) -> Acquired;

    async fn acquire(&self, name: &str, patience: Duration) -> Acquired {
        let deadline = Instant::now() + patience;
        loop {
            let last_try = Instant::now() >= deadline;
            match self.try_acquire(name).await? {
                None if !last_try => sleep(POLL).await,
                outcome => return Ok(outcome),
            }
        }
    }
}

/// The defaults are those of a textbook lock: no token, and no word when it is lost.
#[async_trait]
pub(super) trait Held: Send + Sync {
    /// For how much longer the holder may count on the lock.
    fn time_left(&self) -> Duration;

    async fn release(self: Box<Self>) -> Result<(), Failure>;

    fn token(&self) -> Option<u64> {
        None
    }

    async fn lost(&self) {
        std::future::pending().await
    }
}

pub(super) async fn connect(
    strategy: Strategy,
    url: &StoreUrl,
    ttl: Duration,
) -> Result<Box<dyn Lock>, Failure> {
    Ok(match strategy {
        Strategy::Baton => Box::new(Locks::connect(url).await?.with_ttl(ttl)),
        Strategy::PlainDelete => Box::new(RedisLock::plain_delete(url, ttl).await?),
        Strategy::NoRenewal => Box::new(RedisLock::owner_checked(url, ttl).await?),
        Strategy::ZkRecipe => Box::new(ZkRecipe::connect(url, ttl).await?),
        Strategy::LeasePerLock => Box::new(LeasePerLock::connect(url, ttl).await?),
    })
}

#[async_trait]
impl Lock for Locks {
    async fn try_acquire(&self, name: &str) -> Acquired {
        acquired(self.try_lock(name).await)
    }

    async fn acquire(&self, name: &str, patience: Duration) -> Acquired {
        acquired(self.lock_timeout(name, patience).await)
    }
}

#[async_trait]
impl Held for Guard {
    fn time_left(&self) -> Duration {
        Guard::time_left(self)
    }

    async fn release(self: Box<Self>) -> Result<(), Failure> {
        Ok(Guard::release(*self).await?)
    }

    fn token(&self) -> Option<u64> {
        Some(Guard::token(self))
    }

    async fn lost(&self) {
        Guard::lost(self).await;
    }
}

fn acquired(outcome: Result<Guard, Error>) -> Acquired {
    match outcome {
        Ok(guard) => Ok(Some(Box::new(guard))),
        Err(Error::Busy | Error::TimedOut) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
