//! Three servers that elect a leader.

use std::ops::Deref;

use futures_util::future::try_join_all;

use crate::wait::first;
use crate::{Result, Server};

pub(crate) const MEMBERS: usize = 3;

/// An [`EtcdCluster`](crate::EtcdCluster) or a [`ZooKeeperEnsemble`](crate::ZooKeeperEnsemble).
/// To force an election, kill or pause the [`leader`](Self::leader).
#[derive(Debug)]
pub struct Quorum<M>(Vec<M>);

/// A server that can lead a [`Quorum`].
pub trait Voter: Deref<Target = Server> {
    /// Whether it believes that it leads.
    fn leads(&self) -> impl Future<Output = Result<bool>> + Send;
}

impl<M: Voter> Quorum<M> {
    /// The URL that names every member, in the order of [`members`](Self::members).
    pub fn url(&self) -> String {
        let any = &self.0[0];
        any.secrets.url(any.scheme, self.0.iter().map(|member| member.addr()), "")
    }

    /// The servers, dead or alive.
    pub fn members(&self) -> &[M] {
        &self.0
    }

    /// Waits for a member that leads.
    pub async fn leader(&self) -> Result<&M> {
        first("a leader", self.0.iter().collect(), M::leads).await
    }

    /// Waits for a member other than `old` to lead.
    pub async fn successor_of(&self, old: &M) -> Result<&M> {
        let others = self.0.iter().filter(|member| member.addr() != old.addr()).collect();
        first("a new leader", others, M::leads).await
    }

    /// None can serve alone, so all are launched before any is awaited.
    pub(crate) async fn of(members: Vec<M>) -> Result<Self> {
        let ready: Vec<_> = members.iter().map(|member| member.wait_until_ready()).collect();
        try_join_all(ready).await?;
        Ok(Self(members))
    }
}
