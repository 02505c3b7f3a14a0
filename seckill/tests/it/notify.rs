//! Each order reaches the receiver, whatever happens to the node or the receiver.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use baton_testbed::{Redis, eventually};
use futures_util::stream;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::{Node, rush, statuses};

#[derive(Default)]
pub struct Receiver {
    mood: Mutex<Mood>,
    tries: Mutex<Vec<Value>>,
    accepted: Mutex<Vec<Value>>,
}

#[derive(Default, Clone, Copy)]
enum Mood {
    #[default]
    Accepts,
    Fails,
    Hangs,
    NeverEndsItsBody,
}

impl Receiver {
    pub async fn start() -> (Arc<Self>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/orders", listener.local_addr().unwrap());
        let receiver = Arc::new(Self::default());
        let routes = Router::new().route("/orders", axum::routing::post(Self::receive));
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::clone(&receiver))).into_future());
        (receiver, url)
    }

    pub async fn accepts(&self, orders: usize) {
        eventually("the notifications", async || {
            let accepted = self.accepted.lock();
            accepted.iter().map(|event| event["order"].as_str()).collect::<BTreeSet<_>>().len()
                == orders
        })
        .await;
    }

    async fn is_tried(&self, times: usize) {
        eventually("a try", async || self.tries.lock().len() >= times).await;
    }

    async fn receive(
        State(this): State<Arc<Self>>,
        headers: HeaderMap,
        Json(event): Json<Value>,
    ) -> (StatusCode, Body) {
        assert_eq!(event["order"], headers["idempotency-key"].to_str().unwrap());
        let mood = *this.mood.lock();
        this.tries.lock().push(event.clone());
        match mood {
            Mood::Hangs => std::future::pending().await,
            Mood::NeverEndsItsBody => {
                return (
                    StatusCode::OK,
                    Body::from_stream(stream::pending::<io::Result<String>>()),
                );
            }
            Mood::Accepts if event["buyer"] != "always refused" => this.accepted.lock().push(event),
            _ => return (StatusCode::INTERNAL_SERVER_ERROR, Body::empty()),
        }
        (StatusCode::NO_CONTENT, Body::empty())
    }
}

async fn shop(mood: Mood, flags: &[&str]) -> (Redis, Node, Arc<Receiver>) {
    let (redis, (receiver, url)) = (Redis::start().await.unwrap(), Receiver::start().await);
    *receiver.mood.lock() = mood;
    let node = Node::start(&redis.url(), &[&["--notify-url", &url], flags].concat()).await;
    node.create("item", json!({ "stock": 500, "per_buyer_limit": 2 })).await;
    (redis, node, receiver)
}

#[tokio::test]
async fn each_order_is_announced_as_it_is_listed_and_then_forgotten() {
    for strategy in ["batched", "script"] {
        let (redis, node, receiver) = shop(Mood::Accepts, &["--strategy", strategy]).await;
        node.create("quiet", json!({ "stock": 1, "notify": false })).await;
        node.buy("quiet", "ann").await.assert(201, "sold");
        node.order("item", json!({ "buyer": "安 \"/\n", "quantity": 2 }), None).await.order();
        receiver.accepts(1).await;

        let order = &node.orders("item").await[0];
        let event = json!({
            "item": "item", "order": order["order"], "buyer": "安 \"/\n", "quantity": 2, "at": order["at"],
        });
        assert_eq!(receiver.accepted.lock()[0], event);
        let keys = async |pattern| redis.query::<Vec<String>>(&["KEYS", pattern]).await.unwrap();
        eventually("the event to go", async || keys("*:due").await.is_empty()).await;
        assert_eq!(redis.query::<u64>(&["XLEN", &keys("*:outbox").await[0]]).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_2xx_counts_even_if_its_body_never_ends() {
    let (_redis, node, _) = shop(Mood::NeverEndsItsBody, &["--notify-timeout", "500ms"]).await;
    node.buy("item", "ann").await.assert(201, "sold");
    let delivered =
        async || node.metric(r#"seckill_notifications_total{result="delivered"}"#).await;
    eventually("the delivery to count", async || delivered().await > 0.0).await;
}

#[tokio::test]
async fn events_outlast_a_receiver_that_is_down_and_one_bad_event_blocks_no_other() {
    let (_redis, node, receiver) = shop(Mood::Fails, &[]).await;
    node.buy("item", "always refused").await.assert(201, "sold");
    assert_eq!(statuses(&rush(&[&node], "item", 200).await), [(201, 200)]);
    let backlog = async || node.metric("seckill_backlog_events").await;
    receiver.is_tried(100).await;
    eventually("the backlog to show", async || backlog().await == 201.0).await;
    *receiver.mood.lock() = Mood::Accepts;
    receiver.accepts(200).await;

    let tries = receiver.tries.lock().len();
    receiver.is_tried(tries + 1).await;
    eventually("the backlog to go", async || backlog().await == 1.0).await;
}

#[tokio::test]
async fn a_new_event_goes_before_any_number_of_retries_even_when_redis_is_full() {
    let (redis, (receiver, url)) = (Redis::start().await.unwrap(), Receiver::start().await);
    let silent = Node::start(&redis.url(), &[]).await;
    silent.create("item", json!({ "stock": 1 })).await;
    silent.buy("item", "ann").await.assert(201, "sold");
    // More overdue retries than a node could work through while this test waits.
    let outbox: Vec<String> = redis.query(&["KEYS", "*:outbox"]).await.unwrap();
    let (due, event) = (outbox[0].replace("outbox", "due"), |n: u32| {
        json!(["item", n.to_string(), "always refused", 1, "1-0"])
    });
    let retries: Vec<_> =
        (0..40_000).flat_map(|n| ["1".to_owned(), event(n).to_string()]).collect();
    let add: Vec<_> =
        ["ZADD", &due].into_iter().chain(retries.iter().map(String::as_str)).collect();
    redis.query::<()>(&add).await.unwrap();
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await.unwrap();

    let _node = Node::start(&redis.url(), &["--notify-url", &url]).await;
    receiver.accepts(1).await;
    assert!(receiver.tries.lock().len() < 20_000);
}

#[tokio::test]
async fn selling_does_not_wait_for_the_receiver() {
    let (_redis, node, receiver) = shop(Mood::Hangs, &["--notify-timeout", "1h"]).await;
    node.buy("item", "ann").await.assert(201, "sold");
    receiver.is_tried(1).await;
    assert_eq!(statuses(&rush(&[&node], "item", 200).await), [(201, 200)]);

    // With every seat taken, nothing picks up the next order.
    receiver.is_tried(128).await;
    node.create("late", json!({ "stock": 1_000_000, "per_buyer_limit": 1_000_000 })).await;
    eventually("the backlog", async || {
        node.buy("late", "bo").await.assert(201, "sold");
        node.metric("seckill_backlog_items").await >= 1.0
    })
    .await;
}

#[tokio::test]
async fn another_node_delivers_what_a_dead_one_sold_or_had_in_hand() {
    let (redis, node, hung) = shop(Mood::Hangs, &["--notify-timeout", "500ms"]).await;
    node.buy("item", "in hand").await.assert(201, "sold");
    hung.is_tried(1).await;
    node.process.kill();
    let silent = Node::start(&redis.url(), &["--strategy", "script"]).await;
    silent.buy("item", "never picked up").await.assert(201, "sold");
    silent.process.kill();

    let (receiver, url) = Receiver::start().await;
    let _survivor = Node::start(&redis.url(), &["--notify-url", &url]).await;
    receiver.accepts(2).await;
}
