//! A run's own corner of a store that belongs to the user, and its removal afterwards.
//!
//! Nothing outside the corner is touched. It is removed after an error or Ctrl-C too, and stays
//! behind only if this process is killed outright or the store cannot be reached.

use baton_common::etcd::Etcd;
use baton_common::url::{StoreKind, StoreUrl};
use etcd_client::DeleteOptions;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Make it before the nodes that write there, so that they are dropped first.
pub struct Scratch {
    /// `loadtest-` and a random suffix, for the start of every name that the run makes.
    pub name: String,
    removal: Option<Box<dyn FnOnce() -> Result<(), Failure> + Send>>,
}

impl Scratch {
    pub fn new() -> Self {
        Self { name: format!("loadtest-{:012x}", fastrand::u64(..1 << 48)), removal: None }
    }

    /// Says how to remove what is about to be stored. The caller's runtime may be ending by then,
    /// so `remove` gets one of its own, and must make its own connections.
    pub fn on_drop<E: Into<Failure>>(
        &mut self,
        remove: impl AsyncFnOnce() -> Result<(), E> + Send + 'static,
    ) {
        self.removal = Some(Box::new(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(remove()).map_err(Into::into)
        }));
    }

    /// Narrows `url` to a prefix that will be removed. Redis has no prefixes and needs none: a
    /// lock's keys there go when it is released, or else when its TTL is up.
    pub fn claim_prefix(&mut self, url: &StoreUrl) -> StoreUrl {
        let mut narrowed = url.clone();
        narrowed.path = format!("{}/{}", url.path, self.name).trim_start_matches('/').to_owned();
        let doomed = narrowed.clone();
        match url.kind {
            StoreKind::Etcd => self.on_drop(async move || remove_prefix(&doomed).await),
            StoreKind::ZooKeeper => self.on_drop(async move || remove_tree(&doomed).await),
            _ => return url.clone(),
        }
        narrowed
    }

    /// For a store that was never reached, and so has nothing to remove.
    pub fn abandon(&mut self) {
        self.removal = None;
    }
}

impl Drop for Scratch {
    /// A failure is only a warning: the run's history is whole, and still gets its verdict.
    fn drop(&mut self) {
        let Some(removal) = self.removal.take() else { return };
        if let Ok(Err(cause)) = std::thread::spawn(removal).join() {
            eprintln!("warning: cannot remove what this run stored as {}*: {cause}", self.name);
        }
    }
}

async fn remove_prefix(url: &StoreUrl) -> Result<(), Failure> {
    let (prefix, all) = (format!("/{}/", url.path), DeleteOptions::new().with_prefix());
    let etcd = Etcd::connect(url).await?;
    etcd.call(|mut etcd| async move { etcd.delete(prefix, Some(all)).await }).await?;
    Ok(())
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
