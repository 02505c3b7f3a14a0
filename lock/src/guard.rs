//! A held lock, as its user sees it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::hold::Hold;
use crate::line::Line;
use crate::{Error, Lost};

/// A held lock. Dropping it releases the lock in the background, and never blocks.
#[must_use = "dropping a guard releases its lock"]
pub struct Guard {
    pub(crate) line: Arc<Line>,
    pub(crate) hold: Arc<Hold>,
}

impl Guard {
    /// The name that was locked.
    pub fn name(&self) -> &str {
        &self.line.name
    }

    /// The fencing token: below 2^53, and above that of every earlier grant of this name by the
    /// same [issuer](Self::issuer). See [`fence`](crate::fence).
    pub fn token(&self) -> u64 {
        self.hold.token
    }

    /// Where the token came from. Tokens of different issuers cannot be compared.
    pub fn issuer(&self) -> &str {
        &self.hold.origin.issuer
    }

    /// Whether the lock is still held, as far as is known without a round trip.
    pub fn check(&self) -> Result<(), Lost> {
        self.hold.deadline().map(drop)
    }

    /// When the guard will be lost unless it is renewed, which is a tenth of the TTL before the
    /// store could grant the lock to another. Once it is lost, this is not in the future.
    pub fn deadline(&self) -> std::time::Instant {
        self.hold.deadline().unwrap_or(self.hold.since).into_std()
    }

    /// The time to the [deadline](Self::deadline); zero once the guard is lost.
    pub fn time_left(&self) -> Duration {
        self.hold.deadline().map_or(Duration::ZERO, |deadline| deadline - Instant::now())
    }

    /// Resolves when the lock is lost: at the deadline, or sooner if the store says so.
    /// A guard that is lost stays lost.
    pub async fn lost(&self) -> Lost {
        loop {
            if let Err(why) = self.renewed().await {
                return why;
            }
        }
    }

    /// Resolves with the new deadline when it next moves, for passing on to a watchdog.
    pub async fn renewed(&self) -> Result<std::time::Instant, Lost> {
        let known = self.hold.deadline()?;
        tokio::select! {
            () = sleep_until(known) => {}
            () = self.line.until(|| self.hold.deadline() != Ok(known)) => {}
        }
        self.hold.deadline().map(Instant::into_std)
    }

    /// Whether anyone, in any process, is queued for this lock. It costs no round trip: the store
    /// sends word when someone joins.
    pub fn has_waiters(&self) -> bool {
        self.hold.is_wanted() || self.line.first().is_some()
    }

    /// Resolves once [`has_waiters`](Self::has_waiters) is true.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), baton_lock::Error> {
    /// let locks = baton_lock::connect("memory://").await?;
    /// let guard = locks.lock("cache").await?;
    /// let keep_until_wanted = async move { guard.wanted().await };
    /// let (next, ()) = tokio::join!(locks.lock("cache"), keep_until_wanted);
    /// next?.release().await?;
    /// # Ok(()) }
    /// ```
    pub async fn wanted(&self) {
        self.line.until(|| self.has_waiters()).await;
    }

    /// Asks the store whether the lock is still ours, and starts its TTL again.
    pub async fn refresh(&self) -> Result<(), Error> {
        let refreshed = self.hold.ask_to_refresh();
        self.line.notify();
        tokio::select! {
            biased;
            why = self.lost() => Err(why.into()),
            outcome = refreshed => outcome.unwrap_or(Err(Error::Closed)),
        }
    }

    /// Releases the lock, and waits for the store to confirm it.
    ///
    /// [`Error::Lost`] says that it was no longer ours. After [`Error::Unavailable`] the release
    /// goes on in the background.
    pub async fn release(self) -> Result<(), Error> {
        self.check()?;
        let released = self.hold.ask_for_receipt();
        drop(self);
        released.await.unwrap_or(Err(Error::Closed))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.hold.let_go();
        self.line.notify();
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("name", &self.name())
            .field("token", &self.token())
            .field("time_left", &self.time_left())
            .finish()
    }
}
