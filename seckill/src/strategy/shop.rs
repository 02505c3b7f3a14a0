//! One node's shop: it admits a purchase and hands it to the strategy, and has the steps that
//! strategies share.

use std::sync::Arc;
use std::time::Duration;

use baton_common::url::StoreUrl;
use baton_lock::{Guard, Locks};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::{Strategy, batched, fenced, global, script, sharded, textbook};
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::purchase::{Answer, Purchase};
use crate::rules::{Decision, View};
use crate::store::{Commit, Condition, Fence, ItemKeys, Store};

pub struct Shop {
    pub store: Store,
    pub locks: Locks,
    pub metrics: Metrics,
    pub(super) settings: Settings,
    pub(super) queues: batched::Queues,
    pub(super) adopted: textbook::Adopted,
    seats: Arc<Semaphore>,
    /// A short digest of where the locks are.
    lock_store: String,
}

#[derive(Debug, Clone, clap::Args)]
pub struct Settings {
    /// How to sell
    #[arg(long, env = "BATON_STRATEGY", default_value = "batched", ignore_case = true)]
    pub strategy: Strategy,
    /// Where the locks are: any store that the lock crate knows [default: the same Redis]
    #[arg(long, env = "BATON_LOCK", value_name = "URL", hide_env_values = true)]
    pub lock: Option<StoreUrl>,
    /// How long a dead node's lock outlives it
    #[arg(long, env = "BATON_LOCK_TTL", value_name = "DUR", default_value = "5s", value_parser = baton_common::cli::parse_duration)]
    pub lock_ttl: Duration,
    /// Purchases that may wait at once; more are answered `busy`
    #[arg(long, env = "BATON_MAX_WAITING", value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_waiting: u32,
    /// Time added between the read and the write, to make races easy to see
    #[arg(long, value_name = "DUR", default_value = "0s", value_parser = baton_common::cli::parse_duration)]
    pub work: Duration,
}

/// Leave to wait, until a deadline. The seats are counted, which bounds the node's memory.
pub(super) struct Seat {
    pub deadline: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Shop {
    pub async fn open(
        store: Store,
        redis: &StoreUrl,
        settings: Settings,
        metrics: Metrics,
    ) -> Result<Self> {
        let lock_url = settings.lock.as_ref().unwrap_or(redis);
        let digest = crc16::State::<crc16::XMODEM>::calculate(lock_url.to_string().as_bytes());
        let locks = if settings.strategy.uses_lock_store() {
            Locks::connect(lock_url).await?
        } else {
            baton_lock::connect("memory://").await?
        };
        Ok(Self {
            store,
            locks: locks.with_ttl(settings.lock_ttl),
            metrics,
            queues: batched::Queues::default(),
            adopted: textbook::Adopted::default(),
            seats: Arc::new(Semaphore::new(settings.max_waiting as usize)),
            lock_store: format!("{digest:04x}"),
            settings,
        })
    }

    pub async fn buy(self: &Arc<Self>, item: &str, purchase: Purchase) -> Answer {
        let full = |_| Error::Unavailable("too many buyers are waiting".to_owned());
        let permit = Arc::clone(&self.seats).try_acquire_owned().map_err(full)?;
        let seat = Seat { deadline: self.store.deadline(), _permit: permit };
        // Boxed, or every request would carry the state of the largest.
        match self.settings.strategy {
            Strategy::Batched => batched::buy(self, item, purchase, seat).await,
            Strategy::Fenced => Box::pin(fenced::buy(self, item, purchase, seat.deadline)).await,
            Strategy::Sharded => Box::pin(sharded::buy(self, item, purchase, seat.deadline)).await,
            Strategy::Global => Box::pin(global::buy(self, item, purchase, seat.deadline)).await,
            Strategy::Script => Box::pin(script::buy(self, item, purchase, seat.deadline)).await,
            Strategy::Textbook => textbook::try_once::buy(self, item, purchase, seat).await,
            Strategy::Unlocked => Box::pin(textbook::unlocked::buy(self, item, purchase)).await,
        }
    }

    /// Gives up every lock, so that other nodes need not wait for a TTL.
    pub async fn close(&self) {
        self.queues.close().await;
        self.locks.shutdown().await;
    }

    pub(super) fn fence(&self, guard: &Guard) -> Fence {
        Fence::new(guard, &self.lock_store)
    }

    /// Stores a decision, and counts the refusals.
    pub(super) async fn commit(
        &self,
        item: &ItemKeys,
        decided: (&View, &Decision<'_>),
        held: (Fence, Condition),
        deadline: Instant,
    ) -> Result<Commit> {
        let commit = self.store.commit(item, decided, held, deadline).await?;
        let reason = match commit {
            Commit::Stored => return Ok(commit),
            Commit::Changed => "changed",
            Commit::Fenced => "fenced",
        };
        self.metrics.refused_commits.get_or_create(&[("reason", reason)]).inc();
        Ok(commit)
    }

    /// Stands for what a real shop does between the read and the write.
    pub(super) async fn work(&self) {
        if !self.settings.work.is_zero() {
            let _counted = self.metrics.enter_critical_section();
            tokio::time::sleep(self.settings.work).await;
        }
    }
}
