//! The calls that take a lock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use baton_common::crew::Crew;
use prometheus_client::registry::Registry;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::connect::invalid;
use crate::line::{Lines, Ticket};
use crate::metrics::Metrics;
use crate::store::Store;
use crate::terms::Terms;
use crate::{Error, Guard, Status, StoreError, turn};

const LONGEST_NAME: usize = 4096;
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const SHUTDOWN_POLL: Duration = Duration::from_millis(2);

/// A lock client. Clones are cheap, and share its connections and its local queues.
///
/// Its background work runs on the Tokio runtime where it was made.
#[derive(Clone)]
pub struct Locks {
    client: Arc<Client>,
    terms: Terms,
}

/// What every clone, and the task behind every busy name, shares.
pub(crate) struct Client {
    pub store: Box<dyn Store>,
    pub lines: Lines,
    pub metrics: Metrics,
    /// Releases that failed, and are being tried again.
    pub clean_ups: TaskTracker,
    crew: Crew,
}

impl Locks {
    /// Waits for the lock, for as long as it takes. Drop the future to leave the queue.
    ///
    /// It rides out an outage of up to one TTL, and then fails with [`Error::Unavailable`].
    pub async fn lock(&self, name: &str) -> Result<Guard, Error> {
        self.observed(name, async { self.ask(name, self.terms)?.granted().await }).await
    }

    /// Takes the lock if it is free and nobody waits for it, or fails with [`Error::Busy`].
    ///
    /// ```
    /// # use baton_lock::Error;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// let locks = baton_lock::connect("memory://").await?;
    /// let _guard = locks.try_lock("report").await?;
    /// assert!(matches!(locks.try_lock("report").await, Err(Error::Busy)));
    /// # Ok(()) }
    /// ```
    pub async fn try_lock(&self, name: &str) -> Result<Guard, Error> {
        self.observed(name, self.try_once(name)).await
    }

    /// Waits for the lock for at most `limit`, and then fails with [`Error::TimedOut`], or with
    /// [`Error::Unavailable`] if the store's last word was an error. A zero limit tries once.
    pub async fn lock_timeout(&self, name: &str, limit: Duration) -> Result<Guard, Error> {
        let wait = async {
            if limit.is_zero() {
                let tried = self.try_once(name).await;
                return tried.map_err(|why| if why == Error::Busy { Error::TimedOut } else { why });
            }
            let mut ticket = self.ask(name, self.terms)?;
            let outcome = timeout(limit, ticket.granted()).await;
            outcome.unwrap_or_else(|_| Err(ticket.outage().map_or(Error::TimedOut, Error::from)))
        };
        self.observed(name, wait).await
    }

    /// Tries up to `tries` times, with pauses that start at `first_pause`, double, and are
    /// jittered. It takes no place in the queue, so [`lock`](Self::lock) is fairer and sooner.
    pub async fn lock_retrying(
        &self,
        name: &str,
        tries: usize,
        first_pause: Duration,
    ) -> Result<Guard, Error> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(first_pause)
            .with_max_delay(LONGEST_BACKOFF.max(first_pause))
            .with_max_times(tries.saturating_sub(1))
            .with_jitter();
        let worth_retrying = |error: &Error| matches!(error, Error::Busy | Error::Unavailable(_));
        self.observed(name, (|| self.try_once(name)).retry(backoff).when(worth_retrying)).await
    }

    /// Waits for the lock, runs `work`, and releases. If the lock is lost, `work` is dropped.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), baton_lock::Error> {
    /// let locks = baton_lock::connect("memory://").await?;
    /// let first = locks.run("report", async |guard| guard.token()).await?;
    /// let second = locks.run("report", async |guard| guard.token()).await?;
    /// assert!(first < second);
    /// # Ok(()) }
    /// ```
    pub async fn run<T>(
        &self,
        name: &str,
        work: impl AsyncFnOnce(&Guard) -> T,
    ) -> Result<T, Error> {
        let guard = self.lock(name).await?;
        let output = tokio::select! {
            biased;
            why = guard.lost() => return Err(why.into()),
            output = work(&guard) => output,
        };
        match guard.release().await {
            Err(Error::Lost(why)) => Err(why.into()),
            // The work ended in time, and a release that failed goes on in the background.
            _ => Ok(output),
        }
    }

    /// Asks the store who holds `name`, and how many wait.
    pub async fn inspect(&self, name: &str) -> Result<Status, Error> {
        self.check_name(name)?;
        let answer = timeout(self.terms.ttl, self.client.store.inspect(name)).await;
        let mut status = answer.map_err(|_| StoreError::silent())??;
        status.waiters += self.client.lines.unseen_waiters(name);
        Ok(status)
    }

    /// The same client with another TTL: how long a lock outlives a holder that has died.
    /// It is 10 s unless set, and may be from 50 ms to 24 h.
    #[must_use]
    pub fn with_ttl(&self, ttl: Duration) -> Self {
        self.with(Terms { ttl, ..self.terms })
    }

    /// The same client without automatic renewal: a guard lasts one TTL from its grant or its last
    /// [`refresh`](Guard::refresh).
    #[must_use]
    pub fn with_fixed_lease(&self) -> Self {
        self.with(Terms { renews: false, ..self.terms })
    }

    /// The same client with a limit on each hold, so that stuck work cannot keep a lock for ever.
    #[must_use]
    pub fn with_max_hold(&self, longest: Duration) -> Self {
        self.with(Terms { max_hold: Some(longest), ..self.terms })
    }

    /// The TTL of the locks that this handle takes.
    pub fn ttl(&self) -> Duration {
        self.terms.ttl
    }

    /// Adds the `baton_lock_*` metrics of this client and its clones to a registry.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.client.metrics.register(registry);
    }

    /// Fails every waiting and later call with [`Error::Closed`], and gives pending releases up to
    /// one TTL to finish. Guards that are still held stay valid, so drop them first.
    pub async fn shutdown(&self) {
        let Client { lines, clean_ups, .. } = &*self.client;
        lines.close();
        let give_up = Instant::now() + self.terms.ttl.min(Duration::from_hours(24));
        while !(lines.are_all_held() && clean_ups.is_empty()) && Instant::now() < give_up {
            sleep(SHUTDOWN_POLL).await;
        }
    }

    pub(crate) fn over(store: Box<dyn Store>, crew: Crew, metrics: Metrics) -> Self {
        let client =
            Client { store, lines: Lines::default(), metrics, clean_ups: TaskTracker::new(), crew };
        Self { client: Arc::new(client), terms: Terms::DEFAULT }
    }

    fn with(&self, terms: Terms) -> Self {
        Self { client: Arc::clone(&self.client), terms }
    }

    async fn try_once(&self, name: &str) -> Result<Guard, Error> {
        self.ask(name, Terms { waits: false, ..self.terms })?.granted().await
    }

    /// Joins the local line for `name`. The first to join starts the task that serves it.
    fn ask(&self, name: &str, terms: Terms) -> Result<Ticket, Error> {
        self.check_name(name)?;
        terms.check()?;
        let (ticket, new_line) = self.client.lines.join(name, terms)?;
        if let Some(line) = new_line {
            self.client.crew.spawn(turn::Usher::new(Arc::clone(&self.client), line).serve());
        }
        Ok(ticket)
    }

    fn check_name(&self, name: &str) -> Result<(), Error> {
        if !(1..=LONGEST_NAME).contains(&name.len()) {
            Err(invalid(format_args!(
                "a lock name has 1 to {LONGEST_NAME} bytes, not {}",
                name.len()
            )))
        } else if name.starts_with("baton-lock:")
            || (name.starts_with('/') && name.contains("/%baton"))
        {
            Err(invalid(
                "names that start with baton-lock:, and paths through %baton, are reserved",
            ))
        } else {
            self.client.store.check_name(name)
        }
    }

    async fn observed(
        &self,
        name: &str,
        attempt: impl Future<Output = Result<Guard, Error>>,
    ) -> Result<Guard, Error> {
        let asked = Instant::now();
        let outcome = attempt.instrument(tracing::debug_span!("lock", name)).await;
        match &outcome {
            Ok(_) => self.client.metrics.wait.observe(asked.elapsed().as_secs_f64()),
            Err(error) => self.client.metrics.refused(error),
        }
        outcome
    }
}

impl fmt::Debug for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locks").field("ttl", &self.terms.ttl).finish_non_exhaustive()
    }
}
