//! A private store of any kind, single or replicated, behind one set of verbs.

use std::net::SocketAddr;

use baton_testbed::{
    Etcd, EtcdCluster, Proxy, Redis, RedisSentinel, Server, ZooKeeper, ZooKeeperEnsemble,
};
use futures_util::future::try_join_all;

use crate::{Error, Result};

const REDLOCK_SERVERS: usize = 3;

/// A kind of store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// One Redis; for `failover`, a master and a replica under Sentinel
    Redis,
    /// Three independent Redis servers
    Redlock,
    /// One etcd; for `failover`, three
    Etcd,
    /// One ZooKeeper; for `failover`, three
    Zk,
}

pub(super) enum Store {
    Redis(Redis),
    Sentinel(RedisSentinel),
    Redlock(Vec<Redis>),
    Etcd(Etcd),
    EtcdCluster(EtcdCluster),
    Zk(ZooKeeper),
    ZkEnsemble(ZooKeeperEnsemble),
}

impl Store {
    pub async fn start(backend: Backend, replicated: bool) -> Result<Self> {
        Ok(match (backend, replicated) {
            (Backend::Redis, false) => Self::Redis(Redis::start().await?),
            (Backend::Redis, true) => Self::Sentinel(RedisSentinel::start().await?),
            (Backend::Redlock, _) => {
                Self::Redlock(try_join_all((0..REDLOCK_SERVERS).map(|_| Redis::start())).await?)
            }
            (Backend::Etcd, false) => Self::Etcd(Etcd::start().await?),
            (Backend::Etcd, true) => Self::EtcdCluster(EtcdCluster::start().await?),
            (Backend::Zk, false) => Self::Zk(ZooKeeper::start().await?),
            (Backend::Zk, true) => Self::ZkEnsemble(ZooKeeperEnsemble::start().await?),
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Redis(_) | Self::Sentinel(_) | Self::Redlock(_) => "Redis",
            Self::Etcd(_) | Self::EtcdCluster(_) => "etcd",
            Self::Zk(_) | Self::ZkEnsemble(_) => "ZooKeeper",
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Redis(redis) => redis.url(),
            Self::Sentinel(group) => group.url(),
            Self::Redlock(servers) => {
                let hosts: Vec<_> = servers.iter().map(|redis| redis.addr().to_string()).collect();
                format!("redlock://{}", hosts.join(","))
            }
            Self::Etcd(etcd) => etcd.url(),
            Self::EtcdCluster(cluster) => cluster.url(),
            Self::Zk(zk) => zk.url(),
            Self::ZkEnsemble(ensemble) => ensemble.url(),
        }
    }

    /// The servers that hold data.
    pub fn servers(&self) -> Vec<&Server> {
        match self {
            Self::Redis(redis) => vec![redis],
            Self::Sentinel(group) => each(group.servers()),
            Self::Redlock(servers) => each(servers),
            Self::Etcd(etcd) => vec![etcd],
            Self::EtcdCluster(cluster) => each(cluster.members()),
            Self::Zk(zk) => vec![zk],
            Self::ZkEnsemble(ensemble) => each(ensemble.members()),
        }
    }

    /// A proxy before every server, and the URL that goes through them.
    pub async fn link(&self) -> Result<(String, Vec<Proxy>)> {
        let mut routes: Vec<(SocketAddr, Proxy)> = Vec::new();
        for server in self.servers() {
            routes.push((server.addr(), Proxy::start(server.addr()).await?));
        }
        if let Self::Sentinel(group) = self {
            // A sentinel names the master by its real port, which would lead around the link.
            let detours: Vec<_> = routes.iter().map(|(real, via)| (*real, via.addr())).collect();
            for sentinel in group.sentinels() {
                let proxy = Proxy::start(sentinel.addr()).await?;
                detours.iter().for_each(|&(real, via)| proxy.translate(real, via));
                routes.push((sentinel.addr(), proxy));
            }
        }
        let url = routes.iter().fold(self.url(), |url, (real, proxy)| {
            url.replace(&real.to_string(), &proxy.addr().to_string())
        });
        Ok((url, routes.into_iter().map(|(_, proxy)| proxy).collect()))
    }

    pub fn has_leader(&self) -> bool {
        matches!(self, Self::Sentinel(_) | Self::EtcdCluster(_) | Self::ZkEnsemble(_))
    }

    /// Kills the leader, and waits for the next. Gives the addresses of both.
    pub async fn depose(&self) -> Result<(SocketAddr, SocketAddr)> {
        match self {
            Self::Sentinel(group) => {
                let old = group.master().await?;
                old.kill();
                Ok((old.addr(), group.successor_of(old).await?.addr()))
            }
            Self::EtcdCluster(cluster) => depose(cluster).await,
            Self::ZkEnsemble(ensemble) => depose(ensemble).await,
            _ => Err(Error::Usage(format!("this {} has no leader to fail over", self.name()))),
        }
    }

    pub async fn stall_replication(&self) -> Result<()> {
        let Self::Sentinel(group) = self else {
            return Err(Error::Usage("only a Redis started for failover has a replica".to_owned()));
        };
        for replica in group.replicas().await? {
            replica.cut_replication().await?;
        }
        Ok(())
    }

    /// Starts every dead server again, and waits until the store could survive another fault.
    pub async fn revive(&self) -> Result<()> {
        for server in self.servers().into_iter().filter(|server| !server.process().is_running()) {
            server.restart().await?;
        }
        if let Self::Sentinel(group) = self {
            try_join_all(group.servers().iter().map(Redis::heal_replication)).await?;
            group.settle().await?;
        }
        Ok(())
    }
}

fn each<S: std::ops::Deref<Target = Server>>(servers: &[S]) -> Vec<&Server> {
    servers.iter().map(|server| &**server).collect()
}

async fn depose<M: baton_testbed::Voter>(
    quorum: &baton_testbed::Quorum<M>,
) -> Result<(SocketAddr, SocketAddr)> {
    let old = quorum.leader().await?;
    old.kill();
    Ok((old.addr(), quorum.successor_of(old).await?.addr()))
}
