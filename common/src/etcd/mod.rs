//! An etcd client that talks to one member, and moves on when that member hangs or fails.
//!
//! It sends nothing twice: after [`EtcdError::Unavailable`] a write may still apply, even later,
//! and only the caller knows whether to repeat it.

mod dial;
mod error;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Client, GetOptions, GetResponse, KeyValue, KvClient, Txn, TxnResponse};

use self::dial::Dialler;
pub use self::error::EtcdError;
pub use self::watch::{Changes, Watch, Watched};
use crate::reconnect::{Live, Reconnecting};
use crate::url::StoreUrl;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// etcd limits a page of [`Etcd::list`] by keys, not bytes, so the first shows how large they are.
const FIRST_PAGE_KEYS: usize = 1000;
/// A page must arrive within the timeout. Yet etcd counts all the remaining keys for every page, so
/// small pages make a long listing quadratic.
const PAGE_BYTES: usize = 8 << 20;
const MOST_PAGE_KEYS: usize = 50_000;
/// The client's own cap of 4 MiB is less than a page or a burst of events can hold.
const LARGEST_REPLY: usize = 1 << 30;

/// A connection to one healthy member of a cluster. Clones share it.
#[derive(Clone)]
pub struct Etcd {
    dialler: Arc<Dialler>,
    member: Arc<Reconnecting<Client>>,
    timeout: Duration,
}

/// The member in use, for a stream that must move when the rest of the client does.
pub struct Member(Arc<Live<Client>>);

/// Keys in order, all as they were at one revision.
#[derive(Debug, Default)]
pub struct Listing {
    pub entries: Vec<KeyValue>,
    pub revision: i64,
}

impl Etcd {
    /// Connects now, so that a wrong address, password or certificate shows at start-up.
    /// The URL's prefix is for the caller to put on its keys.
    pub async fn connect(url: &StoreUrl) -> Result<Self, EtcdError> {
        let etcd = Self::over(Dialler::new(url)?);
        match etcd.member().await {
            Ok(_) => Ok(etcd),
            Err(EtcdError::Unavailable(why)) => Err(EtcdError::Unavailable(url.with_advice(why))),
            Err(EtcdError::Refused(why)) => Err(EtcdError::Refused(url.with_advice(why))),
            Err(other) => Err(other),
        }
    }

    /// Uses a client that the program already has, with that client's own choice of member.
    pub fn from_client(client: Client) -> Self {
        Self::over(Dialler::Given(Box::new(client)))
    }

    /// The same connection with another limit on each request. Prefer this to an outer timeout,
    /// which would leave a hung member in use.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Makes any request, within the timeout.
    pub async fn call<T, F>(&self, request: impl FnOnce(Client) -> F) -> Result<T, EtcdError>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let member = self.member().await?;
        member.within(self.timeout, request(member.client().clone())).await
    }

    pub async fn txn(&self, txn: Txn) -> Result<TxnResponse, EtcdError> {
        let member = self.member().await?;
        member.within(self.timeout, member.kv().txn(txn)).await
    }

    pub async fn get(
        &self,
        key: impl Into<Vec<u8>>,
        options: GetOptions,
    ) -> Result<GetResponse, EtcdError> {
        let member = self.member().await?;
        member.within(self.timeout, member.kv().get(key, Some(options))).await
    }

    /// Every key that starts with `prefix`, read in pages.
    pub async fn list(&self, prefix: impl Into<Vec<u8>>) -> Result<Listing, EtcdError> {
        let mut from = prefix.into();
        let end = prefix_end(&from);
        let (mut listing, mut keys) = (Listing::default(), FIRST_PAGE_KEYS);
        loop {
            let options = GetOptions::new().with_range(end.clone()).with_limit(keys as i64);
            let mut page =
                match self.get(from.clone(), options.with_revision(listing.revision)).await {
                    // Later values may be far larger than those that sized this page.
                    Err(_) if keys > FIRST_PAGE_KEYS => {
                        keys = FIRST_PAGE_KEYS;
                        continue;
                    }
                    page => page?,
                };
            if listing.revision == 0 {
                listing.revision = page.header().map_or(0, |header| header.revision());
            }
            let bytes: usize = page.kvs().iter().map(|kv| kv.key().len() + kv.value().len()).sum();
            keys = (PAGE_BYTES / bytes.div_ceil(keys).max(1)).clamp(1, MOST_PAGE_KEYS);
            listing.entries.append(&mut page.take_kvs());
            match listing.entries.last() {
                Some(last) if page.more() => from = [last.key(), &[0]].concat(),
                _ => return Ok(listing),
            }
        }
    }

    /// Follows the keys that start with `prefix`, from now on.
    pub fn watch(&self, prefix: impl Into<Vec<u8>>) -> Watch {
        Watch::start(self.clone(), prefix.into())
    }

    pub async fn member(&self) -> Result<Member, EtcdError> {
        let dialled =
            tokio::time::timeout(self.timeout, self.member.get(|| self.dialler.dial())).await;
        dialled.map_err(|_| EtcdError::silent(self.timeout))?.map(Member)
    }

    fn over(dialler: Dialler) -> Self {
        Self {
            dialler: Arc::new(dialler),
            member: Arc::new(Reconnecting::new()),
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

impl Member {
    pub fn client(&self) -> &Client {
        &self.0.connection
    }

    /// Awaits a request to this member, and gives the member up if it is silent or unavailable.
    pub async fn within<T>(
        &self,
        timeout: Duration,
        request: impl Future<Output = Result<T, etcd_client::Error>>,
    ) -> Result<T, EtcdError> {
        let outcome = match tokio::time::timeout(timeout, request).await {
            Ok(reply) => reply.map_err(EtcdError::from),
            Err(_) => Err(EtcdError::silent(timeout)),
        };
        if let Err(EtcdError::Unavailable(_)) = outcome {
            self.0.retired.cancel();
        }
        outcome
    }

    /// Resolves once any request has given this member up.
    pub async fn given_up(&self) {
        self.0.retired.cancelled().await;
    }

    fn kv(&self) -> KvClient {
        self.client().kv_client().max_decoding_message_size(LARGEST_REPLY)
    }
}

/// The first key after all those that start with `prefix`, or etcd's mark for "no end".
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|&byte| byte < u8::MAX) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
        None => vec![0],
    }
}
