//! What etcd and ZooKeeper have in common: each contender puts a key in the name's folder, the
//! store orders the keys and drops those of a dead session, and the oldest holds the lock.
//!
//! A place reads the folder as it joins and then follows it through a watch, so it holds the lock
//! as soon as it hears that the last key ahead of it has gone.

mod flights;
pub mod path;
mod queue;
mod session;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::batch::Call;
use tokio::time::{Instant, sleep_until};

pub use self::flights::fly;
pub use self::queue::{Change, Queue, Rank};
pub use self::session::{Link, Session, Sessions};
use super::mailbox::Mailbox;
use super::{Grant, News, Origin, Place, Standing};
use crate::StoreError;
use crate::terms::Terms;

/// A lock that was free is not watched until it has been held this long, since a watch costs the
/// store about as much as the lock did.
const WATCH_AFTER: Duration = Duration::from_millis(20);

/// A folder's changes. Those that happened together come together.
pub type Changes = Mailbox<Arc<str>, Arc<[Change]>>;

/// One key, which belongs to one session and may or may not be in the store.
#[async_trait]
pub trait Contender: Sized + Send + 'static {
    type Store: Send + Sync;
    type Link: Link;

    async fn new(
        store: &Arc<Self::Store>,
        folder: &Arc<str>,
        ttl: Duration,
    ) -> Result<Self, StoreError>;

    /// `None` if the store says that the session is gone.
    async fn send(&mut self, verb: Verb) -> Result<Option<Reply>, StoreError>;

    fn session(&self) -> &Arc<Session<Self::Link>>;

    /// Open from the start, so that no change falls between a read and the watch.
    fn changes(&mut self) -> &mut Changes;

    fn is_watched(&self) -> bool;

    /// Has the folder watched. When that begins, [`changes`](Self::changes) reports a gap.
    fn watch(&self);

    /// As the queue lists it.
    fn key(&self) -> &str;

    fn token(&self, order: i64) -> u64;

    fn origin(&self) -> Origin;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// Like `Join`, but need not put the key if there are others.
    Try,
    /// Puts the key, unless it is there already.
    Join,
    Read,
    Leave,
}

pub enum Reply {
    Queue(Queue),
    Left { was_there: bool },
}

pub struct OrderedPlace<C: Contender> {
    store: Arc<C::Store>,
    folder: Arc<str>,
    ttl: Duration,
    /// What the next claim does.
    verb: Verb,
    contender: Option<C>,
    queue: Queue,
    watch_at: Option<Instant>,
}

impl<C: Contender> OrderedPlace<C> {
    pub fn new(store: Arc<C::Store>, folder: Arc<str>, terms: Terms) -> Self {
        let verb = if terms.waits { Verb::Join } else { Verb::Try };
        let queue = Queue::new([], 0);
        Self { store, folder, ttl: terms.ttl, verb, contender: None, queue, watch_at: None }
    }

    /// A key of an ended session is never taken for ours, even while the store still lists it.
    /// A place that had yet to join may try again, with a new key in a new session.
    fn without_session(&mut self) -> Result<Standing, StoreError> {
        if let Some(contender) = self.contender.take() {
            contender.session().end();
        }
        match self.verb {
            Verb::Read => Ok(Standing::Absent),
            _ => Err(StoreError::new("the session has ended")),
        }
    }
}

#[async_trait]
impl<C: Contender> Place for OrderedPlace<C> {
    async fn claim(&mut self) -> Result<Standing, StoreError> {
        let contender = match &mut self.contender {
            Some(contender) => contender,
            none => none.insert(C::new(&self.store, &self.folder, self.ttl).await?),
        };
        let session = Arc::clone(contender.session());
        if session.has_ended() {
            return self.without_session();
        }
        contender.changes().clear();
        // A key lasts as long as its session, whichever of these the store hears first.
        let (lease, reply) = tokio::join!(biased; session.renew(), contender.send(self.verb));
        let Some(lease) = lease? else { return self.without_session() };
        let Some(Reply::Queue(queue)) = reply? else { return self.without_session() };
        self.queue = queue;
        let has_just_joined = std::mem::replace(&mut self.verb, Verb::Read) != Verb::Read;
        Ok(match self.queue.rank(contender.key()) {
            Rank::First { order, wanted } => {
                self.watch_at = has_just_joined.then(|| Instant::now() + WATCH_AFTER);
                Standing::Holder(Grant { token: contender.token(order), lease, wanted })
            }
            Rank::Behind => Standing::Waiting { lease, ask_again: None },
            Rank::Missing => {
                self.contender = None;
                Standing::Absent
            }
        })
    }

    async fn news(&mut self) -> News {
        let Some(contender) = &mut self.contender else { return News::Unsure };
        if !contender.is_watched() {
            if let Some(at) = self.watch_at {
                sleep_until(at).await;
            }
            contender.watch();
        }
        let before = self.queue.rank(contender.key());
        while let Ok(changes) = contender.changes().next().await {
            // Judged only as a whole: one expiry can delete both our key and the one ahead.
            changes.iter().for_each(|change| self.queue.apply(change));
            match self.queue.rank(contender.key()) {
                unchanged if unchanged == before => {}
                Rank::First { order, wanted } => {
                    return News::Holder { token: contender.token(order), wanted };
                }
                Rank::Behind | Rank::Missing => break,
            }
        }
        News::Unsure
    }

    async fn leave(&mut self) -> Result<bool, StoreError> {
        let Some(contender) = &mut self.contender else { return Ok(false) };
        Ok(matches!(contender.send(Verb::Leave).await?, Some(Reply::Left { was_there: true })))
    }

    fn has_lapsed(&self) -> bool {
        self.contender.as_ref().is_none_or(|contender| contender.session().has_ended())
    }

    fn origin(&self) -> Origin {
        self.contender.as_ref().map(C::origin).unwrap_or_default()
    }
}

/// Splits a batch into what one write to the store can carry.
///
/// Keys that are put together get one token, so two that `compete` for a lock, as two spellings of
/// one name do, go apart.
pub fn in_groups<R, O>(
    calls: Vec<Call<R, O>>,
    largest: usize,
    compete: impl Fn(&R, &R) -> bool,
) -> Vec<Vec<Call<R, O>>> {
    let mut groups: Vec<Vec<Call<R, O>>> = Vec::new();
    for call in calls {
        let competes = |other: &Call<R, O>| compete(&other.request, &call.request);
        match groups.last_mut() {
            Some(group) if group.len() < largest && !group.iter().any(competes) => group.push(call),
            _ => groups.push(vec![call]),
        }
    }
    groups
}
