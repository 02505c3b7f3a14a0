//! A Redis master, its replicas, and three sentinels that replace it after a second's silence.

use std::collections::HashMap;
use std::net::SocketAddr;

use super::launch::{Launch, PEER};
use super::{Redis, spaced};
use crate::port::Port;
use crate::wait::{Patience, until};
use crate::{Result, Security};

const NAME: &str = "main";
const SENTINELS: usize = 3;
/// Sentinel's own timers, in milliseconds, about ten times as fast as they ship.
const BRISK: [(&str, &str); 5] = [
    ("info-period", "500"),
    ("ping-period", "200"),
    ("ask-period", "100"),
    ("publish-period", "200"),
    ("tilt-period", "2000"),
];

/// Redis under Sentinel. To force a failover, kill, pause or [cut off](Self::cut_off) the master.
#[derive(Debug)]
pub struct RedisSentinel {
    sentinels: Vec<Redis>,
    servers: Vec<Redis>,
}

impl RedisSentinel {
    /// Starts a master with one replica.
    pub async fn start() -> Result<Self> {
        Self::start_with(1, Security::default()).await
    }

    /// Starts a master with `replicas`. The sentinels ask for the same login as the servers.
    pub async fn start_with(replicas: usize, security: Security) -> Result<Self> {
        let mut servers = vec![Redis::start_secured(security, &[]).await?];
        for _ in 0..replicas {
            servers.push(servers[0].start_replica().await?);
        }
        let ports = Port::reserve_many(SENTINELS)?;
        let everyone: Vec<_> = ports.iter().map(|port| port.addr).collect();
        let mut sentinels = Vec::new();
        for port in ports {
            sentinels.push(start_sentinel(port, &everyone, &servers).await?);
        }
        let group = Self { sentinels, servers };
        group.settle().await?;
        Ok(group)
    }

    /// The URL that names the sentinels.
    pub fn url(&self) -> String {
        let hosts = self.sentinels.iter().map(|sentinel| sentinel.addr());
        self.servers[0].secrets.url("redis+sentinel", hosts, &format!("/{NAME}"))
    }

    /// The master and the replicas, in an order that no failover changes.
    pub fn servers(&self) -> &[Redis] {
        &self.servers
    }

    /// The sentinels, in the order of the URL.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The server that most sentinels name. It may be dead.
    pub async fn master(&self) -> Result<&Redis> {
        self.master_other_than(None).await
    }

    /// Every server but the master.
    pub async fn replicas(&self) -> Result<Vec<&Redis>> {
        let master = self.master().await?.addr();
        Ok(self.servers.iter().filter(|server| server.addr() != master).collect())
    }

    /// Waits until most sentinels name a master other than `old`.
    pub async fn successor_of(&self, old: &Redis) -> Result<&Redis> {
        self.master_other_than(Some(old.addr())).await
    }

    /// Has the sentinels replace a healthy master, and returns the new one.
    pub async fn fail_over(&self) -> Result<&Redis> {
        let old = self.master().await?;
        let order = || async {
            self.sentinels[0].query(&["SENTINEL", "FAILOVER", NAME]).await.map(|()| true)
        };
        until("a replica fit for promotion", order).await?;
        self.successor_of(old).await
    }

    /// Cuts a server off from the sentinels and its replicas. Clients still reach it, and as
    /// nobody can tell it otherwise, a master goes on taking writes that will be lost.
    pub async fn cut_off(&self, server: &Redis) -> Result<()> {
        set_peer_rights(server, "-@all").await
    }

    /// Undoes [`cut_off`](Self::cut_off).
    pub async fn heal(&self, server: &Redis) -> Result<()> {
        set_peer_rights(server, "+@all").await
    }

    /// Waits until every replica follows the master, and could replace it. All must be running.
    pub async fn settle(&self) -> Result<()> {
        // A failover may be under way, so who the master is has to be asked each time.
        let all_follow = || async {
            let master = self.master().await?;
            for replica in self.servers.iter().filter(|server| server.addr() != master.addr()) {
                if !replica.follows(master).await? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        until("the replicas to catch up", all_follow).await?;
        for sentinel in &self.sentinels {
            until("the sentinels to see each other and the replicas", || sees_all(sentinel))
                .await?;
        }
        Ok(())
    }

    async fn master_other_than(&self, old: Option<SocketAddr>) -> Result<&Redis> {
        let mut patience = Patience::new("the sentinels to agree on a master");
        loop {
            let mut named = Vec::new();
            for sentinel in &self.sentinels {
                let answer = sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME]).await;
                let Ok::<(String, u16), _>((_, port)) = answer else { continue };
                named.push(port);
                let agreed = named.iter().filter(|other| **other == port).count() > SENTINELS / 2;
                let master = self.servers.iter().find(|server| server.addr().port() == port);
                if let Some(master) = master.filter(|master| agreed && Some(master.addr()) != old) {
                    return Ok(master);
                }
            }
            patience.pause().await?;
        }
    }
}

/// Each is told of the others and of the replicas, which it would take seconds to discover.
async fn start_sentinel(port: Port, everyone: &[SocketAddr], servers: &[Redis]) -> Result<Redis> {
    let (own, master) = (port.addr, &servers[0]);
    let id = |addr: SocketAddr| format!("{:040}", addr.port());
    let password = master.secrets.password();
    let mut lines = vec![
        format!("myid {}", id(own)),
        format!("monitor {NAME} {} {}", spaced(master.addr()), SENTINELS / 2 + 1),
        format!("down-after-milliseconds {NAME} 1000"),
        format!("failover-timeout {NAME} 3000"),
        format!("auth-user {NAME} {PEER}"),
        format!("auth-pass {NAME} {password}"),
        format!("sentinel-user {PEER}"),
        format!("sentinel-pass {password}"),
    ];
    for replica in &servers[1..] {
        lines.push(format!("known-replica {NAME} {}", spaced(replica.addr())));
    }
    for &other in everyone.iter().filter(|other| **other != own) {
        lines.push(format!("known-sentinel {NAME} {} {}", spaced(other), id(other)));
    }
    let launch = Launch::sentinel(&master.secrets, port);
    let sentinel =
        lines.iter().fold(launch, |launch, line| launch.set("sentinel", line)).start().await?;
    for (timer, milliseconds) in BRISK {
        sentinel.query::<()>(&["SENTINEL", "DEBUG", timer, milliseconds]).await?;
    }
    Ok(sentinel)
}

async fn sees_all(sentinel: &Redis) -> Result<bool> {
    type Entries = Vec<HashMap<String, String>>;
    let has = |entry: &HashMap<_, String>, field: &str, value| {
        entry.get(field).is_some_and(|found| found == value)
    };
    // Valkey leaves `master_down` among a sentinel's flags after a failover.
    let is_up =
        |other| has(other, "flags", "sentinel") || has(other, "flags", "sentinel,master_down");
    let replicas: Entries = sentinel.query(&["SENTINEL", "REPLICAS", NAME]).await?;
    let others: Entries = sentinel.query(&["SENTINEL", "SENTINELS", NAME]).await?;
    Ok(replicas
        .iter()
        .all(|replica| has(replica, "flags", "slave") && has(replica, "master-link-status", "ok"))
        && others.iter().all(is_up))
}

async fn set_peer_rights(server: &Redis, rights: &str) -> Result<()> {
    server.query::<()>(&["ACL", "SETUSER", PEER, rights]).await?;
    server.query(&["CLIENT", "KILL", "USER", PEER]).await
}
