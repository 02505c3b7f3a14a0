//! Locks on ZooKeeper 3.6 or later, kept as Curator keeps them: an ephemeral sequential node under
//! `/NAME` for each contender, of which the lowest holds the lock. Its `czxid` is the token.
//!
//! Nodes with one TTL share a session until it is full, and their writes share multi-operations.
//! The server may grant a session timeout other than the TTL; a guard goes by the shorter.

mod in_crew;
mod node;
mod session;
mod watches;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::url::StoreUrl;
use futures_util::future::try_join;
use tokio::sync::OwnedSemaphorePermit;
use zookeeper_client::{Client, Error as ZkError};

use self::node::Node;
use self::session::ZkSession;
use super::ordered::{OrderedPlace, Session, Sessions, path};
use super::{Holder, Place, Services, Status, Store};
use crate::connect::invalid;
use crate::terms::Terms;
use crate::{Error, StoreError};

/// Curator's mutex orders its nodes by what follows this.
const MARK: &str = "lock-";

/// The share of its session timeout that a guard counts on. The leader, which ends sessions, hears
/// of a follower's clients only every half tick, so its count can start well before our renewal.
const CERTAIN_SHARE: f64 = 0.6;

/// For each TTL. A session is a connection, and by default a server takes 60 from one address.
const MOST_SESSIONS: usize = 32;
/// With the longest name, escaped, a full multi-operation is still under ZooKeeper's megabyte.
const LONGEST_PREFIX: usize = 1024;

pub struct ZooKeeper(Arc<Ensemble>);

pub struct Ensemble {
    url: StoreUrl,
    root: String,
    sessions: Sessions<ZkSession>,
    services: Services,
}

impl ZooKeeper {
    pub async fn open(url: &StoreUrl, services: &Services) -> Result<Self, Error> {
        if url.path.len() > LONGEST_PREFIX || !(url.path.is_empty() || is_path(&url.path)) {
            return Err(invalid(format_args!(
                "the URL's prefix must be a ZooKeeper path of at most {LONGEST_PREFIX} bytes"
            )));
        }
        let (root, sessions) = (path::root(&url.path, "/"), Sessions::new());
        let ensemble = Ensemble { url: url.clone(), root, sessions, services: services.clone() };
        ensemble.session(Terms::DEFAULT.ttl, 0).await?;
        Ok(Self(Arc::new(ensemble)))
    }
}

#[async_trait]
impl Store for ZooKeeper {
    fn check_name(&self, name: &str) -> Result<(), Error> {
        match name.strip_prefix('/') {
            Some(path) if !is_path(path) => {
                Err(invalid(format_args!("{name:?} starts with / but is not a ZooKeeper path")))
            }
            _ => Ok(()),
        }
    }

    fn place(&self, name: &Arc<str>, mut terms: Terms) -> Box<dyn Place> {
        if !terms.renews {
            // With no renewals to make up for it, the guard needs a session that is sure to last its TTL.
            terms.ttl = terms.ttl.div_f64(CERTAIN_SHARE);
        }
        Box::new(OrderedPlace::<Node>::new(Arc::clone(&self.0), self.0.folder(name).into(), terms))
    }

    async fn inspect(&self, name: &str) -> Result<Status, StoreError> {
        let (folder, session) = (self.0.folder(name), self.0.session(Terms::DEFAULT.ttl, 0).await?);
        session.renew().await?;
        let client = &session.link.client;
        loop {
            let children = latest_children(client, &folder).await?;
            let queue: Vec<_> =
                children.iter().filter_map(|child| Some((order_of(child)?, child))).collect();
            let Some((_, first)) = queue.iter().min() else { return Ok(Status::default()) };
            let id = format!("{folder}/{first}");
            // If it has just gone, someone else holds the lock now.
            if let Some(stat) = client.check_stat(&id).await? {
                let holder =
                    Holder { id, token: Some(stat.czxid.cast_unsigned()), expires_in: None };
                return Ok(Status { holder: Some(holder), waiters: queue.len() - 1 });
            }
        }
    }
}

impl Ensemble {
    async fn session(
        &self,
        ttl: Duration,
        number: usize,
    ) -> Result<Arc<Session<ZkSession>>, StoreError> {
        self.sessions.get((ttl, number), || ZkSession::open(self, ttl)).await
    }

    /// The first session that has room for a path, and that room.
    async fn session_with_room(
        &self,
        ttl: Duration,
        bytes: u32,
    ) -> Result<(Arc<Session<ZkSession>>, OwnedSemaphorePermit), StoreError> {
        for number in 0..MOST_SESSIONS {
            let session = self.session(ttl, number).await?;
            if let Ok(room) = Arc::clone(&session.link.room).try_acquire_many_owned(bytes) {
                return Ok((session, room));
            }
        }
        Err(StoreError::new(format_args!(
            "this client's locks fill all {MOST_SESSIONS} of its ZooKeeper sessions"
        )))
    }

    /// The node that a name's contenders are the children of.
    fn folder(&self, name: &str) -> String {
        let is_reserved = matches!(name, "." | "..") || (name == "zookeeper" && self.root == "/");
        path::of_name(&self.root, name, |letter| is_reserved || is_forbidden(letter))
    }
}

/// The sequence number of a contender's node. Other children of the folder have none, nor have
/// those made after the folder's counter ran out, whose numbers are out of order.
fn order_of(child: &str) -> Option<i64> {
    let number: i32 = child.rsplit_once(MARK)?.1.parse().ok()?;
    (0..i32::MAX).contains(&number).then_some(number.into())
}

/// Whether ZooKeeper takes `path` after a slash.
fn is_path(path: &str) -> bool {
    !path.contains(is_forbidden) && !path.split('/').any(|part| matches!(part, "" | "." | ".."))
}

fn is_forbidden(letter: char) -> bool {
    matches!(letter, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..) || letter.is_control()
}

/// A server can lag behind the leader, but answers in order: the list waits for the sync.
async fn latest_children(client: &Client, folder: &str) -> Result<Vec<String>, ZkError> {
    or_empty(try_join(client.sync("/"), client.list_children(folder)).await.map(|both| both.1))
}

/// A folder that does not exist has no contenders.
fn or_empty(listed: Result<Vec<String>, ZkError>) -> Result<Vec<String>, ZkError> {
    listed.or_else(|error| if error == ZkError::NoNode { Ok(Vec::new()) } else { Err(error) })
}

impl From<ZkError> for StoreError {
    fn from(error: ZkError) -> Self {
        Self::new(format_args!("ZooKeeper: {error}"))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_numbered_after_the_counter_ran_out_is_not_in_the_queue() {
        for (child, order) in [
            ("_c_1-lock-0000000007", Some(7)),
            ("_c_1-lock-2147483646", Some(2_147_483_646)),
            ("_c_1-lock-2147483647", None),
            ("_c_1-lock--2147483648", None),
            ("config", None),
        ] {
            assert_eq!(super::order_of(child), order, "{child}");
        }
    }
}
