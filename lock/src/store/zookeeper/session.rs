//! One ZooKeeper session.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use baton_common::batch::{self, Sender};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Semaphore;
use zookeeper_client::{Acls, Client, CreateMode, Error as ZkError};

use super::in_crew::InCrew;
use super::watches::Watches;
use super::writer::{Outcome, Request, Writer};
use super::{CERTAIN_SHARE, Ensemble};
use crate::StoreError;
use crate::store::Services;
use crate::store::ordered::{Link, path};
use crate::terms::request_timeout;

const MOST_QUEUED: usize = 1 << 16;
/// The end of a session is logged as one record that lists its nodes. ZooKeeper will write a record
/// far larger than `jute.maxbuffer`, a megabyte, and then can neither replicate it nor restart.
const PATH_BYTES_PER_SESSION: usize = 1_000_000;

pub struct ZkSession {
    pub client: Client,
    pub issuer: Arc<str>,
    pub requests: Sender<Request, Outcome>,
    pub watches: Arc<Watches>,
    /// A permit for each byte of path that its nodes may still take.
    pub room: Arc<Semaphore>,
    round_trips: Counter,
}

impl ZkSession {
    pub async fn open(ensemble: &Ensemble, ttl: Duration) -> Result<Self, StoreError> {
        let Ensemble { url, root, services: Services { crew, round_trips }, .. } = ensemble;
        let connector = Client::connector()
            .with_fail_eagerly()
            .with_session_timeout(ttl)
            .with_connection_timeout(request_timeout(ttl));
        let connect = baton_common::zookeeper::connect(url, connector);
        let client = InCrew(crew).run(connect).await.map_err(StoreError::new)?;
        let acls = if url.user.is_some() { Acls::creator_all() } else { Acls::anyone_all() };
        let stamp = path::record(root, "");
        // Tokens start again in an ensemble that is wiped, and so does this node.
        let (_, born) = match client.get_data(&stamp).await {
            Err(ZkError::NoNode) => {
                client.mkdir(&stamp, &CreateMode::Persistent.with_acls(acls)).await?;
                client.get_data(&stamp).await?
            }
            found => found?,
        };

        let (requests, batches) = batch::queue(MOST_QUEUED);
        let writer =
            Writer { client: client.clone(), acls, stamp, round_trips: round_trips.clone() };
        crew.spawn(writer.run(batches));
        Ok(Self {
            client,
            issuer: format!("zk:{:x}:{:x}", born.ctime, born.czxid).into(),
            requests,
            watches: Watches::new(crew),
            room: Arc::new(Semaphore::new(PATH_BYTES_PER_SESSION)),
            round_trips: round_trips.clone(),
        })
    }
}

#[async_trait]
impl Link for ZkSession {
    fn granted_ttl(&self) -> Duration {
        self.client.session_timeout()
    }

    fn certain_ttl(&self) -> Duration {
        self.granted_ttl().mul_f64(CERTAIN_SHARE)
    }

    /// A follower that is cut off still answers pings and reads. Only the leader answers a sync.
    async fn keep_alive(&self) -> Result<bool, StoreError> {
        self.round_trips.inc();
        match self.client.sync("/").await {
            Err(_) if self.client.state().is_terminated() => Ok(false),
            synced => Ok(synced.map(|()| true)?),
        }
    }
}
