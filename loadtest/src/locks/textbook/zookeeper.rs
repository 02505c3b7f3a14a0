//! Queue with an ephemeral sequential node, watch the one ahead, and hold the lock when first.
//!
//! The queue is sound. But a holder that is cut off loses its session, and its node with it, and
//! works on. Connecting again and checking the node after the grant, as here, comes too early to
//! help. A create whose reply is lost also leaves a node that nobody will delete.

use std::time::Duration;

use async_trait::async_trait;
use baton_common::url::StoreUrl;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::path_of;
use crate::locks::subject::{Acquired, Failure, Held, Lock};

pub(in crate::locks) struct ZkRecipe {
    url: StoreUrl,
    ttl: Duration,
    session: Mutex<Client>,
}

struct Node {
    session: Client,
    parent: String,
    name: String,
}

impl ZkRecipe {
    pub async fn connect(url: &StoreUrl, ttl: Duration) -> Result<Self, Failure> {
        let session = Mutex::new(open_session(url, ttl).await?);
        Ok(Self { url: url.clone(), ttl, session })
    }

    async fn live_session(&self) -> Result<Client, Failure> {
        let mut session = self.session.lock().await;
        if session.state().is_terminated() {
            *session = open_session(&self.url, self.ttl).await?;
        }
        Ok(session.clone())
    }

    async fn join_queue(&self, lock: &str) -> Result<Node, Failure> {
        let session = self.live_session().await?;
        let parent = path_of(&self.url, lock);
        let (path, options) = (
            format!("{parent}/lock-"),
            CreateMode::EphemeralSequential.with_acls(Acls::anyone_all()),
        );
        let (_, sequence) = match session.create(&path, &[], &options).await {
            Err(Error::NoNode) => {
                session
                    .mkdir(&parent, &CreateMode::Persistent.with_acls(Acls::anyone_all()))
                    .await?;
                session.create(&path, &[], &options).await?
            }
            created => created?,
        };
        Ok(Node { session, parent, name: format!("lock-{sequence}") })
    }
}

#[async_trait]
impl Lock for ZkRecipe {
    async fn try_acquire(&self, name: &str) -> Acquired {
        self.acquire(name, Duration::ZERO).await
    }

    async fn acquire(&self, name: &str, patience: Duration) -> Acquired {
        let deadline = Instant::now() + patience;
        let node = Box::new(self.join_queue(name).await?);
        match node.comes_first(deadline).await {
            Ok(true) => Ok(Some(node)),
            not_first => {
                node.release().await?;
                not_first.map(|_| None)
            }
        }
    }
}

impl Node {
    async fn comes_first(&self, deadline: Instant) -> Result<bool, Failure> {
        loop {
            let queue = self.session.list_children(&self.parent).await?;
            let Some(ahead) = queue.into_iter().filter(|other| *other < self.name).max() else {
                return Ok(self.session.check_stat(&self.path()).await?.is_some());
            };
            let (exists, watch) =
                self.session.check_and_watch_stat(&format!("{}/{ahead}", self.parent)).await?;
            if exists.is_some() && timeout_at(deadline, watch.changed()).await.is_err() {
                return Ok(false);
            }
        }
    }

    fn path(&self) -> String {
        format!("{}/{}", self.parent, self.name)
    }
}

#[async_trait]
impl Held for Node {
    /// The recipe's holder believes that it holds the lock until it lets go.
    fn time_left(&self) -> Duration {
        Duration::MAX
    }

    async fn release(self: Box<Self>) -> Result<(), Failure> {
        Ok(self.session.delete(&self.path(), None).await?)
    }
}

async fn open_session(url: &StoreUrl, ttl: Duration) -> std::io::Result<Client> {
    baton_common::zookeeper::connect(url, Client::connector().with_session_timeout(ttl)).await
}
