//! Manages jobs and reads their runs. It talks only to etcd, so it works with no node alive.

mod edit;
mod jobs;
mod read;
mod restore;
mod trigger;

use baton_common::url::StoreUrl;

pub use self::edit::{Change, ChangeKind};
pub use self::jobs::Plan;
pub use self::read::{JobStatus, NodeStatus};
use crate::Result;
use crate::store::Store;

/// Manages the jobs under one etcd prefix. Clones share a connection.
#[derive(Clone)]
pub struct Client {
    store: Store,
}

impl Client {
    pub async fn connect(url: &StoreUrl) -> Result<Self> {
        Store::connect(url).await.map(Self::over)
    }

    pub(crate) fn over(store: Store) -> Self {
        Self { store }
    }
}
