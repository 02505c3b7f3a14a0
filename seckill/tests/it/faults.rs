//! Nodes that pause and die, and a Redis that loses replies and restarts.

use baton_testbed::{Etcd, Proxy, Redis, ZooKeeper, eventually};
use futures_util::future::{join_all, ready};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::{Node, item_lock, rush, state_key, statuses, two_nodes};

crate::for_each_safe_strategy!(
    a_commit_whose_reply_is_lost_makes_its_orders_once,
    a_damaged_item_or_a_dead_redis_is_never_sold_out,
    stock_and_orders_agree_when_clients_hang_up,
    no_acknowledged_order_is_lost_when_everything_is_killed,
);

/// Ann's node is frozen between its read and its write until Bo has been answered by another.
pub async fn pause_the_holder(strategy: &str, stock: u64) -> ([u16; 2], Node, Redis) {
    let redis = Redis::start().await.unwrap();
    let flags =
        ["--work", "1500ms", "--lock-ttl", "300ms", "--strategy", strategy, "--allow-unsafe"];
    let url = redis.url();
    let (slow, other) = tokio::join!(Node::start(&url, &flags), Node::start(&url, &flags[2..]));
    other.create("item", json!({ "stock": stock })).await;
    let (ann, bo) = tokio::join!(slow.insist("item", "ann"), async {
        slow.is_between_read_and_write().await;
        slow.process.pause();
        let bo = other.insist("item", "bo").await;
        slow.process.resume();
        bo
    });
    ([ann.status, bo.status], slow, redis)
}

#[tokio::test]
async fn a_holder_paused_past_its_ttl_is_refused_and_its_buyers_get_a_true_answer() {
    let cases = [("batched", 1, 410), ("batched", 2, 201), ("fenced", 1, 410), ("global", 1, 410)];
    join_all(cases.map(async |(strategy, stock, ann)| {
        let (statuses, slow, _redis) = pause_the_holder(strategy, stock).await;
        assert_eq!(statuses, [ann, 201], "{strategy}");
        assert_eq!(slow.metric(r#"seckill_refused_commits_total{reason="fenced"}"#).await, 1.0);
        assert_eq!(slow.stock("item").await, 0);
    }))
    .await;
}

/// A reads, pauses, B reads, A writes, B writes. Each write has the newest token seen so far.
#[tokio::test]
async fn a_write_with_a_good_token_is_still_refused_if_its_read_is_stale() {
    let redis = Redis::start().await.unwrap();
    let start =
        async |work| Node::start(&redis.url(), &["--work", work, "--lock-ttl", "300ms"]).await;
    let (a, b) = tokio::join!(start("1s"), start("2s"));
    a.create("item", json!({ "stock": 1 })).await;
    let (ann, bo) = tokio::join!(a.insist("item", "ann"), async {
        a.is_between_read_and_write().await;
        a.process.pause();
        let wake = async { (b.is_between_read_and_write().await, a.process.resume()) };
        tokio::join!(b.insist("item", "bo"), wake).0
    });
    assert_eq!(statuses(&[ann, bo]), [(201, 1), (410, 1)]);
    assert_eq!(b.stock("item").await, 0);
}

async fn a_commit_whose_reply_is_lost_makes_its_orders_once(strategy: &str) {
    let redis = Redis::start().await.unwrap();
    let link = Proxy::start(redis.addr()).await.unwrap();
    let flags = ["--strategy", strategy, "--lock", "memory://"];
    let (cut, direct) = (redis.url_via(&link), redis.url());
    let (unlucky, other) = tokio::join!(Node::start(&cut, &flags), Node::start(&direct, &flags));
    other.create("item", json!({ "stock": 2 })).await;
    assert_eq!(unlucky.stock("item").await, 2); // which also opens its connection for reads

    // While Redis takes no new connection, the commit cannot be sent again.
    let operator = baton_common::redis::Redis::connect(&direct.parse().unwrap()).await.unwrap();
    let admit = async |clients: u32| {
        let mut set = redis::cmd("CONFIG");
        set.arg(("SET", "maxclients", clients)).exec_async(&mut operator.clone()).await.unwrap();
    };
    admit(1).await;
    link.drop_reply_to(r#"[["ann",1]]"#);
    let (ann, ()) = tokio::join!(unlucky.buy("item", "ann"), async {
        eventually("the first copy to apply", async || other.stock("item").await == 1).await;
        other.buy("item", "bo").await.assert(201, "sold");
        admit(100).await;
    });
    ann.assert(201, "sold");
    assert!(link.traffic().disturbed() > 0);
    assert_eq!(other.buyers("item").await, ["ann", "bo"]);
    assert_eq!(other.orders("item").await[0]["order"], ann.order());
}

#[tokio::test]
async fn a_commit_that_is_never_answered_is_unknown_and_a_retry_finds_its_order() {
    let redis = Redis::start().await.unwrap();
    let link = Proxy::start(redis.addr()).await.unwrap();
    let flags = ["--timeout", "1900ms", "--lock", "memory://"];
    let node = Node::start(&redis.url_via(&link), &flags).await;
    node.create("item", json!({ "stock": 5 })).await;
    link.hold_from(r#"[["ann",1]]"#);
    node.try_buy("item", "ann").await.assert(504, "unknown");
    link.heal();
    node.insist("item", "ann").await.order();
    assert_eq!(node.buyers("item").await, ["ann"]);
}

/// Ann's commit is held up in the network, Bo takes the last unit, and a restock lets hers fit.
#[tokio::test]
async fn a_commit_that_arrives_late_never_sells_to_a_buyer_who_was_refused() {
    join_all(["batched", "sharded", "script"].map(async |strategy| {
        let redis = Redis::start().await.unwrap();
        let (link, url) = (Proxy::start(redis.addr()).await.unwrap(), redis.url());
        let (via, flags) = (redis.url_via(&link), ["--strategy", strategy, "--lock", "memory://"]);
        let (slow, other) = tokio::join!(Node::start(&via, &flags), Node::start(&url, &flags));
        other.create("item", json!({ "stock": 1 })).await;
        link.hold_from(r#"[["ann",1]]"#);
        let (ann, ()) = tokio::join!(slow.buy("item", "ann"), async {
            eventually("the commit to be held", async || link.traffic().held > 0).await;
            other.buy("item", "bo").await.assert(201, "sold");
        });
        other.admin("POST /items/item/restock", json!({ "add": 1 })).await;
        slow.process.kill();
        let answered = link.traffic().round_trips;
        link.heal();
        if strategy == "batched" {
            // Its version refuses the late copy too, so it can give a final answer.
            ann.assert(410, "sold_out");
            eventually("the late copy", async || link.traffic().round_trips > answered).await;
            assert_eq!(other.buyers("item").await, ["bo"]);
        } else {
            ann.assert(504, "unknown");
            eventually("the late copy", async || other.buyers("item").await == ["bo", "ann"]).await;
        }
    }))
    .await;
}

#[tokio::test]
async fn a_create_that_timed_out_does_not_bring_back_a_removed_item() {
    let redis = Redis::start().await.unwrap();
    let (link, url) = (Proxy::start(redis.addr()).await.unwrap(), redis.url());
    let (via, flags) = (redis.url_via(&link), ["--timeout", "1900ms", "--lock", "memory://"]);
    let (slow, other) = tokio::join!(Node::start(&via, &flags), Node::start(&url, &flags[2..]));
    link.hold_from("first_stock");
    slow.admin("PUT /items/item", json!({ "stock": 1 })).await.assert_problem(504, "may have");
    slow.process.kill();
    other.create("item", json!({ "stock": 1 })).await;
    assert_eq!(other.admin("DELETE /items/item", "").await.status, 204);

    redis.query::<()>(&["CONFIG", "RESETSTAT"]).await.unwrap();
    link.heal();
    let calls = async || redis.query::<String>(&["INFO", "commandstats"]).await.unwrap();
    eventually("the late copy", async || calls().await.contains("cmdstat_exists")).await;
    other.buy("item", "ann").await.assert_problem(404, "no such item");
}

#[tokio::test]
async fn tokens_of_one_redis_do_not_fence_out_another() {
    let (redis, node, _) = two_nodes("batched", json!({ "stock": 2 })).await;
    node.buy("item", "ann").await.assert(201, "sold");
    // As if the first lock store's clock were far ahead of the second's.
    let key = state_key(&redis, "item").await.unwrap();
    let fields: Vec<String> = redis.query(&["HKEYS", &key]).await.unwrap();
    let fence = fields.iter().find(|field| field.starts_with("fence:")).unwrap();
    redis.query::<()>(&["HSET", &key, fence, "9000000000000000"]).await.unwrap();

    let locks = Redis::start().await.unwrap();
    let moved = Node::start(&redis.url(), &["--lock", &locks.url()]).await;
    moved.buy("item", "bo").await.assert(201, "sold");
}

async fn a_damaged_item_or_a_dead_redis_is_never_sold_out(strategy: &str) {
    let (redis, node, _) = two_nodes(strategy, json!({ "stock": 9 })).await;
    let key = state_key(&redis, "item").await.unwrap();
    node.buy("item", "ann").await.assert(201, "sold");

    redis.kill();
    eventually("unreadiness", async || node.send("GET /readyz", &[], "").await.status == 503).await;
    let refused = node.buy("item", "bo").await;
    refused.assert(503, "busy");
    assert!(refused.headers.contains_key("retry-after"));
    redis.restart().await.unwrap();
    node.insist("item", "bo").await.assert(201, "sold");

    redis.query::<()>(&["HDEL", &key, "stock"]).await.unwrap();
    node.buy("item", "cy").await.assert_problem(500, "stock");
    redis.query::<()>(&["HSET", &key, "format", "2"]).await.unwrap();
    node.buy("item", "cy").await.assert_problem(500, "format is 2");
    node.admin("GET /items", "").await.assert_problem(500, "item: its format is 2");
    redis.query::<()>(&["DEL", &key]).await.unwrap();
    node.buy("item", "cy").await.assert_problem(404, "no such item");
    // Setting it up again would sell Ann's and Bo's units twice.
    node.admin("PUT /items/item", json!({ "stock": 9 })).await.assert_problem(409, "has orders");
}

async fn stock_and_orders_agree_when_clients_hang_up(strategy: &str) {
    let redis = Redis::start().await.unwrap();
    let node = Node::start(&redis.url(), &["--strategy", strategy, "--work", "3ms"]).await;
    node.create("item", json!({ "stock": 500, "anonymous": true })).await;
    let mut clients = Vec::new();
    for _ in 0..100 {
        let mut client = TcpStream::connect(node.addr).await.unwrap();
        client.write_all(b"GET /seckill/item HTTP/1.1\r\nHost: shop\r\n\r\n").await.unwrap();
        clients.push(client);
    }
    eventually("a first sale", async || node.stock("item").await < 500).await;
    drop(clients);

    node.buy("item", "ann").await.assert(201, "sold");
    let agree = async || node.orders("item").await.len() as i64 + node.stock("item").await == 500;
    eventually("stock and orders to agree", agree).await;
}

async fn no_acknowledged_order_is_lost_when_everything_is_killed(strategy: &str) {
    let redis = Redis::start().await.unwrap();
    let mut node =
        Node::start(&redis.url(), &["--strategy", strategy, "--lock-ttl", "500ms"]).await;
    let terms = json!({ "stock": 1000 });
    node.create("item", terms.clone()).await;
    let buy = |n| node.try_send("POST /seckill/item", &[], json!({ "buyer": format!("b{n}") }));
    let replies = stream::iter(0..200).map(buy).buffer_unordered(16);
    let mut sales = 0;
    let sold = replies.filter_map(|reply| ready(reply.filter(|reply| reply.status == 201)));
    let kill = |_: &_| {
        sales += 1;
        if sales == 31 {
            redis.kill();
            node.process.kill();
        }
    };
    let sold: Vec<_> = sold.inspect(kill).collect().await;

    redis.restart().await.unwrap();
    node.restart().await;
    assert_eq!(node.admin("PUT /items/item", terms).await.status, 200);
    let orders = node.orders("item").await;
    assert!(sold.len() > 30);
    assert!(sold.iter().all(|told| orders.iter().any(|order| order["order"] == told.order())));
    assert_eq!(node.stock("item").await, 1000 - orders.len() as i64);
    node.insist("item", orders[0]["buyer"].as_str().unwrap()).await.assert(409, "limit_reached");
    node.insist("item", "newcomer").await.assert(201, "sold");
}

#[tokio::test]
async fn selling_goes_on_after_the_script_cache_is_flushed() {
    let (redis, one, other) = two_nodes("batched", json!({ "stock": 9 })).await;
    for (node, buyer) in [(&one, "ann"), (&one, "bo"), (&other, "cy")] {
        node.buy("item", buyer).await.assert(201, "sold");
        redis.query::<()>(&["SCRIPT", "FLUSH"]).await.unwrap();
    }
    assert_eq!(one.stock("item").await, 6);
}

/// Redis's tokens are near 2^50 and etcd's start at 1, so one fence for both would shut etcd out.
#[tokio::test]
async fn an_item_goes_on_selling_as_it_moves_between_lock_stores() {
    let stores = tokio::try_join!(Redis::start(), Etcd::start(), ZooKeeper::start());
    let (redis, etcd, zookeeper) = stores.unwrap();
    let redlock = format!("redlock://{}", redis.addr());
    for (round, lock) in [redis.url(), etcd.url(), zookeeper.url(), redlock].iter().enumerate() {
        let (url, flags) = (redis.url(), ["--lock", lock]);
        let (one, other) = tokio::join!(Node::start(&url, &flags), Node::start(&url, &flags));
        one.admin("PUT /items/item", json!({ "stock": 80, "per_buyer_limit": 4 })).await;
        assert_eq!(statuses(&rush(&[&one, &other], "item", 20).await), [(201, 20)], "{lock}");
        assert_eq!(one.stock("item").await, 60 - 20 * round as i64);
        tokio::try_join!(one.process.terminate(), other.process.terminate()).unwrap();
    }
}

#[tokio::test]
async fn a_node_that_is_told_to_stop_answers_its_buyers_and_frees_its_locks() {
    let redis = Redis::start().await.unwrap();
    let node = Node::start(&redis.url(), &["--work", "2s", "--lock-ttl", "1h"]).await;
    node.create("item", json!({ "stock": 9 })).await;
    let stop = async { (node.is_between_read_and_write().await, node.process.terminate().await).1 };
    let (ann, exit) = tokio::join!(node.buy("item", "ann"), stop);
    ann.assert(201, "sold");
    assert!(exit.unwrap().success());
    assert!(!redis.query::<bool>(&["EXISTS", &item_lock()]).await.unwrap());
}
