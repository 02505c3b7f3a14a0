//! Sessions: one etcd lease or ZooKeeper session for each TTL, shared by all places with that TTL.
//!
//! Renewing any place renews its session, and renewals close together share one request. A session
//! that goes a whole TTL without one has ended: it is never used again, so whatever it left in the
//! store goes too.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until};

use crate::StoreError;
use crate::terms::Lease;

/// A renewal this fraction of a TTL old is as good as a new one.
const RECENT: u32 = 20;

/// The store's side of a session.
#[async_trait]
pub trait Link: Send + Sync + 'static {
    /// How long the store keeps the session with no word from us.
    fn granted_ttl(&self) -> Duration;

    /// How long after a renewal was sent the session is sure to last.
    fn certain_ttl(&self) -> Duration {
        self.granted_ttl()
    }

    /// False if the store says that the session is gone.
    async fn keep_alive(&self) -> Result<bool, StoreError>;

    /// Tells the store, if it can, that the session has ended.
    async fn close(&self) {}
}

pub struct Sessions<L>(Arc<Mutex<HashMap<SessionKey, Arc<Opening<L>>>>>);

/// A TTL, and a number that is 0 unless one session cannot hold all the places with that TTL.
type SessionKey = (Duration, usize);

type Opening<L> = OnceCell<Arc<Session<L>>>;

pub struct Session<L> {
    pub link: L,
    ttl: Duration,
    /// When the last good renewal was sent. `None` once the session has ended.
    renewed: Mutex<Option<Instant>>,
    renewing: tokio::sync::Mutex<()>,
}

impl<L: Link> Sessions<L> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    /// The live session for a key, opened by the first caller who finds none.
    pub async fn get<F>(
        &self,
        (ttl, number): SessionKey,
        open: impl FnOnce() -> F,
    ) -> Result<Arc<Session<L>>, StoreError>
    where
        F: Future<Output = Result<L, StoreError>>,
    {
        let opening = {
            let mut sessions = self.0.lock();
            let opening = sessions.entry((ttl, number)).or_default();
            if opening.get().is_some_and(|session| session.has_ended()) {
                *opening = Arc::default();
            }
            Arc::clone(opening)
        };
        let start = async || {
            let sent = Instant::now();
            let link = Box::pin(open()).await?;
            let ttl = ttl.min(link.certain_ttl());
            let session = Session { link, ttl, renewed: Some(sent).into(), renewing: ().into() };
            let session = Arc::new(session);
            tokio::spawn(Self(Arc::clone(&self.0)).close_when_ended(Arc::clone(&session)));
            Ok(session)
        };
        opening.get_or_try_init(start).await.cloned()
    }

    async fn close_when_ended(self, session: Arc<Session<L>>) {
        while let Some(renewed) = session.renewed() {
            sleep_until(renewed + session.link.granted_ttl()).await;
        }
        self.0.lock().retain(|_, opening| opening.get().is_none_or(|other| !other.has_ended()));
        session.link.close().await;
    }
}

impl<L: Link> Session<L> {
    /// A recent lease, or `None` if the session has ended.
    pub async fn renew(&self) -> Result<Option<Lease>, StoreError> {
        let is_stale = |sent: Instant| sent.elapsed() >= self.ttl / RECENT;
        if self.renewed().is_some_and(is_stale) {
            let asked = Instant::now();
            let _turn = self.renewing.lock().await;
            if self.renewed().is_some_and(|sent| sent < asked && is_stale(sent)) {
                let sent = Instant::now();
                let alive = self.link.keep_alive().await?;
                let mut renewed = self.renewed.lock();
                *renewed = self.unexpired(*renewed).and(alive.then_some(sent));
            }
        }
        Ok(self.renewed().map(|sent| Lease { sent, ttl: self.ttl }))
    }

    /// For when any request shows that the store has dropped the session.
    pub fn end(&self) {
        *self.renewed.lock() = None;
    }

    pub fn has_ended(&self) -> bool {
        self.renewed().is_none()
    }

    fn renewed(&self) -> Option<Instant> {
        self.unexpired(*self.renewed.lock())
    }

    fn unexpired(&self, renewed: Option<Instant>) -> Option<Instant> {
        renewed.filter(|sent| sent.elapsed() < self.link.granted_ttl())
    }
}
