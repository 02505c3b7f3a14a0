//! Server processes, and a client for them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::{Command, Output};

use axum::http::{HeaderMap, Request};
use baton_testbed::{Process, Redis, eventually};
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

pub const ADMIN: (&str, &str) = ("Authorization", "Bearer test-token");

pub struct Node {
    pub process: Process,
    pub addr: SocketAddr,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// The JSON, or else the text as a string.
    pub body: Value,
}

pub fn seckill(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seckill"));
    command.args(args);
    command
}

pub fn run(args: &[&str]) -> (Option<i32>, String) {
    let Output { status, stdout, stderr } = seckill(args).output().unwrap();
    (status.code(), String::from_utf8(if status.success() { stdout } else { stderr }).unwrap())
}

/// A Redis and two nodes, with `item` on sale on the given terms.
pub async fn two_nodes(strategy: &str, terms: Value) -> (Redis, Node, Node) {
    let redis = Redis::start().await.unwrap();
    let (url, flags) = (redis.url(), ["--strategy", strategy, "--allow-unsafe"]);
    let (one, other) = tokio::join!(Node::start(&url, &flags), Node::start(&url, &flags));
    one.create("item", terms).await;
    (redis, one, other)
}

/// Each of `buyers` new buyers asks for one unit at once, spread over the nodes.
pub async fn rush(nodes: &[&Node], item: &str, buyers: usize) -> Vec<Reply> {
    let buy = async |n: usize| nodes[n % nodes.len()].buy(item, &format!("rusher {n}")).await;
    join_all((0..buyers).map(buy)).await
}

pub fn statuses(replies: &[Reply]) -> Vec<(u16, usize)> {
    let mut counts = BTreeMap::new();
    replies.iter().for_each(|reply| *counts.entry(reply.status).or_default() += 1);
    counts.into_iter().collect()
}

/// The lock that the default strategy takes for `item`.
pub fn item_lock() -> String {
    baton_seckill::Strategy::Batched.lock_names("item").remove(0)
}

/// The key of an item's hash.
pub async fn state_key(redis: &Redis, item: &str) -> Option<String> {
    let keys: Vec<String> = redis.query(&["KEYS", "seckill:{*}:item:*"]).await.unwrap();
    keys.into_iter().find(|key| key.split_once(":item:").unwrap().1 == item)
}

impl Node {
    /// Unless the flags say otherwise, it is patient enough for an overloaded machine.
    pub async fn start(redis: &str, flags: &[&str]) -> Self {
        Self::start_as(seckill(&[]), redis, flags).await
    }

    pub async fn start_as(mut command: Command, redis: &str, flags: &[&str]) -> Self {
        command.args(["serve", "--redis", redis, "--listen", "127.0.0.1:0"]);
        command.args(flags).env("BATON_ADMIN_TOKEN", "test-token").env("BATON_TIMEOUT", "40s");
        let process = Process::start(&command).unwrap();
        Self { addr: process.listening_addr().await.unwrap(), process }
    }

    pub async fn restart(&mut self) {
        self.process.restart().unwrap();
        self.addr = self.process.listening_addr().await.unwrap();
    }

    pub async fn send(&self, route: &str, headers: &[(&str, &str)], body: impl ToString) -> Reply {
        self.try_send(route, headers, body).await.expect("the node answers")
    }

    /// `route` is a method and a path, as in `GET /healthz`.
    pub async fn try_send(
        &self,
        route: &str,
        headers: &[(&str, &str)],
        body: impl ToString,
    ) -> Option<Reply> {
        let (method, path) = route.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.addr));
        let request = headers
            .iter()
            .fold(request, |request, &(name, value)| request.header(name, value.as_bytes()));
        let request = request.body(Full::<axum::body::Bytes>::from(body.to_string())).unwrap();
        let client = Client::builder(TokioExecutor::new()).build_http();
        let (head, body) = client.request(request).await.ok()?.into_parts();
        let body = body.collect().await.ok()?.to_bytes();
        let body =
            serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        Some(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub async fn admin(&self, route: &str, body: impl ToString) -> Reply {
        self.send(route, &[ADMIN], body).await
    }

    pub async fn create(&self, item: &str, terms: Value) {
        let reply = self.admin(&format!("PUT /items/{}", escape(item)), terms).await;
        assert_eq!(reply.status, 201, "{reply:?}");
    }

    pub async fn buy(&self, item: &str, buyer: &str) -> Reply {
        self.order(item, json!({ "buyer": buyer }), None).await
    }

    pub async fn order(&self, item: &str, body: Value, key: Option<&str>) -> Reply {
        let key = key.map(|key| ("Idempotency-Key", key));
        self.send(&format!("POST /seckill/{}", escape(item)), key.as_slice(), body).await
    }

    /// One try of a purchase that always has the same key.
    pub async fn try_buy(&self, item: &str, buyer: &str) -> Reply {
        self.order(item, json!({ "buyer": buyer }), Some("the key")).await
    }

    /// Tries, as a client should, until the answer is neither `busy` nor `unknown`.
    pub async fn insist(&self, item: &str, buyer: &str) -> Reply {
        eventually("a final answer", async || {
            let reply = self.try_buy(item, buyer).await;
            if matches!(reply.status, 503 | 504) { Err(reply) } else { Ok(reply) }
        })
        .await
    }

    pub async fn stock(&self, item: &str) -> i64 {
        let reply = self.send(&format!("GET /items/{}", escape(item)), &[], "").await;
        reply.body["stock"].as_i64().unwrap_or_else(|| panic!("{reply:?}"))
    }

    /// Every order, read in small pages.
    pub async fn orders(&self, item: &str) -> Vec<Value> {
        let (mut orders, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let route = format!("GET /items/{}/orders?limit=7&after={cursor}", escape(item));
            let page = self.admin(&route, "").await.body;
            orders.extend(page["orders"].as_array().unwrap_or_else(|| panic!("{page}")).clone());
            after = page["next"].as_str().map(str::to_owned);
        }
        orders
    }

    pub async fn buyers(&self, item: &str) -> Vec<String> {
        let orders = self.orders(item).await;
        orders.iter().map(|order| order["buyer"].as_str().unwrap().to_owned()).collect()
    }

    /// A line of `/metrics`, or zero if it is not there yet.
    pub async fn metric(&self, name: &str) -> f64 {
        let page = self.send("GET /metrics", &[], "").await.body;
        let value = page.as_str().unwrap().lines().find_map(|line| line.strip_prefix(name));
        value.map_or(0.0, |value| value.trim().parse().unwrap())
    }

    /// Needs `--work`.
    pub async fn is_between_read_and_write(&self) {
        let inside = async || self.metric("seckill_in_critical_section").await > 0.0;
        eventually("the critical section", inside).await;
    }
}

impl Reply {
    pub fn order(&self) -> &str {
        self.body["order"].as_str().unwrap_or_else(|| panic!("no order in {self:?}"))
    }

    #[track_caller]
    pub fn assert(&self, status: u16, outcome: &str) {
        assert_eq!((self.status, &self.body["outcome"]), (status, &json!(outcome)), "{self:?}");
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(self.body["detail"].as_str().unwrap().contains(cause), "{self:?}");
    }
}

pub fn escape(item: &str) -> String {
    percent_encoding::utf8_percent_encode(item, percent_encoding::NON_ALPHANUMERIC).to_string()
}
