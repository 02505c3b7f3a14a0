//! A Redis Cluster of three shards, which replaces a master after a second's silence.

use super::Redis;
use super::launch::{Launch, PEER};
use crate::port::Port;
use crate::wait::{first, until};
use crate::{Result, Secrets, Security};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;
const SETTINGS: [(&str, &str); 4] = [
    ("cluster-enabled", "yes"),
    ("cluster-node-timeout", "1000"),
    // However stale a replica is, it stands for election, and it stays with its shard.
    ("cluster-replica-validity-factor", "0"),
    ("cluster-allow-replica-migration", "no"),
];

/// Redis Cluster. To force a shard's failover, kill or pause its [master](Self::master_of).
#[derive(Debug)]
pub struct RedisCluster {
    /// Shard `n` is made of every third server, from the `n`th.
    servers: Vec<Redis>,
}

impl RedisCluster {
    /// Starts three masters with one replica each.
    pub async fn start() -> Result<Self> {
        Self::start_with(1, Security::default()).await
    }

    /// Starts three masters with `replicas` each.
    pub async fn start_with(replicas: usize, security: Security) -> Result<Self> {
        let secrets = Secrets::new(security)?;
        let mut servers: Vec<Redis> = Vec::new();
        for index in 0..SHARDS * (1 + replicas) {
            let bus = Port::reserve()?;
            let bus_number = bus.number().to_string();
            let server = Launch::server(&secrets)?
                .set_all(&SETTINGS)
                .set_port("cluster-port", bus)
                .start()
                .await?;
            server.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await?;
            if index < SHARDS {
                let [from, to] = [index * SLOTS / SHARDS, (index + 1) * SLOTS / SHARDS - 1]
                    .map(|slot| slot.to_string());
                server.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", &from, &to]).await?;
            }
            let port = server.addr().port().to_string();
            for earlier in &servers {
                earlier.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_number]).await?;
            }
            servers.push(server);
        }
        for (index, replica) in servers.iter().enumerate().skip(SHARDS) {
            let master = node_id(&servers[index % SHARDS]).await?;
            let follow =
                || async { replica.query(&["CLUSTER", "REPLICATE", &master]).await.map(|()| true) };
            until("a replica to hear of its master", follow).await?;
        }
        let cluster = Self { servers };
        cluster.settle().await?;
        if replicas == 0 {
            // With nobody to take over, the short timeout could only stop it on a busy machine.
            for server in &cluster.servers {
                server.query::<()>(&["CONFIG", "SET", "cluster-node-timeout", "600000"]).await?;
            }
        }
        Ok(cluster)
    }

    /// The URL that names every server.
    pub fn url(&self) -> String {
        self.servers[0].secrets.url(
            "redis+cluster",
            self.servers.iter().map(|server| server.addr()),
            "",
        )
    }

    /// The masters and the replicas, in an order that no failover changes.
    pub fn servers(&self) -> &[Redis] {
        &self.servers
    }

    /// Waits for the server that serves `key`.
    pub async fn master_of(&self, key: &str) -> Result<&Redis> {
        // Every other server answers with a redirect.
        let serves =
            |server| async move { Redis::query(server, &["EXISTS", key]).await.map(|()| true) };
        first("a master for the key", self.servers.iter().collect(), serves).await
    }

    /// The other servers of `server`'s shard.
    pub fn replicas_of(&self, server: &Redis) -> Vec<&Redis> {
        let mut shard = self.shard(self.shard_of(server));
        shard.retain(|other| other.addr() != server.addr());
        shard
    }

    /// Waits until a replica has taken over from `old`.
    pub async fn successor_of(&self, old: &Redis) -> Result<&Redis> {
        first("a replica to take over", self.replicas_of(old), is_master).await
    }

    /// Moves the slot of `key` to the next shard, as resharding does, and returns its new master.
    pub async fn move_slot_of(&self, key: &str) -> Result<&Redis> {
        let source = self.master_of(key).await?;
        let target = self.master_of_shard((self.shard_of(source) + 1) % SHARDS).await?;
        let slot = source.query::<u16>(&["CLUSTER", "KEYSLOT", key]).await?.to_string();
        let (source_id, target_id) = (node_id(source).await?, node_id(target).await?);
        target.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &source_id]).await?;
        source.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &target_id]).await?;
        let (port, password) = (target.addr().port().to_string(), target.secrets.password());
        loop {
            let keys: Vec<String> =
                source.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]).await?;
            if keys.is_empty() {
                break;
            }
            let mut migrate = vec![
                "MIGRATE",
                "127.0.0.1",
                &port,
                "",
                "0",
                "30000",
                "AUTH2",
                PEER,
                password,
                "KEYS",
            ];
            migrate.extend(keys.iter().map(String::as_str));
            source.query::<()>(&migrate).await?;
        }
        for server in [target, source] {
            server.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &target_id]).await?;
        }
        Ok(target)
    }

    /// Waits until every server serves, and every replica could take over. All must be running.
    pub async fn settle(&self) -> Result<()> {
        for server in &self.servers {
            until("the cluster to form", || async {
                let nodes: String = server.query(&["CLUSTER", "NODES"]).await?;
                Ok(nodes.matches("slave").count() == self.servers.len() - SHARDS
                    && !nodes.contains("fail")
                    && server.says(&["CLUSTER", "INFO"], "cluster_state:ok").await?)
            })
            .await?;
        }
        for shard in 0..SHARDS {
            let master = self.master_of_shard(shard).await?;
            for replica in self.replicas_of(master) {
                replica.wait_until_following(master).await?;
            }
        }
        Ok(())
    }

    async fn master_of_shard(&self, shard: usize) -> Result<&Redis> {
        first("a master for the shard", self.shard(shard), is_master).await
    }

    fn shard(&self, shard: usize) -> Vec<&Redis> {
        self.servers.iter().skip(shard).step_by(SHARDS).collect()
    }

    fn shard_of(&self, server: &Redis) -> usize {
        self.servers.iter().take_while(|other| other.addr() != server.addr()).count() % SHARDS
    }
}

async fn node_id(server: &Redis) -> Result<String> {
    server.query(&["CLUSTER", "MYID"]).await
}

async fn is_master(server: &Redis) -> Result<bool> {
    server.says(&["INFO", "replication"], "role:master").await
}
