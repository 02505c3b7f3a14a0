//! Replicas, Sentinel and Cluster: what a failover cannot lose, and what it still can.

use baton_testbed::{Proxy, Redis, RedisCluster, RedisSentinel, Security, eventually};
use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Node, rush, state_key, statuses};
use crate::notify::Receiver;

const BRISK: [&str; 4] = ["--timeout", "2s", "--lock-ttl", "1s"];

/// A node with `item` on sale, and one order for it, from Ann.
async fn open_sale(url: &str, flags: &[&str]) -> Node {
    let node = Node::start(url, &[&BRISK, flags].concat()).await;
    create(&node, "item", 100).await;
    node.insist("item", "ann").await.order();
    node
}

async fn create(node: &Node, item: &str, stock: u64) {
    let route = format!("PUT /items/{}", crate::harness::escape(item));
    eventually("the item", async || {
        node.admin(&route, json!({ "stock": stock })).await.status < 300
    })
    .await;
}

async fn buyers_on(redis: &Redis) -> Vec<String> {
    Node::start(&redis.url(), &["--replicas", "0"]).await.buyers("item").await
}

#[tokio::test]
async fn nothing_is_acknowledged_while_a_replica_is_frozen_not_even_a_retry() {
    join_all(["batched", "script"].map(async |strategy| {
        let master = Redis::start().await.unwrap();
        let replicas = tokio::try_join!(master.start_replica(), master.start_replica()).unwrap();
        let node = open_sale(&master.url(), &["--strategy", strategy]).await;
        replicas.1.pause();
        let first = node.try_buy("item", "bo").await;
        let (retry, newcomer) = tokio::join!(node.try_buy("item", "bo"), node.buy("item", "cy"));
        assert!(first.status >= 503 && retry.status >= 503, "{first:?} {retry:?}");
        // Once a round has fallen short, no more stock is tied up in orders that are in doubt.
        newcomer.assert(503, "busy");

        replicas.1.resume();
        node.insist("item", "bo").await.order();
        master.kill();
        replicas.1.promote().await.unwrap();
        assert_eq!(buyers_on(&replicas.1).await, ["ann", "bo"], "{strategy}");
    }))
    .await;
}

#[tokio::test]
async fn a_batch_waits_for_its_replica_once() {
    let master = Redis::start().await.unwrap();
    let _replica = master.start_replica().await.unwrap();
    let node = Node::start(&master.url(), &["--work", "200ms"]).await;
    node.create("item", json!({ "stock": 200 })).await;
    master.query::<()>(&["CONFIG", "RESETSTAT"]).await.unwrap();
    assert_eq!(statuses(&rush(&[&node], "item", 200).await), [(201, 200)]);

    let stats: String = master.query(&["INFO", "commandstats"]).await.unwrap();
    let waits = stats.split_once("cmdstat_wait:calls=").unwrap().1.split_once(',').unwrap().0;
    let waits: f64 = waits.parse().unwrap();
    assert!((node.metric("seckill_batch_size_count").await..=50.0).contains(&waits), "{waits}");
}

#[tokio::test]
async fn the_sale_follows_sentinel_through_a_dead_master_with_every_order() {
    let group = RedisSentinel::start().await.unwrap();
    let (url, master) = (group.url(), group.master().await.unwrap());
    let nodes = tokio::join!(open_sale(&url, &[]), open_sale(&url, &["--strategy", "script"]));
    let shop = async |shopper: usize| {
        let mut orders = Vec::new();
        for turn in 0..15 {
            if (shopper, turn) == (0, 5) {
                master.kill();
            }
            let node = [&nodes.0, &nodes.1][shopper % 2];
            let reply = node.insist("item", &format!("{shopper} {turn}")).await;
            orders.extend(reply.body["order"].as_str().map(str::to_owned));
        }
        orders
    };
    let told = join_all((0..8).map(shop)).await.concat();

    group.successor_of(master).await.unwrap();
    let listed = nodes.0.orders("item").await;
    assert_eq!((told.len(), listed.len(), nodes.0.stock("item").await), (99, 100, 0));
    assert!(told.iter().all(|told| listed.iter().any(|order| order["order"] == **told)));
}

#[tokio::test]
async fn a_master_that_is_cut_off_acknowledges_nothing_that_its_successor_lacks() {
    let group = RedisSentinel::start_with(2, Security::default()).await.unwrap();
    let old = group.master().await.unwrap();
    // This node knows only the old master, and so can never follow the failover.
    let (url, direct) = (group.url(), old.url());
    let (node, stranded) = tokio::join!(open_sale(&url, &[]), open_sale(&direct, &[]));
    group.cut_off(old).await.unwrap();
    let (lost, bo) = tokio::join!(stranded.buy("item", "lost"), node.insist("item", "bo"));
    assert!(lost.status >= 503, "{lost:?}");

    let new = group.successor_of(old).await.unwrap();
    assert_eq!(buyers_on(new).await, ["ann", "bo"]);
    assert_eq!(node.insist("item", "bo").await.order(), bo.order());
    let (exit, why) =
        crate::harness::run(&["serve", "--redis", &direct, "--listen", "127.0.0.1:0"]);
    assert!(exit == Some(1) && why.contains("0 of the 2 replicas"), "{why}");
}

#[tokio::test]
async fn a_master_that_restarts_without_its_replica_waits_for_it() {
    let master = Redis::start().await.unwrap();
    let replica = master.start_replica().await.unwrap();
    let node = open_sale(&master.url(), &[]).await;
    replica.cut_replication().await.unwrap();
    master.restart().await.unwrap();
    assert!(node.try_buy("item", "bo").await.status >= 503);
    replica.heal_replication().await.unwrap();
    node.insist("item", "bo").await.order();
}

/// One split: the master keeps one replica, and the other is promoted and sells too.
#[tokio::test]
async fn a_replica_that_falls_out_is_still_waited_for_unless_fewer_are_asked_for() {
    let cases = [(&[][..], false), (&["--replicas", "1"], true)];
    join_all(cases.map(async |(flags, loses_an_order)| {
        let master = Redis::start().await.unwrap();
        let (stale, _current) =
            tokio::try_join!(master.start_replica(), master.start_replica()).unwrap();
        let node = open_sale(&master.url(), flags).await;
        let key = eventually("the item to arrive", async || state_key(&stale, "item").await).await;
        let has_ann = async || stale.query(&["HEXISTS", &key, "buyer:ann"]).await.unwrap_or(false);
        eventually("both replicas to have the first order", has_ann).await;
        stale.cut_replication().await.unwrap();
        stale.promote().await.unwrap();
        if loses_an_order {
            node.insist("item", "bo").await.order();
        } else {
            assert!(node.try_buy("item", "bo").await.status >= 503);
        }
        let successor = open_sale(&stale.url(), &[]).await;
        successor.insist("item", "cy").await.order();
        assert_eq!(successor.buyers("item").await, ["ann", "cy"]);
    }))
    .await;
}

/// The loss that remains under the defaults. It takes two failovers, one on the heels of the other.
#[tokio::test]
async fn a_server_that_never_followed_the_last_master_lacks_that_masters_orders() {
    let first = Redis::start().await.unwrap();
    let (second, third) = tokio::try_join!(first.start_replica(), first.start_replica()).unwrap();
    open_sale(&first.url(), &[]).await;
    first.kill();
    second.promote().await.unwrap();
    open_sale(&second.url(), &[]).await.insist("item", "bo").await.order();
    second.kill();
    third.promote().await.unwrap();
    assert_eq!(buyers_on(&third).await, ["ann"]);
}

#[tokio::test]
async fn an_order_that_no_replica_has_does_not_make_an_item_sold_out() {
    let master = Redis::start().await.unwrap();
    let replica = master.start_replica().await.unwrap();
    let link = Proxy::start(master.addr()).await.unwrap();
    let node = open_sale(&master.url_via(&link), &[]).await;
    create(&node, "last one", 1).await;
    link.hold_from(r#"[["bo",1]]"#);
    let cut = async {
        eventually("the commit to be held", async || link.traffic().held > 0).await;
        replica.cut_replication().await.unwrap();
        link.heal();
    };
    assert!(tokio::join!(node.buy("last one", "bo"), cut).0.status >= 503);
    node.buy("last one", "cy").await.assert(503, "busy");
}

#[tokio::test]
async fn items_of_any_name_spread_over_a_cluster_and_sell_through_resharding_and_failover() {
    let (cluster, (receiver, notify)) =
        (RedisCluster::start().await.unwrap(), Receiver::start().await);
    let url = cluster.url();
    let notifying = ["--notify-url", &notify, "--notify-timeout", "1s"];
    let (batched, script) =
        tokio::join!(open_sale(&url, &notifying), open_sale(&url, &["--strategy", "script"]));
    let names = ["{a}", "{}", "}{", "a{b}c", "秒杀", "x y", "a:b", "1", "2", "3", "4", "5"];
    join_all(names.map(|name| create(&batched, name, 6))).await;
    let sell_two_of_each = async |round: &str| {
        let sell = async |name| {
            batched.insist(name, &format!("{round} 1")).await.order();
            script.insist(name, &format!("{round} 2")).await.order();
        };
        join_all(names.map(sell)).await;
    };
    sell_two_of_each("calm").await;

    let mut key = None;
    for master in &cluster.servers()[..3] {
        let held = join_all(names.map(|name| state_key(master, name))).await;
        key = held.into_iter().flatten().next();
        assert!(key.is_some(), "a shard has no item");
    }
    let moved_to = cluster.move_slot_of(&key.unwrap()).await.unwrap();
    sell_two_of_each("resharded").await;
    moved_to.kill();
    sell_two_of_each("failed over").await;

    for name in names {
        batched.insist(name, "late").await.assert(410, "sold_out");
        assert_eq!(batched.orders(name).await.len(), 6, "{name}");
    }
    assert_eq!(batched.admin("GET /items", "").await.body["items"].as_array().unwrap().len(), 13);
    receiver.accepts(1 + 6 * names.len()).await;
}
