//! Real clusters, through redirects, failovers and elections.

use std::time::Duration;

use baton_lock::{Guard, Locks, Lost, connect};
use baton_testbed::{
    EtcdCluster, Quorum, Redis, RedisCluster, RedisSentinel, Server, Voter, ZooKeeperEnsemble,
    eventually,
};
use futures_util::future::try_join_all;

use crate::bed::{LONG_TTL, queue_up};
use crate::{hand_over, in_time};

async fn two_clients(url: &str, ttl: Duration) -> (Locks, Locks) {
    (connect(url).await.unwrap().with_ttl(ttl), connect(url).await.unwrap().with_ttl(ttl))
}

async fn replicated(name: &str, replica: &Redis) {
    let has_the_queue = async || {
        let keys: Vec<String> = replica.query(&["KEYS", &format!("*:queue:{name}")]).await.unwrap();
        !keys.is_empty()
    };
    eventually("the replica has the lock and its queue", has_the_queue).await;
}

async fn passes_on(guard: Guard, waiter: tokio::task::JoinHandle<Guard>) {
    eventually("the holder renews", async || guard.refresh().await).await;
    assert!(!waiter.is_finished());
    let token = guard.token();
    drop(guard);
    let next = in_time(waiter).await.unwrap();
    assert!(next.token() > token);
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_redis_cluster_takes_any_name_through_a_moved_slot_and_a_failover() {
    let cluster = RedisCluster::start().await.unwrap();
    let (ours, theirs) = two_clients(&cluster.url(), LONG_TTL).await;
    let odd = ["{", "}", "{}", "{}{a}", "a{b}c", "{b}", "{{a}}", "库存{一}"].map(str::to_owned);
    let names: Vec<_> = (0..40).map(|number| format!("item:{number}")).chain(odd).collect();
    let guards = try_join_all(names.iter().map(|name| ours.lock(name))).await.unwrap();
    for name in &names {
        let master = cluster.master_of(name).await.unwrap();
        assert!(master.query::<bool>(&["EXISTS", name]).await.unwrap(), "{name}");
    }
    drop(guards);
    for name in &names[38..] {
        hand_over(name, &ours, &theirs).await;
    }

    let guard = ours.lock("moved").await.unwrap();
    let waiter = queue_up("moved", &ours, &theirs).await;
    cluster.move_slot_of("moved").await.unwrap();
    passes_on(guard, waiter).await;

    cluster.settle().await.unwrap();
    let guard = ours.lock("orphaned").await.unwrap();
    let waiter = queue_up("orphaned", &ours, &theirs).await;
    let master = cluster.master_of("orphaned").await.unwrap();
    replicated("orphaned", cluster.replicas_of(master)[0]).await;
    master.kill();
    cluster.successor_of(master).await.unwrap();
    passes_on(guard, waiter).await;
}

#[tokio::test]
async fn a_hung_redis_shard_holds_up_only_its_own_names() {
    let cluster = RedisCluster::start_with(0, Default::default()).await.unwrap();
    let ours = connect(&cluster.url()).await.unwrap().with_ttl(LONG_TTL);
    // The worst one to hang is the one that the client listens to.
    let hung = eventually("the client subscribes", async || {
        for server in cluster.servers() {
            if !server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.unwrap().is_empty() {
                return Some(server);
            }
        }
        None
    })
    .await;
    let theirs = connect(&cluster.url()).await.unwrap();
    // One name for each shard.
    let mut names = Vec::new();
    for name in ["a", "b", "c"] {
        names.push((cluster.master_of(name).await.unwrap().addr() == hung.addr(), name));
    }
    names.sort();
    let [(false, healthy), _, (true, stuck)] = names[..] else { panic!("{names:?}") };

    hung.pause();
    let both_ways = async {
        hand_over(healthy, &theirs, &ours).await;
        hand_over(healthy, &ours, &theirs).await;
    };
    tokio::select! {
        got = ours.lock(stuck) => panic!("a hung shard gave {got:?}"),
        () = both_ways => {}
    }
}

#[tokio::test]
async fn a_replicated_lock_and_its_queue_follow_a_sentinel_failover() {
    let sentinel = RedisSentinel::start().await.unwrap();
    let (ours, theirs) = two_clients(&sentinel.url(), LONG_TTL).await;
    let guard = ours.lock("a").await.unwrap();
    let waiter = queue_up("a", &ours, &theirs).await;
    replicated("a", sentinel.replicas().await.unwrap()[0]).await;
    let master = sentinel.master().await.unwrap();
    master.kill();
    sentinel.successor_of(master).await.unwrap();
    passes_on(guard, waiter).await;
}

#[tokio::test]
async fn a_holder_leaves_a_demoted_master_that_still_takes_writes_and_learns_of_its_loss() {
    let sentinel = RedisSentinel::start().await.unwrap();
    let (ours, theirs) = two_clients(&sentinel.url(), LONG_TTL).await;
    let (master, replica) =
        (sentinel.master().await.unwrap(), sentinel.replicas().await.unwrap()[0]);
    replica.cut_replication().await.unwrap();
    let forgotten = ours.lock("a").await.unwrap();
    sentinel.cut_off(master).await.unwrap();
    let successor = sentinel.successor_of(master).await.unwrap();

    assert_eq!(in_time(forgotten.lost()).await, Lost::Revoked);
    let next = eventually("the new master grants it", async || theirs.try_lock("a").await).await;
    assert!(next.token() > forgotten.token() && next.issuer() == forgotten.issuer());
    assert!(successor.query::<bool>(&["EXISTS", "a"]).await.unwrap());
}

/// Kills the leader, and then freezes the next, each while it is the member that we talk to.
async fn outlives_its_leaders<M: Voter + std::ops::Deref<Target = Server>>(
    quorum: &Quorum<M>,
    scheme: &str,
) {
    let faults: [fn(&Server); 2] = [Server::kill, Server::pause];
    for (round, fault) in faults.into_iter().enumerate() {
        let leader = quorum.leader().await.unwrap();
        let mut hosts: Vec<_> = quorum.members().iter().map(|member| member.addr()).collect();
        hosts.sort_by_key(|host| *host != leader.addr());
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let url = format!("{scheme}://{}", hosts.join(","));
        let (ours, theirs) = two_clients(&url, Duration::from_secs(60)).await;
        let guard = ours.lock("a").await.unwrap();
        let waiter = queue_up("a", &ours, &theirs).await;
        fault(leader);
        quorum.successor_of(leader).await.unwrap();
        passes_on(guard, waiter).await;
        if round == 0 {
            leader.restart().await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_etcd_lock_and_its_queue_outlive_a_killed_and_a_frozen_leader() {
    outlives_its_leaders(&EtcdCluster::start().await.unwrap(), "etcd").await;
}

#[tokio::test]
async fn a_zookeeper_lock_and_its_queue_outlive_a_killed_and_a_frozen_leader() {
    outlives_its_leaders(&ZooKeeperEnsemble::start().await.unwrap(), "zk").await;
}
