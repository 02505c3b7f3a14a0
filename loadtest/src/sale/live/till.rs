//! Hands each purchase to a node, as a load balancer would, and notes the answer.
//!
//! The checks know buyers by number, so the till gives each name one, and no name reaches a node.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use http_body_util::BodyExt;
use hyper::header::HeaderValue;
use hyper::{Request, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::measures::Outcome;
use crate::run::{Clock, Micros};
use crate::sale::buyers::Reply;
use crate::sale::check::{REPLAYED, Tape};
use crate::sale::history::{Answer, Try};

/// Longer than a node takes to give up by itself, so only a frozen one meets it.
const PATIENCE: Duration = Duration::from_secs(10);
const SHOW_PATIENCE: Duration = Duration::from_secs(2);
const MOST_IN_FLIGHT: usize = 20_000;
const MOST_NAMES: usize = 1_000_000;

/// The way to one item.
pub struct Till {
    /// The item's name on the nodes.
    pub item: String,
    pub(super) tape: Mutex<Tape>,
    lanes: Arc<[Lane]>,
    client: baton_common::http::Client,
    clock: Clock,
    purchases: AtomicU32,
    /// By the hash of the name, so that a long name costs no more than a short one.
    buyers: Mutex<HashMap<u64, u32>>,
    hasher: RandomState,
}

/// A purchase.
pub struct Wanted {
    /// With none, it is a new buyer's.
    pub buyer: Option<String>,
    pub quantity: u16,
    pub key: Option<HeaderValue>,
}

/// The answer to a purchase.
pub struct Receipt {
    pub status: StatusCode,
    pub body: Bytes,
    pub outcome: Outcome,
    pub latency_us: Micros,
}

pub(super) struct Lane {
    pub addr: SocketAddr,
    pub is_shunned: AtomicBool,
    in_flight: AtomicUsize,
}

impl Till {
    pub(super) fn new(
        item: String,
        lanes: Arc<[Lane]>,
        client: baton_common::http::Client,
        clock: Clock,
    ) -> Self {
        let (tape, purchases, buyers, hasher) = Default::default();
        Self { item, tape, lanes, client, clock, purchases, buyers, hasher }
    }

    /// Must be run to its end, or the purchase stays in flight.
    pub async fn buy(&self, Wanted { buyer, quantity, key }: Wanted) -> Receipt {
        let (purchase, sent_us) = (self.purchases.fetch_add(1, Relaxed), self.clock.now());
        let buyer = buyer.map_or(Some(purchase), |name| self.number_of(&name, purchase));
        let Some(buyer) = buyer.filter(|_| self.tape.lock().in_flight() < MOST_IN_FLIGHT) else {
            let ((status, body), outcome) = (busy("too many buyers"), Answer::Busy.outcome());
            return Receipt { status, body, outcome, latency_us: 0 };
        };
        let node = self.choose(purchase as usize);
        let mut row = Try { quantity, node: node as u8, ..Try::sent(purchase, buyer, sent_us) };
        self.tape.lock().ask(&row);

        let url = format!("http://{}/seckill/{}", self.lanes[node].addr, self.item);
        let request = key
            .into_iter()
            .fold(Request::post(url), |request, key| request.header("Idempotency-Key", key));
        let body = format!(r#"{{"buyer":"b{buyer}","quantity":{quantity}}}"#);
        let (status, body) = self.send(node, request, body, PATIENCE).await;

        let reply: Reply<'_> = serde_json::from_slice(&body).unwrap_or_default();
        (row.status, row.done_us) = (status.as_u16(), self.clock.now());
        (row.answer, row.order) =
            (Answer::of(row.status, &reply.outcome), reply.order.into_owned());
        self.tape.lock().answer(&row);
        let outcome = if status == StatusCode::OK { REPLAYED } else { row.answer.outcome() };
        Receipt { status, body, outcome, latency_us: row.done_us - sent_us }
    }

    /// The item as a node shows it, if one does.
    pub async fn show(&self) -> Option<Value> {
        let node = self.choose(fastrand::usize(..self.lanes.len()));
        let url = format!("http://{}/items/{}", self.lanes[node].addr, self.item);
        let (status, body) = self.send(node, Request::get(url), String::new(), SHOW_PATIENCE).await;
        serde_json::from_slice(&body).ok().filter(|_| status.is_success())
    }

    fn number_of(&self, name: &str, unused: u32) -> Option<u32> {
        let (name, mut buyers) = (self.hasher.hash_one(name), self.buyers.lock());
        let has_room = buyers.len() < MOST_NAMES || buyers.contains_key(&name);
        has_room.then(|| *buyers.entry(name).or_insert(unused))
    }

    /// The healthy node with the fewest requests in hand; among equals, each in turn.
    fn choose(&self, turn: usize) -> usize {
        let nodes = (0..self.lanes.len()).map(|offset| (turn + offset) % self.lanes.len());
        let burden = |&node: &usize| {
            let lane = &self.lanes[node];
            (lane.is_shunned.load(Relaxed), lane.in_flight.load(Relaxed))
        };
        nodes.min_by_key(burden).unwrap_or_default()
    }

    /// Answers for a node that does not: `busy` if it was never reached, or else `unknown`.
    async fn send(
        &self,
        node: usize,
        request: hyper::http::request::Builder,
        body: String,
        patience: Duration,
    ) -> (StatusCode, Bytes) {
        let lane = &self.lanes[node];
        let exchange = async {
            let _in_hand = InHand::new(lane);
            let (head, body) = match self.client.request(request.body(body.into()).ok()?).await {
                Err(error) if error.is_connect() => return Some(Err(busy("the node is down"))),
                response => response.ok()?.into_parts(),
            };
            Some(Ok((head.status, body.collect().await.ok()?.to_bytes())))
        };
        let answer = tokio::time::timeout(patience, exchange).await.ok().flatten();
        answer.unwrap_or_else(|| Err(unknown())).unwrap_or_else(|our_own| {
            lane.is_shunned.store(true, Relaxed);
            our_own
        })
    }
}

impl Lane {
    pub fn new(addr: SocketAddr) -> Self {
        Self { addr, is_shunned: AtomicBool::new(false), in_flight: AtomicUsize::new(0) }
    }
}

/// Counts a request against its node until dropped.
struct InHand<'a>(&'a Lane);

impl<'a> InHand<'a> {
    fn new(lane: &'a Lane) -> Self {
        lane.in_flight.fetch_add(1, Relaxed);
        Self(lane)
    }
}

impl Drop for InHand<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

fn busy(why: &str) -> (StatusCode, Bytes) {
    (
        StatusCode::SERVICE_UNAVAILABLE,
        json!({ "outcome": "busy", "detail": why }).to_string().into(),
    )
}

fn unknown() -> (StatusCode, Bytes) {
    let reply = json!({ "outcome": "unknown", "detail": "the node did not answer" });
    (StatusCode::GATEWAY_TIMEOUT, reply.to_string().into())
}
