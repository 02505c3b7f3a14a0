//! The rules of the sale, which every safe strategy keeps on several nodes.

use std::collections::BTreeSet;

use baton_testbed::{Redis, eventually};
use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::harness::{Node, Reply, rush, statuses, two_nodes};

crate::for_each_safe_strategy!(
    a_rush_buys_exactly_the_stock,
    two_orders_that_fit_apart_but_not_together_are_not_both_sold,
    twenty_clicks_buy_only_the_buyers_share,
    nothing_sells_outside_the_window,
    a_retried_request_makes_one_order,
    returned_stock_sells_at_once_on_every_node,
    only_an_anonymous_item_is_bought_with_get,
    ids_never_collide,
    a_round_stock_is_stored_as_digits,
);

async fn a_rush_buys_exactly_the_stock(strategy: &str) {
    let (_redis, one, other) = two_nodes(strategy, json!({ "stock": 40 })).await;
    let replies = rush(&[&one, &other], "item", 100).await;
    assert_eq!(statuses(&replies), [(201, 40), (410, 60)]);

    let told: BTreeSet<_> = replies.iter().filter(|r| r.status == 201).map(Reply::order).collect();
    let orders = other.orders("item").await;
    assert_eq!(orders.len(), 40);
    assert_eq!(told, orders.iter().map(|order| order["order"].as_str().unwrap()).collect());
    assert_eq!(one.stock("item").await, 0);
}

async fn two_orders_that_fit_apart_but_not_together_are_not_both_sold(strategy: &str) {
    let redis = Redis::start().await.unwrap();
    let (url, flags) = (redis.url(), ["--strategy", strategy, "--work", "100ms"]);
    let (one, other) = tokio::join!(Node::start(&url, &flags), Node::start(&url, &flags));
    one.create("item", json!({ "stock": 5, "per_buyer_limit": 5 })).await;
    let ask = |buyer, quantity| json!({ "buyer": buyer, "quantity": quantity });

    let both = [one.order("item", ask("ann", 3), None), other.order("item", ask("bo", 3), None)];
    assert_eq!(statuses(&join_all(both).await), [(201, 1), (410, 1)]);
    other.order("item", ask("cy", 2), None).await.assert(201, "sold");
    assert_eq!(one.stock("item").await, 0);
}

async fn twenty_clicks_buy_only_the_buyers_share(strategy: &str) {
    let (_redis, one, other) =
        two_nodes(strategy, json!({ "stock": 9, "per_buyer_limit": 3 })).await;
    let too_many = json!({ "buyer": "ann", "quantity": 4 });
    one.order("item", too_many, None).await.assert(409, "limit_reached");

    let clicks = join_all((0..20).map(|n| [&one, &other][n % 2].buy("item", "ann"))).await;
    assert_eq!(statuses(&clicks), [(201, 3), (409, 17)]);
    // A run of new buyers must not make a node forget an old one.
    one.buy("item", "bo").await.assert(201, "sold");
    one.buy("item", "ann").await.assert(409, "limit_reached");
    assert_eq!(one.stock("item").await, 5);
}

async fn nothing_sells_outside_the_window(strategy: &str) {
    let (_redis, one, other) = two_nodes(strategy, json!({ "stock": 1 })).await;
    let soon = |millis| Timestamp::now() + SignedDuration::from_millis(millis);
    one.create("later", json!({ "stock": 1, "opens_at": soon(3_600_000) })).await;
    other.buy("later", "ann").await.assert(403, "not_open");
    assert_eq!(one.stock("later").await, 1);

    // An early try uses up neither the buyer's share nor the key.
    one.create("opening", json!({ "stock": 1, "opens_at": soon(300) })).await;
    eventually("the opening", async || other.try_buy("opening", "ann").await.status == 201).await;

    let closes_at = soon(300);
    one.create("closing", json!({ "stock": 1_000_000, "closes_at": closes_at })).await;
    for n in 0.. {
        let (asked_at, reply) = (Timestamp::now(), one.buy("closing", &n.to_string()).await);
        if reply.status != 201 {
            return reply.assert(403, "closed");
        }
        assert!(asked_at < closes_at);
    }
}

async fn a_retried_request_makes_one_order(strategy: &str) {
    let (_redis, one, other) =
        two_nodes(strategy, json!({ "stock": 2, "per_buyer_limit": 9 })).await;
    let try_once = |n: usize| {
        [&one, &other][n % 2].order("item", json!({ "buyer": "ann" }), Some(["k", "\"k\""][n / 6]))
    };
    let tries = join_all((0..12).map(try_once)).await;
    assert_eq!(statuses(&tries), [(200, 11), (201, 1)]);
    assert!(tries.iter().all(|reply| reply.order() == tries[0].order()));

    let more = json!({ "buyer": "ann", "quantity": 2 });
    other.order("item", more, Some("k")).await.assert_problem(422, "different request");
    // The key is the buyer's own, and still finds its order after the sell-out.
    one.order("item", json!({ "buyer": "bo" }), Some("k")).await.assert(201, "sold");
    assert_eq!(try_once(0).await.order(), tries[0].order());
    assert_eq!(one.buyers("item").await, ["ann", "bo"]);
}

async fn returned_stock_sells_at_once_on_every_node(strategy: &str) {
    let (_redis, one, other) = two_nodes(strategy, json!({ "stock": 1 })).await;
    let first = one.buy("item", "ann").await;
    for node in [&one, &other] {
        node.buy("item", "bo").await.assert(410, "sold_out");
    }

    let cancel = format!("DELETE /items/item/orders/{}", first.order());
    let cancelled = join_all([one.admin(&cancel, ""), other.admin(&cancel, "")]).await;
    assert_eq!(statuses(&cancelled), [(200, 2)]);
    assert_eq!(one.stock("item").await, 1);
    other.buy("item", "ann").await.assert(201, "sold");

    assert_eq!(one.admin("POST /items/item/restock", json!({ "add": 2 })).await.status, 200);
    other.buy("item", "bo").await.assert(201, "sold");
    one.buy("item", "cy").await.assert(201, "sold");
    one.buy("item", "di").await.assert(410, "sold_out");
    let marks: Vec<_> = one.orders("item").await.iter().map(|o| o["cancelled"] == true).collect();
    assert_eq!(marks, [true, false, false, false]);
}

async fn only_an_anonymous_item_is_bought_with_get(strategy: &str) {
    let (_redis, one, other) = two_nodes(strategy, json!({ "stock": 2, "anonymous": true })).await;
    assert_eq!(one.send("HEAD /seckill/item", &[], "").await.status, 405);
    for (status, outcome) in [(201, "sold"), (201, "sold"), (410, "sold_out")] {
        other.send("GET /seckill/item", &[], "").await.assert(status, outcome);
    }
    one.create("named", json!({ "stock": 2 })).await;
    one.buy("named", "ann").await.assert(201, "sold");
    one.send("GET /seckill/named", &[], "").await.assert_problem(405, "POST");
    assert_eq!(one.stock("named").await, 1);
}

async fn ids_never_collide(strategy: &str) {
    let (_redis, node, _) = two_nodes(strategy, json!({ "stock": 99, "per_buyer_limit": 2 })).await;
    let pairs = [("a", "b:c"), ("a:b", "c"), ("stock", "1"), ("买家 \"{x}\"\n\0", "键")];
    for (buyer, key) in pairs {
        node.order("item", json!({ "buyer": buyer }), Some(key)).await.assert(201, "sold");
    }
    assert_eq!(node.buyers("item").await, pairs.map(|(buyer, _)| buyer));

    for item in ["Item", "item:", "{item}", "a b/c%", "秒杀", &"长".repeat(85)] {
        node.create(item, json!({ "stock": 1 })).await;
        node.buy(item, "a").await.assert(201, "sold");
        node.buy(item, "b").await.assert(410, "sold_out");
    }
}

#[tokio::test]
async fn all_safe_strategies_can_sell_one_item_together() {
    let redis = Redis::start().await.unwrap();
    let start = async |strategy| Node::start(&redis.url(), &["--strategy", strategy]).await;
    let nodes = join_all(["batched", "fenced", "sharded", "global", "script"].map(start)).await;
    nodes[0].create("item", json!({ "stock": 60 })).await;
    let replies = rush(&nodes.iter().collect::<Vec<_>>(), "item", 100).await;
    assert_eq!(statuses(&replies), [(201, 60), (410, 40)]);
    assert_eq!(nodes[0].orders("item").await.len(), 60);
}

#[tokio::test]
async fn buyers_who_wait_together_share_one_commit() {
    let redis = Redis::start().await.unwrap();
    let node = Node::start(&redis.url(), &["--work", "200ms"]).await;
    node.create("item", json!({ "stock": 200 })).await;
    assert_eq!(statuses(&rush(&[&node], "item", 200).await), [(201, 200)]);
    assert!(node.metric("seckill_batch_size_count").await <= 50.0);
    assert_eq!(node.buyers("item").await.into_iter().collect::<BTreeSet<_>>().len(), 200);
}

async fn a_round_stock_is_stored_as_digits(strategy: &str) {
    let (_redis, one, _) = two_nodes(strategy, json!({ "stock": 100_000_001 })).await;
    one.order("item", json!({ "buyer": "ann" }), None).await.assert(201, "sold");
    assert_eq!(one.stock("item").await, 100_000_000);
}
