//! One Redis deployment, as the Redis and Redlock back ends both use it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use baton_common::batch::{self, Sender};
use baton_common::redis::slot_tag;
use prometheus_client::metrics::counter::Counter;
use tokio_util::task::AbortOnDropHandle;

use super::link::{Link, Lua};
use super::{Post, lanes};
use crate::StoreError;
use crate::store::{Holder, Status};

/// Room for every held lock to renew at once, ten times over the usual hundred thousand.
const MOST_QUEUED: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(3);

static INSPECT: LazyLock<Lua> = LazyLock::new(|| Lua::new(include_str!("inspect.lua")));

pub struct Server {
    shared: Arc<Shared>,
    requests: Sender<Request, Result<Reply, StoreError>>,
    _listener: AbortOnDropHandle<()>,
}

pub struct Shared {
    pub link: Link,
    pub client: String,
    pub round_trips: Counter,
}

#[derive(Clone)]
pub struct Request {
    pub verb: Verb,
    pub name: Arc<str>,
    /// With the client's id, this is the identity of one acquisition.
    pub place: u64,
    pub ttl: Duration,
}

/// `locks.lua` says what each does.
#[derive(Clone, Copy)]
pub enum Verb {
    Try,
    Join,
    Renew,
    Leave,
    Raise(u64),
}

#[derive(Clone, Copy)]
pub enum Reply {
    Absent,
    Waiting {
        ask_again: Duration,
    },
    /// `is_new` if this very request took the lock.
    Holder {
        token: u64,
        wanted: bool,
        is_new: bool,
    },
}

impl Server {
    pub fn start(link: Link, client: &str, post: &Arc<Post>, round_trips: Counter) -> Self {
        let shared = Arc::new(Shared { link, client: client.to_owned(), round_trips });
        let (requests, batches) = batch::queue(MOST_QUEUED);
        tokio::spawn(lanes::run(Arc::clone(&shared), batches));
        let listener = tokio::spawn({
            let (shared, post) = (Arc::clone(&shared), Arc::clone(post));
            async move { shared.link.deliver(&channel(&shared.client), &post).await }
        });
        Self { shared, requests, _listener: AbortOnDropHandle::new(listener) }
    }

    /// Checks the address, the password, and that this user may use our channels.
    pub async fn check(&self) -> Result<(), StoreError> {
        let mut publish = redis::cmd("PUBLISH");
        publish.arg(channel(&self.shared.client)).arg("");
        self.shared.link.send(&publish, TIMEOUT).await.map_err(StoreError::new)
    }

    /// Queues the request now. It is sent even if the future is dropped.
    pub fn send(
        &self,
        request: Request,
    ) -> impl Future<Output = Result<Reply, StoreError>> + use<> {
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
        let (value, left_ms, waiters): (Option<Vec<u8>>, i64, usize) =
            link.eval(&INSPECT, fill, TIMEOUT).await?;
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

impl Request {
    pub fn verb_and_argument(&self) -> (&'static str, u64) {
        let ttl_ms = self.ttl.as_millis() as u64;
        match self.verb {
            Verb::Try => ("try", ttl_ms),
            Verb::Join => ("join", ttl_ms),
            Verb::Renew => ("renew", ttl_ms),
            Verb::Leave => ("leave", 0),
            Verb::Raise(token) => ("raise", token),
        }
    }
}

impl Reply {
    /// Reads the script's pair of numbers.
    pub fn new(standing: u64, number: u64) -> Self {
        const WANTED: u64 = 4;
        const NEW: u64 = 8;
        match standing {
            0 => Self::Absent,
            1 => Self::Waiting { ask_again: Duration::from_millis(number) },
            _ => Self::Holder {
                token: number,
                wanted: standing & WANTED != 0,
                is_new: standing & NEW != 0,
            },
        }
    }
}

/// How our own keys start. The tag puts them in the same cluster slot as the names they serve.
pub fn key_prefix(slot: u16) -> String {
    // Off a cluster every slot is 0, and the whole table of tags need not be built.
    ["baton-lock:", if slot == 0 { "{3560}" } else { slot_tag(slot) }, ":"].concat()
}

fn channel(client: &str) -> String {
    format!("baton-lock:{client}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tag_written_out_for_slot_zero_is_in_slot_zero() {
        assert!(super::key_prefix(0).contains(super::slot_tag(0)));
    }
}
