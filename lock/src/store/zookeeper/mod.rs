//! Locks on ZooKeeper 3.6 or later, kept as Curator keeps them: an ephemeral sequential node under
//! `/NAME` for each contender, of which the lowest holds the lock. Its `czxid` is the token.
//!
//! All nodes with one TTL share one session, and the writes of all names share multi-operations.
//! The server may grant a session timeout other than the TTL; a guard goes by the shorter.

mod node;
mod session;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::url::StoreUrl;
use prometheus_client::metrics::counter::Counter;
use zookeeper_client::{Connector, Error as ZkError, TlsOptions};

use self::node::Node;
use self::session::ZkSession;
use super::ordered::{OrderedPlace, Session, Sessions, path};
use super::{Holder, Place, Status, Store};
use crate::connect::invalid;
use crate::terms::Terms;
use crate::{Error, StoreError};

/// Curator's mutex orders its nodes by what follows this.
const MARK: &str = "lock-";

pub struct ZooKeeper(Arc<Ensemble>);

pub struct Ensemble {
    url: StoreUrl,
    tls: Option<TlsOptions>,
    root: String,
    sessions: Sessions<ZkSession>,
    round_trips: Counter,
}

impl ZooKeeper {
    pub async fn open(url: &StoreUrl, round_trips: Counter) -> Result<Self, Error> {
        let tls = url.tls.as_ref().map(tls_options).transpose()?;
        let (root, sessions) = (path::root(&url.path, "/"), Sessions::new());
        let ensemble = Ensemble { url: url.clone(), tls, root, sessions, round_trips };
        ensemble.session(Terms::DEFAULT.ttl).await?;
        Ok(Self(Arc::new(ensemble)))
    }
}

#[async_trait]
impl Store for ZooKeeper {
    fn place(&self, name: &Arc<str>, terms: Terms) -> Box<dyn Place> {
        Box::new(OrderedPlace::<Node>::new(Arc::clone(&self.0), self.0.folder(name).into(), terms))
    }

    async fn inspect(&self, name: &str) -> Result<Status, StoreError> {
        let (folder, session) = (self.0.folder(name), self.0.session(Terms::DEFAULT.ttl).await?);
        session.renew().await?;
        let client = &session.link.client;
        loop {
            client.sync("/").await?;
            let children = or_empty(client.list_children(&folder).await)?;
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
    async fn session(&self, ttl: Duration) -> Result<Arc<Session<ZkSession>>, StoreError> {
        self.sessions.get(ttl, || ZkSession::open(self, ttl)).await
    }

    /// The node that a name's contenders are the children of.
    fn folder(&self, name: &str) -> String {
        let is_reserved = matches!(name, "." | "..") || (name == "zookeeper" && self.root == "/");
        let is_forbidden = |letter: char| {
            matches!(letter, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..) || letter.is_control()
        };
        path::of_name(&self.root, name, |letter| is_reserved || is_forbidden(letter))
    }

    fn connector(&self) -> Connector {
        let connector = zookeeper_client::Client::connector().with_fail_eagerly();
        let connector = match (&self.url.user, &self.url.password) {
            (Some(user), Some(password)) => {
                connector.with_auth("digest", format!("{user}:{password}").as_bytes())
            }
            _ => connector,
        };
        self.tls.iter().cloned().fold(connector, Connector::with_tls)
    }
}

/// The sequence number of a contender's node. Other children of the folder have none.
fn order_of(child: &str) -> Option<i64> {
    child.rsplit_once(MARK)?.1.parse().ok()
}

/// A folder that does not exist has no contenders.
fn or_empty(listed: Result<Vec<String>, ZkError>) -> Result<Vec<String>, ZkError> {
    listed.or_else(|error| if error == ZkError::NoNode { Ok(Vec::new()) } else { Err(error) })
}

fn tls_options(tls: &baton_common::tls::Tls) -> Result<TlsOptions, Error> {
    let pem = tls.read().map_err(invalid)?;
    let text = |bytes| String::from_utf8(bytes).map_err(invalid);
    let ca = pem.ca.ok_or_else(|| invalid("ZooKeeper with TLS needs ca=FILE in its URL"))?;
    let options = TlsOptions::new().with_pem_ca(&text(ca)?).map_err(invalid)?;
    match pem.identity {
        Some((cert, key)) => options.with_pem_identity(&text(cert)?, &text(key)?).map_err(invalid),
        None => Ok(options),
    }
}

impl From<ZkError> for StoreError {
    fn from(error: ZkError) -> Self {
        Self::new(format_args!("ZooKeeper: {error}"))
    }
}
