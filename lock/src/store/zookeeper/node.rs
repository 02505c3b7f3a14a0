//! One contender's node.
//!
//! The server picks the end of its name, so a create cannot simply be sent again. After one that
//! got no answer, the node is looked for by the random start of its name.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OwnedSemaphorePermit;
use zookeeper_client::Error as ZkError;

use super::session::ZkSession;
use super::writer::{Created, Done, Request, Step};
use super::{Ensemble, MARK, order_of};
use crate::StoreError;
use crate::store::ordered::{Changes, Contender, Queue, Reply, Session, Verb};
use crate::store::{Origin, random_id};

/// What a path takes besides its folder and stem: a slash, the sequence number and its own length.
const PATH_OVERHEAD: usize = 16;

pub struct Node {
    session: Arc<Session<ZkSession>>,
    folder: Arc<str>,
    /// The name up to the sequence number.
    stem: String,
    created: Option<Created>,
    /// Whether a create went unanswered.
    in_doubt: bool,
    changes: Changes,
    _room: OwnedSemaphorePermit,
}

impl Node {
    async fn exchange(&mut self, verb: Verb) -> Result<Reply, ZkError> {
        if self.in_doubt {
            self.created = self.request(Step::Find(self.stem.clone())).await?.created;
            self.in_doubt = false;
        }
        let done = match (verb, &self.created) {
            (Verb::Leave, None) => return Ok(Reply::Left { was_there: false }),
            (Verb::Leave, Some(node)) => {
                let done = self.request(Step::Delete(node.name.clone())).await?;
                return Ok(Reply::Left { was_there: done.deleted });
            }
            (_, Some(_)) => self.request(Step::List).await?,
            (_, None) => {
                self.in_doubt = true;
                let mut done = self.request(Step::Create(self.stem.clone())).await?;
                (self.created, self.in_doubt) = (done.created.take(), false);
                done
            }
        };
        if let Some(node) = self.created.as_ref().filter(|node| order_of(&node.name).is_none()) {
            // The folder's counter has run out. It starts again once the folder is empty and made anew.
            self.request(Step::Delete(node.name.clone())).await?;
            self.created = None;
            let _ = self.session.link.client.delete(&self.folder, None).await;
            return Err(ZkError::UnexpectedError("the folder's sequence ran out".to_owned()));
        }
        let queue =
            done.children.into_iter().filter_map(|name| Some((order_of(&name)?, name.into())));
        Ok(Reply::Queue(Queue::new(queue, 0)))
    }

    async fn request(&self, step: Step) -> Result<Done, ZkError> {
        let request = Request { folder: Arc::clone(&self.folder), step };
        self.session.link.requests.call(request).await.map_err(|_| ZkError::ClientClosed)?
    }
}

#[async_trait]
impl Contender for Node {
    type Store = Ensemble;
    type Link = ZkSession;

    async fn new(
        store: &Arc<Ensemble>,
        folder: &Arc<str>,
        ttl: Duration,
    ) -> Result<Self, StoreError> {
        let stem = format!("_c_{}-{MARK}", random_id());
        let bytes = folder.len() + stem.len() + PATH_OVERHEAD;
        let (session, room) = store.session_with_room(ttl, bytes as u32).await?;
        Ok(Self {
            folder: Arc::clone(folder),
            stem,
            created: None,
            in_doubt: false,
            changes: session.link.watches.post.open(Arc::clone(folder)),
            session,
            _room: room,
        })
    }

    async fn send(&mut self, verb: Verb) -> Result<Option<Reply>, StoreError> {
        match self.exchange(verb).await {
            Err(_) if self.session.link.client.state().is_terminated() => Ok(None),
            // A folder that we may not enter has no node of ours.
            Err(ZkError::NoAuth) if verb == Verb::Leave && self.in_doubt => {
                Ok(Some(Reply::Left { was_there: false }))
            }
            reply => Ok(Some(reply?)),
        }
    }

    fn session(&self) -> &Arc<Session<ZkSession>> {
        &self.session
    }

    fn changes(&mut self) -> &mut Changes {
        &mut self.changes
    }

    fn is_watched(&self) -> bool {
        self.session.link.watches.has(&self.folder)
    }

    fn watch(&self) {
        self.session.link.watches.add(&self.session.link.client, &self.folder);
    }

    fn key(&self) -> &str {
        self.created.as_ref().map_or("", |node| &node.name)
    }

    fn token(&self, _sequence: i64) -> u64 {
        self.created.as_ref().map_or(0, |node| node.czxid.cast_unsigned())
    }

    fn origin(&self) -> Origin {
        Origin::of(&self.session.link.issuer)
    }
}
