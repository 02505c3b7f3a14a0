//! The designs that are broken on purpose: they work until a fault meets them, and then they fail.

use baton_testbed::Redis;
use serde_json::json;

use crate::faults::pause_the_holder;
use crate::harness::{Node, rush, statuses, two_nodes};

#[tokio::test]
async fn textbook_sells_exactly_the_stock_while_nothing_goes_wrong() {
    let (redis, one, other) = two_nodes("textbook", json!({ "stock": 5 })).await;
    let sold = rush(&[&one, &other], "item", 4).await.iter().filter(|r| r.status == 201).count();
    for n in sold..5 {
        one.buy("item", &n.to_string()).await.assert(201, "sold");
    }
    other.buy("item", "late").await.assert(410, "sold_out");
    assert_eq!(one.orders("item").await.len(), 5);

    assert_eq!(one.admin("POST /items/item/restock", json!({ "add": 2 })).await.body["stock"], 2);
    assert_eq!(redis.query::<i64>(&["GET", "stock:item"]).await.unwrap(), 2);
    assert_eq!(one.admin("DELETE /items/item?with_orders=true", "").await.status, 204);
    assert!(!redis.query::<bool>(&["EXISTS", "stock:item"]).await.unwrap());
}

#[tokio::test]
async fn textbook_turns_buyers_away_while_the_articles_lock_key_is_held() {
    let (redis, node, _) = two_nodes("textbook", json!({ "stock": 5 })).await;
    redis.query::<()>(&["SET", "lock:item:item", "someone else"]).await.unwrap();
    node.buy("item", "ann").await.assert(503, "busy");
    assert_eq!(node.stock("item").await, 5);
}

#[tokio::test]
async fn textbook_oversells_when_the_holder_pauses() {
    let (statuses, node, _redis) = pause_the_holder("textbook", 1).await;
    assert_eq!(statuses, [201, 201]);
    assert_eq!(node.stock("item").await, -1);
}

#[tokio::test]
async fn unlocked_oversells_with_no_fault_at_all() {
    let redis = Redis::start().await.unwrap();
    let flags = ["--strategy", "unlocked", "--allow-unsafe", "--work", "1500ms"];
    let node = Node::start(&redis.url(), &flags).await;
    node.create("item", json!({ "stock": 1 })).await;
    assert_eq!(statuses(&rush(&[&node], "item", 3).await), [(201, 3)]);
    assert_eq!(node.stock("item").await, -2);
}

#[tokio::test]
async fn safe_and_textbook_nodes_refuse_to_share_an_item() {
    let (redis, textbook, _) = two_nodes("textbook", json!({ "stock": 5 })).await;
    textbook.buy("item", "ann").await.assert(201, "sold");
    for strategy in ["batched", "script"] {
        let safe = Node::start(&redis.url(), &["--strategy", strategy]).await;
        safe.buy("item", "bo").await.assert_problem(409, "textbook");
        safe.create(strategy, json!({ "stock": 5 })).await;
        safe.buy(strategy, "bo").await.assert(201, "sold");
        textbook.buy(strategy, "cy").await.assert_problem(409, "safe strategy");
    }
}
