//! Asks the sentinels who is master, and keeps asking.
//!
//! A demoted master goes on taking writes until a sentinel reaches it, so its own errors come too
//! late. A sentinel that is cut off goes on naming it, so the highest epoch wins.

use std::collections::HashMap;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::RwLock;
use redis::aio::MultiplexedConnection;
use redis::{ConnectionInfo, ErrorKind, RedisConnectionInfo, RedisResult};

use super::topology::open;
use super::unreachable;
use crate::reconnect::Reconnecting;

const POLL_EVERY: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Sentinels {
    master_name: String,
    sentinels: Vec<Sentinel>,
    latest: RwLock<Option<Answer>>,
    polling: Once,
}

struct Sentinel {
    settings: ConnectionInfo,
    link: Reconnecting<MultiplexedConnection>,
}

#[derive(Clone)]
struct Answer {
    epoch: u64,
    master: String,
}

impl Sentinels {
    pub fn new(settings: Vec<ConnectionInfo>, master_name: String) -> Arc<Self> {
        let sentinels = settings
            .into_iter()
            .map(|settings| Sentinel { settings, link: Reconnecting::new() })
            .collect();
        Arc::new(Self { master_name, sentinels, latest: RwLock::default(), polling: Once::new() })
    }

    /// The master's address, by a majority of the sentinels or else by all that answer.
    pub async fn ask(self: &Arc<Self>) -> RedisResult<String> {
        self.polling.call_once(|| drop(tokio::spawn(poll(Arc::downgrade(self)))));
        self.refresh().await
    }

    pub fn name_other_than(&self, address: &str) -> bool {
        self.latest.read().as_ref().is_some_and(|latest| latest.master != address)
    }

    async fn refresh(&self) -> RedisResult<String> {
        let majority = self.sentinels.len() / 2 + 1;
        let mut asking: FuturesUnordered<_> =
            self.sentinels.iter().map(|sentinel| sentinel.ask(&self.master_name)).collect();
        let (mut answers, mut failure) = (Vec::new(), unreachable("no sentinel answered"));
        while answers.len() < majority {
            match asking.next().await {
                Some(Ok(answer)) => answers.push(answer),
                Some(Err(error)) => failure = error,
                None => break,
            }
        }
        let has_majority = answers.len() == majority;
        let newest = answers.into_iter().max_by_key(|answer| answer.epoch).ok_or(failure)?;
        let mut latest = self.latest.write();
        // Only a majority may take the epoch back, as when the sentinels were set up afresh.
        let kept = latest.take().filter(|known| known.epoch > newest.epoch && !has_majority);
        Ok(latest.insert(kept.unwrap_or(newest)).master.clone())
    }
}

async fn poll(sentinels: Weak<Sentinels>) {
    while let Some(sentinels) = sentinels.upgrade() {
        if let Err(error) = sentinels.refresh().await {
            tracing::debug!(%error, "the sentinels did not name a master");
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}

impl Sentinel {
    async fn ask(&self, name: &str) -> RedisResult<Answer> {
        let late = |_| unreachable(format!("sentinel {} did not answer", self.settings.addr()));
        let link =
            tokio::time::timeout(PATIENCE, self.link.get(|| self.dial())).await.map_err(late)??;
        let mut questions = redis::pipe();
        questions.cmd("SENTINEL").arg("MASTER").arg(name);
        questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
        let mut connection = link.connection.clone();
        let replies = tokio::time::timeout(PATIENCE, questions.query_async(&mut connection)).await;
        let (state, (host, port)): (HashMap<String, String>, (String, u16)) =
            replies.map_err(late).flatten().inspect_err(|_| link.retired.cancel())?;
        let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0);
        Ok(Answer { epoch, master: format!("{host}:{port}") })
    }

    /// Sentinels either share the servers' credentials or ask for none.
    async fn dial(&self) -> RedisResult<MultiplexedConnection> {
        match open(self.settings.clone()).await {
            Err(refused) if refused.kind() == ErrorKind::AuthenticationFailed => {
                let anonymous =
                    self.settings.clone().set_redis_settings(RedisConnectionInfo::default());
                let mut connection = open(anonymous).await?;
                redis::cmd("PING").exec_async(&mut connection).await.map_err(|_| refused)?;
                Ok(connection)
            }
            opened => opened,
        }
    }
}
