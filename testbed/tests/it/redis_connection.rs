use std::time::Duration;

use baton_common::redis::{Notice, Redis as Connection};
use baton_testbed::{Proxy, Redis, RedisCluster, RedisSentinel, eventually};
use redis::{AsyncTypedCommands, RedisResult};

use crate::parsed;

async fn connect(url: String) -> Connection {
    Connection::connect(&parsed(url)).await.unwrap()
}

async fn set(connection: &Connection, key: &str, value: &str) -> RedisResult<()> {
    connection.clone().set(key, value).await
}

async fn stored(server: &Redis, key: &str) -> Option<String> {
    server.query(&["GET", key]).await.ok().flatten()
}

async fn writes_reach(server: &Redis, connection: &Connection, key: &str, value: &str) {
    eventually("a write to reach the new master", async || {
        set(connection, key, value).await.is_ok()
            && stored(server, key).await.as_deref() == Some(value)
    })
    .await;
}

#[tokio::test]
async fn a_connection_outlives_a_restart_and_a_silent_link() {
    let redis = Redis::start().await.unwrap();
    let link = Proxy::start(redis.addr()).await.unwrap();
    let connection = connect(redis.url_via(&link)).await;
    redis.restart().await.unwrap();
    writes_reach(&redis, &connection, "key", "after the restart").await;
    link.hold_open_connections();
    writes_reach(&redis, &connection, "key", "on a new connection").await;
    assert!(link.traffic().held > 0);
}

#[tokio::test]
async fn a_connection_follows_sentinel_from_a_dead_master_and_back() {
    let group = RedisSentinel::start().await.unwrap();
    let connection = connect(group.url()).await;
    let mut news = connection.subscribe("news");
    assert_eq!(news.next().await, Some(Notice::Subscribed));

    let old = group.master().await.unwrap();
    old.kill();
    let new = group.successor_of(old).await.unwrap();
    writes_reach(new, &connection, "key", "one").await;
    assert_eq!(news.next().await, Some(Notice::Subscribed));
    connection.lend("key").await.unwrap().set("key", "by a lent connection").await.unwrap();

    old.restart().await.unwrap();
    group.settle().await.unwrap();
    assert_eq!(group.fail_over().await.unwrap().addr(), old.addr());
    eventually("the way back", async || {
        let mut server = connection.lend("key").await.ok()?;
        let info: String = redis::cmd("INFO").query_async(&mut server).await.ok()?;
        info.contains(&format!("tcp_port:{}", old.addr().port())).then_some(())
    })
    .await;
    writes_reach(old, &connection, "key", "two").await;
}

#[tokio::test]
async fn writes_leave_a_demoted_master_that_would_still_take_them() {
    let group = RedisSentinel::start().await.unwrap();
    let connection = connect(group.url()).await;
    let old = group.master().await.unwrap();
    group.cut_off(old).await.unwrap();
    let new = group.successor_of(old).await.unwrap();

    writes_reach(new, &connection, "key", "moved").await;
    for _ in 0..100 {
        connection.clone().incr("later", 1).await.unwrap();
    }
    assert_eq!(
        (stored(new, "later").await, stored(old, "later").await),
        (Some("100".into()), None)
    );
    old.query::<()>(&["SET", "doomed", "1"]).await.expect("it still thinks that it is master");

    group.heal(old).await.unwrap();
    group.settle().await.unwrap();
    assert_eq!(stored(old, "doomed").await, None);
}

#[tokio::test]
async fn a_frozen_sentinel_holds_nobody_up() {
    let group = RedisSentinel::start().await.unwrap();
    group.sentinels()[0].pause();
    set(&connect(group.url()).await, "key", "value").await.unwrap();
}

#[tokio::test]
async fn a_promoted_stale_replica_has_forgotten_the_latest_writes() {
    let master = Redis::start().await.unwrap();
    let replica = master.start_replica().await.unwrap();
    master.query::<()>(&["SET", "key", "early"]).await.unwrap();
    eventually("replication", async || stored(&replica, "key").await).await;
    replica.cut_replication().await.unwrap();
    master.query::<()>(&["SET", "key", "late"]).await.unwrap();
    replica.promote().await.unwrap();
    assert_eq!(stored(&replica, "key").await.unwrap(), "early");
}

#[tokio::test]
async fn no_request_fails_or_repeats_while_its_slot_moves() {
    let cluster = RedisCluster::start_with(0, Default::default()).await.unwrap();
    let mut connection = connect(cluster.url()).await;
    let moved = std::cell::Cell::new(false);
    let reshard = async {
        cluster.move_slot_of("count").await.unwrap();
        let owner = cluster.move_slot_of("count").await.unwrap();
        moved.set(true);
        owner
    };
    let count = async {
        let mut sent = 0;
        while !moved.get() {
            sent += 1;
            assert_eq!(connection.incr("count", 1).await.unwrap(), sent);
        }
        sent
    };
    let (owner, sent) = tokio::join!(reshard, count);
    assert_eq!(stored(owner, "count").await, Some(sent.to_string()));
}

#[tokio::test]
async fn a_connection_follows_a_shard_from_a_frozen_master_and_from_a_dead_one() {
    let cluster = RedisCluster::start().await.unwrap();
    let connection = connect(cluster.url()).await.with_timeout(Duration::from_millis(300));
    let first = cluster.master_of("key").await.unwrap();
    first.pause();
    let second = cluster.successor_of(first).await.unwrap();
    writes_reach(second, &connection, "key", "one").await;
    writes_reach(second, &connection.separate(), "key", "from a newcomer").await;

    first.resume();
    cluster.settle().await.unwrap();
    second.kill();
    writes_reach(cluster.successor_of(second).await.unwrap(), &connection, "key", "two").await;
}
