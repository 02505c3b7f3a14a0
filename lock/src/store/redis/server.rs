//! One Redis deployment, as the Redis and Redlock back ends both use it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use baton_common::batch::{self, Sender};
use futures_util::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::link::{Link, Lua};
use super::script::{Outcome, Request, key_prefix};
use super::{Post, lanes};
use crate::StoreError;
use crate::store::{Holder, Services, Status};

const TIMEOUT: Duration = Duration::from_secs(3);

static INSPECT: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("inspect.lua")));

pub struct Server {
    shared: Arc<Shared>,
    requests: Sender<Request, Outcome>,
    _listener: DropGuard,
}

pub struct Shared {
    pub link: Link,
    pub client: String,
    pub services: Services,
    /// How many have been sent, which numbers them.
    pub batches: AtomicU64,
    pub is_failing: AtomicBool,
}

impl Server {
    pub fn start(link: Link, client: &str, post: &Arc<Post>, services: &Services) -> Self {
        let shared = Arc::new(Shared {
            link: link.in_crew(&services.crew),
            client: client.to_owned(),
            services: services.clone(),
            batches: AtomicU64::new(0),
            is_failing: AtomicBool::new(false),
        });
        let (requests, batches) = batch::queue(lanes::LONGEST_LANE);
        services.crew.spawn(lanes::run(Arc::clone(&shared), batches));
        let (listening, post, dropped) =
            (Arc::clone(&shared), Arc::clone(post), CancellationToken::new());
        let listener =
            async move { listening.link.deliver(&channel(&listening.client), &post).await };
        services.crew.spawn(dropped.clone().run_until_cancelled_owned(listener).map(drop));
        Self { shared, requests, _listener: dropped.drop_guard() }
    }

    /// Whether the last batch or inspection failed.
    pub fn is_failing(&self) -> bool {
        self.shared.is_failing.load(Ordering::Relaxed)
    }

    /// Checks the address, the password, and that this user may use our channels.
    pub async fn check(&self) -> Result<(), StoreError> {
        let mut publish = redis::cmd("PUBLISH");
        publish.arg(channel(&self.shared.client)).arg("");
        self.shared.link.send(&publish, TIMEOUT).await.map_err(StoreError::new)
    }

    /// Queues the request now. It is sent even if the future is dropped.
    pub fn send(&self, request: Request) -> impl Future<Output = Outcome> + use<> {
        let ticket = self.requests.try_send(request).ok();
        async {
            let ticket = ticket.ok_or_else(|| StoreError::new("too many requests are queued"))?;
            ticket.await.map_err(StoreError::new)?
        }
    }

    pub async fn inspect(&self, name: &str) -> Result<Status, StoreError> {
        let link = &self.shared.link;
        let queue = format!("{}queue:{name}", key_prefix(link.slot_of(name)));
        let fill = |command: &mut redis::Cmd| _ = command.arg(2).arg(name).arg(&queue);
        let reply = link.eval(&INSPECT, 5, fill, TIMEOUT).await;
        self.shared.is_failing.store(reply.is_err(), Ordering::Relaxed);
        let (value, left_ms, waiters): (Option<Vec<u8>>, i64, usize) =
            reply.map_err(StoreError::new)?;
        let holder = value.map(|value| {
            let value = String::from_utf8_lossy(&value);
            let ours = value.split_once('=').filter(|_| value.starts_with("baton1:"));
            Holder {
                id: ours.map_or(&*value, |(id, _)| id).to_owned(),
                token: ours.and_then(|(_, token)| token.parse().ok()),
                expires_in: u64::try_from(left_ms).ok().map(Duration::from_millis),
            }
        });
        Ok(Status { holder, waiters })
    }
}

fn channel(client: &str) -> String {
    format!("baton-lock:{client}")
}
