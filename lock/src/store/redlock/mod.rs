//! Redlock: the Redis back end's queue on each of several independent servers. A place holds the
//! lock while it holds it on a majority, and no request waits for the rest.
//!
//! The token is the highest that a majority gave us. It is then stored on a majority while we hold
//! them, so the next holder, whose majority shares a server with ours, gets a higher one.
//!
//! It assumes that no server forgets a lock within a TTL of granting it, or that a majority never
//! does. Servers can order waiters differently, so order is not promised.

mod votes;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use baton_common::redis::Redis;
use baton_common::url::{StoreKind, StoreUrl};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use self::votes::{Votes, agreed, from_majority, majority};
use super::mailbox::{Mailbox, PostOffice};
use super::redis::{Link, Post, Reply, Request, Server, Verb};
use super::{Grant, News, Origin, Place, Services, Standing, Status, Store, random_id};
use crate::connect::invalid;
use crate::terms::{Lease, Terms};
use crate::{Error, StoreError};

/// How long a waiter sits on a minority before it gives that up, in case the vote is split.
const SPLIT_VOTE_MS: std::ops::Range<u64> = 20..80;
/// How far apart the servers' announcements of one release usually are, at most.
const ANNOUNCEMENT_LAG: Duration = Duration::from_millis(2);

pub struct Redlock {
    servers: Arc<[Server]>,
    post: Arc<Post>,
    places: AtomicU64,
    issuer: Arc<str>,
}

struct RedlockPlace {
    servers: Arc<[Server]>,
    claim: Request,
    mailbox: Mailbox<u64, News>,
    issuer: Arc<str>,
    lease: Option<Lease>,
    token: Option<u64>,
    /// When to give up a minority that has not grown into a majority.
    yield_at: Option<Instant>,
    /// The tokens of the grants that servers have announced since the last claim.
    announced: Vec<u64>,
}

impl Redlock {
    pub async fn open(url: &StoreUrl, services: &Services) -> Result<Self, Error> {
        let connection = |host: &String| {
            let url = StoreUrl { kind: StoreKind::Redis, hosts: vec![host.clone()], ..url.clone() };
            Redis::lazy(&url).map_err(invalid)
        };
        Self::over(url.hosts.iter().map(connection).collect::<Result<_, _>>()?, services).await
    }

    pub async fn over(connections: Vec<Redis>, services: &Services) -> Result<Self, Error> {
        let (client, post) = (random_id(), PostOffice::new());
        let start = |redis| Server::start(Link::Own(redis), &client, &post, services);
        let servers: Arc<[Server]> = connections.into_iter().map(start).collect();
        from_majority(&servers, Server::check, |_| true).await?;
        Ok(Self { servers, post, places: AtomicU64::new(0), issuer: "redlock".into() })
    }
}

#[async_trait]
impl Store for Redlock {
    fn place(&self, name: &Arc<str>, terms: Terms) -> Box<dyn Place> {
        let place = self.places.fetch_add(1, Ordering::Relaxed);
        Box::new(RedlockPlace {
            servers: Arc::clone(&self.servers),
            // Each round goes ahead without the slowest server's answer to the last.
            claim: Request { follows_another: true, ..Request::first(name, place, terms) },
            mailbox: self.post.open(place),
            issuer: Arc::clone(&self.issuer),
            lease: None,
            token: None,
            yield_at: None,
            announced: Vec::new(),
        })
    }

    async fn inspect(&self, name: &str) -> Result<Status, StoreError> {
        let holder = |status: &Status| status.holder.as_ref().map(|holder| holder.id.clone());
        // One server may be behind, so its count of waiters needs backing too, if that can be had.
        let whole = |status: &Status| (holder(status), status.waiters);
        let count = self.servers.len();
        let ask = |server| Server::inspect(server, name);
        let is_decided = |seen: &[Status]| agreed(seen, count, whole).is_some();
        let seen = from_majority(&self.servers, ask, is_decided).await?;
        let status = agreed(&seen, count, whole).or_else(|| agreed(&seen, count, holder));
        let mut status = status.cloned().unwrap_or_default();
        // No one server knows the token that a majority gave.
        status.holder.iter_mut().for_each(|holder| holder.token = None);
        Ok(status)
    }
}

impl RedlockPlace {
    /// Sends `verb` to every server, and counts until a majority agrees or cannot.
    async fn vote(
        &self,
        verb: Verb,
        counts: impl Fn(u64, bool) -> bool,
    ) -> Result<Votes, StoreError> {
        let (all, needed) = (self.servers.len(), majority(self.servers.len()));
        let tally = |replies: &[Reply]| Votes::of(replies, &counts);
        let is_decided = |replies: &[Reply]| {
            let votes = tally(replies);
            votes.ayes >= needed || votes.noes > all - needed
        };
        let request = Request { verb, ..self.claim.clone() };
        let send = |server: &Server| server.send(request.clone());
        Ok(tally(&from_majority(&self.servers, send, is_decided).await?))
    }

    fn is_won(&self, votes: &Votes) -> bool {
        votes.ayes >= majority(self.servers.len())
    }

    async fn acquire(&mut self, lease: Lease) -> Result<Standing, StoreError> {
        // A server announces its grant again when someone starts or stops waiting.
        let announced = BTreeSet::from_iter(std::mem::take(&mut self.announced));
        if let Some(&token) = announced.last()
            && announced.len() >= majority(self.servers.len())
        {
            // The announcements have told us the token, so both rounds can go at once.
            let claim = self.vote(self.claim.verb, |theirs, _| theirs <= token);
            let (votes, stored) = tokio::try_join!(biased; claim, self.store_token(token))?;
            if self.is_won(&votes) && self.is_won(&stored) {
                return Ok(self.granted(Grant { token, lease, wanted: stored.wanted }));
            }
        }
        let votes = self.vote(self.claim.verb, |_, _| true).await?;
        if self.is_won(&votes) {
            let token = votes.highest_token;
            let stored = self.store_token(token).await?;
            if self.is_won(&stored) {
                return Ok(self.granted(Grant { token, lease, wanted: stored.wanted }));
            }
        }
        // A vote ends at a majority of noes, so it may not have heard from a server that we hold.
        let now = Instant::now();
        if votes.ayes > 0 || !announced.is_empty() {
            let patience = Duration::from_millis(rand::random_range(SPLIT_VOTE_MS));
            self.yield_at.get_or_insert(now + patience);
        }
        if self.yield_at.is_some_and(|at| at <= now) {
            return Ok(Standing::Absent);
        }
        let ask_again =
            votes.ask_again.map(|wait| now + wait).into_iter().chain(self.yield_at).min();
        Ok(Standing::Waiting { lease, ask_again })
    }

    /// A server counts if we hold it, and it gave us no higher token.
    async fn store_token(&self, token: u64) -> Result<Votes, StoreError> {
        self.vote(Verb::Raise(token), |theirs, _| theirs <= token).await
    }

    /// Says whether the news was of a grant to a place that still waits.
    fn note(&mut self, news: News) -> bool {
        let (News::Holder { token, .. }, None) = (news, self.token) else { return false };
        self.announced.push(token);
        true
    }

    fn granted(&mut self, grant: Grant) -> Standing {
        self.token = Some(grant.token);
        Standing::Holder(grant)
    }

    /// Joining takes back a server that has restarted, but that counts only from the next round.
    async fn renew(&self, token: u64, lease: Lease) -> Result<Standing, StoreError> {
        let votes = self.vote(Verb::Join, |_, is_new| !is_new).await?;
        if self.is_won(&votes) {
            Ok(Standing::Holder(Grant { token, lease, wanted: votes.wanted }))
        } else if votes.noes > self.servers.len() - majority(self.servers.len()) {
            Ok(Standing::Absent)
        } else {
            Err(StoreError::new("too few of the Redlock servers confirmed the lock"))
        }
    }
}

#[async_trait]
impl Place for RedlockPlace {
    async fn claim(&mut self) -> Result<Standing, StoreError> {
        while let Some(mail) = self.mailbox.next().now_or_never() {
            self.note(mail.unwrap_or(News::Unsure));
        }
        let lease = *self.lease.insert(Lease::from_now(self.claim.ttl));
        match self.token {
            Some(token) => self.renew(token, lease).await,
            None => self.acquire(lease).await,
        }
    }

    /// One server's word decides nothing, so a waiter gives the others a moment to agree.
    async fn news(&mut self) -> News {
        while self.announced.len() < majority(self.servers.len()) {
            let mail = if self.announced.is_empty() {
                self.mailbox.next().await.ok()
            } else {
                timeout(ANNOUNCEMENT_LAG, self.mailbox.next()).await.ok().and_then(Result::ok)
            };
            if !mail.is_some_and(|news| self.note(news)) {
                break;
            }
        }
        News::Unsure
    }

    async fn leave(&mut self) -> Result<bool, StoreError> {
        let votes = self.vote(Verb::Leave, |_, _| true).await?;
        Ok(votes.noes <= self.servers.len() - majority(self.servers.len()))
    }

    fn has_lapsed(&self) -> bool {
        self.lease.is_none_or(|lease| lease.expiry() <= Instant::now())
    }

    fn origin(&self) -> Origin {
        Origin::of(&self.issuer)
    }
}
