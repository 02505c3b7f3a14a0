//! A run's own corner of a store that belongs to the user, and its removal afterwards.
//!
//! Nothing outside the corner is touched. It is removed after an error or Ctrl-C too, and stays
//! behind only if this process is killed outright or the store cannot be reached.

use baton_common::etcd::Etcd;
use baton_common::url::{StoreKind, StoreUrl};
use etcd_client::DeleteOptions;

use crate::{Error, Result};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Make it before the nodes that write there, so that they are dropped first.
pub(crate) struct Scratch {
    /// `loadtest-` and a random suffix, for the start of every name that the run makes.
    pub name: String,
    litter: Option<Litter>,
}

enum Litter {
    /// Everything under the URL's prefix.
    Prefix(StoreUrl),
    Jobs(StoreUrl, Vec<String>),
}

impl Scratch {
    pub fn new() -> Self {
        Self { name: format!("loadtest-{:012x}", fastrand::u64(..1 << 48)), litter: None }
    }

    /// Narrows `url` to a prefix that will be removed. Redis has no prefixes and needs none: a
    /// lock's keys there go when it is released, or else when its TTL is up.
    pub fn claim_prefix(&mut self, url: &StoreUrl) -> StoreUrl {
        let mut url = url.clone();
        if matches!(url.kind, StoreKind::Etcd | StoreKind::ZooKeeper) {
            url.path = format!("{}/{}", url.path, self.name).trim_start_matches('/').to_owned();
            self.litter = Some(Litter::Prefix(url.clone()));
        }
        url
    }

    /// Notes jobs that are about to be added beside the user's own.
    pub fn claim_jobs(&mut self, url: &StoreUrl, jobs: Vec<String>) {
        self.litter = Some(Litter::Jobs(url.clone(), jobs));
    }

    /// For a store that was never reached, and so has nothing to remove.
    pub fn abandon(&mut self) {
        self.litter = None;
    }

    pub async fn remove(mut self) -> Result<()> {
        let Some(litter) = &self.litter else { return Ok(()) };
        let removed = litter.remove().await;
        self.litter = None;
        removed.map_err(|error| Error::Setup(self.left_behind(&error)))
    }

    fn left_behind(&self, cause: &Failure) -> String {
        format!("cannot remove what this run stored as {}: {cause}", self.name)
    }
}

impl Drop for Scratch {
    /// The caller's runtime may be ending, so this waits on one of its own.
    fn drop(&mut self) {
        let Some(litter) = self.litter.take() else { return };
        let removal =
            std::thread::spawn(move || tokio::runtime::Runtime::new()?.block_on(litter.remove()));
        if let Ok(Err(error)) = removal.join() {
            tracing::error!("{}", self.left_behind(&error));
        }
    }
}

impl Litter {
    async fn remove(&self) -> Result<(), Failure> {
        match self {
            Self::Jobs(url, jobs) => {
                baton_scheduler::Client::connect(url).await?.remove_all(jobs).await?;
            }
            Self::Prefix(url) if url.kind == StoreKind::Etcd => {
                let (prefix, all) = (format!("/{}/", url.path), DeleteOptions::new().with_prefix());
                Etcd::connect(url)
                    .await?
                    .call(|mut etcd| async move { etcd.delete(prefix, Some(all)).await })
                    .await?;
            }
            Self::Prefix(url) => remove_tree(url).await?,
        }
        Ok(())
    }
}

/// ZooKeeper deletes only a node that has no children.
async fn remove_tree(url: &StoreUrl) -> Result<(), Failure> {
    use zookeeper_client::Error::{NoNode, NotEmpty};
    let zookeeper =
        baton_common::zookeeper::connect(url, zookeeper_client::Client::connector()).await?;
    let mut pending = vec![format!("/{}", url.path)];
    while let Some(path) = pending.pop() {
        match zookeeper.delete(&path, None).await {
            Ok(()) | Err(NoNode) => {}
            Err(NotEmpty) => {
                let children = match zookeeper.list_children(&path).await {
                    Err(NoNode) => continue,
                    children => children?,
                };
                pending.push(path.clone());
                pending.extend(children.iter().map(|child| format!("{path}/{child}")));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
