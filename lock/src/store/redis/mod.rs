//! Locks on one Redis: a single server, Sentinel or Cluster.
//!
//! The lock is a plain string at exactly its name, so redis-py and redsync exclude us and we them.
//! Beside it is a queue. A release gives the lock to the first live waiter in the same script, and
//! publishes that to the waiter's client, which then holds it without asking.
//!
//! It assumes that Redis keeps what it accepted and that its clock does not jump. A failover or a
//! restart can forget a lock, and then two guards overlap until the older one next renews. Tokens
//! are floored by the server's clock, so they still rise, and a fence refuses the older guard.

mod lanes;
mod link;
mod script;
mod server;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use tokio::time::Instant;

pub use self::link::Link;
pub use self::script::{Reply, Request, Verb};
pub use self::server::Server;
use super::mailbox::{Mailbox, PostOffice};
use super::{Grant, News, Origin, Place, Services, Standing, Status, Store, random_id};
use crate::StoreError;
use crate::terms::{Lease, Terms};

/// Mailboxes by the number of their place.
pub type Post = PostOffice<u64, News>;

pub struct Redis {
    server: Arc<Server>,
    post: Arc<Post>,
    places: AtomicU64,
    /// Every Redis is one issuer: its tokens follow the clock, whichever server is master.
    issuer: Arc<str>,
}

struct RedisPlace {
    server: Arc<Server>,
    /// What the next claim sends.
    claim: Request,
    mailbox: Mailbox<u64, News>,
    issuer: Arc<str>,
    /// The lease of the last claim, unless Redis has since said that the place is absent.
    lease: Option<Lease>,
    /// Whether a claim got no answer. The place may then have joined twice, and news of a grant may
    /// be about the first time.
    in_doubt: bool,
}

impl Redis {
    pub async fn open(link: Link, services: &Services) -> Result<Self, StoreError> {
        let (client, post) = (random_id(), PostOffice::new());
        let server = Arc::new(Server::start(link, &client, &post, services));
        server.check().await?;
        // A holder's id starts with this, so the log says which process it is.
        tracing::info!("taking locks as baton1:{client}");
        Ok(Self { server, post, places: AtomicU64::new(0), issuer: "redis".into() })
    }
}

#[async_trait]
impl Store for Redis {
    fn place(&self, name: &Arc<str>, terms: Terms) -> Box<dyn Place> {
        let place = self.places.fetch_add(1, Ordering::Relaxed);
        Box::new(RedisPlace {
            server: Arc::clone(&self.server),
            claim: Request::first(name, place, terms),
            mailbox: self.post.open(place),
            issuer: Arc::clone(&self.issuer),
            lease: None,
            in_doubt: false,
        })
    }

    async fn inspect(&self, name: &str) -> Result<Status, StoreError> {
        self.server.inspect(name).await
    }
}

#[async_trait]
impl Place for RedisPlace {
    async fn claim(&mut self) -> Result<Standing, StoreError> {
        self.mailbox.clear();
        let lease = *self.lease.insert(Lease::from_now(self.claim.ttl));
        let request = Request { follows_another: self.in_doubt, ..self.claim.clone() };
        let was_in_doubt = std::mem::replace(&mut self.in_doubt, true);
        let reply = self.server.send(request).await?;
        self.in_doubt = was_in_doubt;
        self.claim.verb = Verb::Renew;
        Ok(match reply {
            Reply::Holder { token, wanted, .. } => Standing::Holder(Grant { token, lease, wanted }),
            Reply::Waiting { ask_again } => {
                Standing::Waiting { lease, ask_again: Some(Instant::now() + ask_again) }
            }
            Reply::Absent => {
                self.lease = None;
                Standing::Absent
            }
        })
    }

    async fn news(&mut self) -> News {
        match self.mailbox.next().await {
            Ok(news) if !self.in_doubt => news,
            _ => News::Unsure,
        }
    }

    async fn leave(&mut self) -> Result<bool, StoreError> {
        if self.lease.is_none() {
            return Ok(false);
        }
        let leave =
            Request { verb: Verb::Leave, follows_another: self.in_doubt, ..self.claim.clone() };
        let reply = self.server.send(leave).await?;
        Ok(matches!(reply, Reply::Holder { .. }))
    }

    fn has_lapsed(&self) -> bool {
        self.lease.is_none_or(|lease| lease.expiry() <= Instant::now())
    }

    fn origin(&self) -> Origin {
        Origin::of(&self.issuer)
    }
}
