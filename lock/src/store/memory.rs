//! Locks within one process, for users' own tests.
//!
//! Each `memory://` is a store of its own. Clients that give the same `memory:///NAME` share one,
//! and stand for separate processes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::mailbox::{Mailbox, PostOffice};
use super::{Grant, Holder, News, Origin, Place, Standing, Status, Store, random_id};
use crate::StoreError;
use crate::terms::{Lease, Terms};

static SHARED: LazyLock<Mutex<HashMap<String, Weak<Queues>>>> = LazyLock::new(Mutex::default);

pub struct Memory(Arc<Queues>);

struct Queues {
    issuer: Arc<str>,
    by_name: Mutex<HashMap<Arc<str>, VecDeque<Entry>>>,
    last_token: AtomicU64,
    /// Tells the places of a name that its queue has changed.
    post: Arc<PostOffice<Arc<str>, ()>>,
}

/// Tokens are given on joining, since places are granted in that order.
struct Entry {
    token: u64,
    expiry: Instant,
}

struct MemoryPlace {
    queues: Arc<Queues>,
    name: Arc<str>,
    terms: Terms,
    token: Option<u64>,
    mailbox: Mailbox<Arc<str>, ()>,
}

impl Memory {
    pub fn named(name: &str) -> Self {
        let mut shared = SHARED.lock();
        shared.retain(|name, queues| !name.is_empty() && queues.strong_count() > 0);
        let queues = shared.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(Queues {
                issuer: format!("memory:{}", random_id()).into(),
                by_name: Mutex::default(),
                last_token: AtomicU64::new(0),
                post: PostOffice::new(),
            })
        });
        shared.insert(name.to_owned(), Arc::downgrade(&queues));
        Self(queues)
    }
}

impl Queues {
    /// Runs `change` on the live entries of a name, and announces any coming or going.
    fn with<T>(&self, name: &Arc<str>, change: impl FnOnce(&mut VecDeque<Entry>) -> T) -> T {
        let mut by_name = self.by_name.lock();
        let queue = by_name.entry(Arc::clone(name)).or_default();
        let outline = |queue: &VecDeque<Entry>| (queue.len(), queue.front().map(|at| at.token));
        let before = outline(queue);
        queue.retain(|entry| entry.expiry > Instant::now());
        let output = change(queue);
        if outline(queue) != before {
            self.post.send(name, &());
        }
        if queue.is_empty() {
            by_name.remove(name);
        }
        output
    }
}

#[async_trait]
impl Store for Memory {
    fn place(&self, name: &Arc<str>, terms: Terms) -> Box<dyn Place> {
        let (queues, mailbox) = (Arc::clone(&self.0), self.0.post.open(Arc::clone(name)));
        Box::new(MemoryPlace { queues, name: Arc::clone(name), terms, token: None, mailbox })
    }

    async fn inspect(&self, name: &str) -> Result<Status, StoreError> {
        Ok(self.0.with(&name.into(), |queue| Status {
            holder: queue.front().map(|first| Holder {
                id: first.token.to_string(),
                token: Some(first.token),
                expires_in: Some(first.expiry - Instant::now()),
            }),
            waiters: queue.len().saturating_sub(1),
        }))
    }
}

#[async_trait]
impl Place for MemoryPlace {
    async fn claim(&mut self) -> Result<Standing, StoreError> {
        let lease = Lease::from_now(self.terms.ttl);
        Ok(self.queues.with(&self.name, |queue| {
            if self.token.is_none() && (self.terms.waits || queue.is_empty()) {
                let token = self.queues.last_token.fetch_add(1, Ordering::Relaxed) + 1;
                self.token = Some(token);
                queue.push_back(Entry { token, expiry: lease.expiry() });
            }
            let Some(at) = queue.iter().position(|entry| Some(entry.token) == self.token) else {
                return Standing::Absent;
            };
            queue[at].expiry = lease.expiry();
            match at {
                0 => Standing::Holder(Grant {
                    token: queue[0].token,
                    lease,
                    wanted: queue.len() > 1,
                }),
                _ => Standing::Waiting { lease, ask_again: Some(queue[0].expiry) },
            }
        }))
    }

    async fn news(&mut self) -> News {
        let _ = self.mailbox.next().await;
        News::Unsure
    }

    async fn leave(&mut self) -> Result<bool, StoreError> {
        Ok(self.queues.with(&self.name, |queue| {
            let at = queue.iter().position(|entry| Some(entry.token) == self.token);
            at.and_then(|at| queue.remove(at)).is_some()
        }))
    }

    fn has_lapsed(&self) -> bool {
        false
    }

    fn origin(&self) -> Origin {
        Origin::of(&self.queues.issuer)
    }
}
