//! What a back end supplies: places in a queue, kept for a TTL, of which the first holds the lock.
//!
//! Waiting, renewal, loss, retries and clean-up are written once, above this. Any call here may be
//! dropped half-way, and any may be repeated after a failure.

#[cfg(feature = "etcd")]
pub mod etcd;
mod mailbox;
#[cfg(feature = "memory")]
pub mod memory;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod ordered;
mod pace;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "redlock")]
pub mod redlock;
#[cfg(feature = "zookeeper")]
pub mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::crew::Crew;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::terms::{Lease, Terms};
use crate::{Error, StoreError};

/// Who holds a name, and how many wait for it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// `None` if the lock is free.
    pub holder: Option<Holder>,
    /// One for each other client in the queue, and one for each waiting task of this client.
    pub waiters: usize,
}

/// The holder of a lock, which may be another library's client.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// What the store knows it by.
    pub id: String,
    /// Its fencing token. Other libraries' holders on Redis have none.
    pub token: Option<u64>,
    /// When the store will drop it unless it is renewed, if the store says.
    pub expires_in: Option<Duration>,
}

/// What a client lends to its back end.
#[derive(Clone)]
pub struct Services {
    /// Runs the client's background work.
    pub crew: Crew,
    pub round_trips: Counter,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Refuses a name that this store could never lock.
    fn check_name(&self, _name: &str) -> Result<(), Error> {
        Ok(())
    }

    /// A place with an identity of its own. Nothing is sent until it is claimed.
    fn place(&self, name: &Arc<str>, terms: Terms) -> Box<dyn Place>;

    async fn inspect(&self, name: &str) -> Result<Status, StoreError>;
}

#[async_trait]
pub trait Place: Send {
    /// Joins the queue, or renews the place once it has joined, and says where it stands.
    async fn claim(&mut self) -> Result<Standing, StoreError>;

    /// Waits for word from the store. Cancelling it loses none.
    async fn news(&mut self) -> News;

    /// Removes the place and passes the lock on. Says whether it was still there. Once this has
    /// succeeded, no earlier request can bring the place back.
    async fn leave(&mut self) -> Result<bool, StoreError>;

    /// Whether nothing keeps the place alive any more, so that it needs no removing.
    fn has_lapsed(&self) -> bool;

    /// Meaningful once the place holds the lock.
    fn origin(&self) -> Origin;
}

pub enum Standing {
    Holder(Grant),
    /// `ask_again` is for what the store will not announce, such as a holder's expiry.
    Waiting {
        lease: Lease,
        ask_again: Option<Instant>,
    },
    /// The place has lapsed or was removed, or it does not wait and the lock is busy.
    Absent,
}

#[derive(Clone, Copy)]
pub struct Grant {
    pub token: u64,
    pub lease: Lease,
    /// Whether any place is queued behind this one.
    pub wanted: bool,
}

#[derive(Clone, Copy)]
pub enum News {
    /// The place holds the lock, for at least the lease of its last claim.
    Holder { token: u64, wanted: bool },
    /// Something may have changed: claim again.
    Unsure,
}

/// What a resource needs, besides the token, to check a guard.
#[derive(Default)]
pub struct Origin {
    pub issuer: Arc<str>,
    pub etcd_key: Option<Arc<str>>,
}

impl Origin {
    fn of(issuer: &Arc<str>) -> Self {
        Self { issuer: Arc::clone(issuer), etcd_key: None }
    }
}

/// Tells one client or session from every other.
fn random_id() -> String {
    format!("{:024x}", rand::random::<u128>() >> 32)
}
