//! The HTTP load engine: HTTP/1.1 on raw TCP, one request in flight per connection.
//!
//! Every request that is sent ends in exactly one [`Traffic::done`], by its deadline at the latest.
//! At a fixed rate a request's latency counts from when it was *planned*, so a server that stalls
//! cannot hide the requests that it kept from being sent. The backlog is a number, not a queue.
//!
//! The engine has threads of its own, so nothing else that the process does adds to a latency.

mod client;
mod connection;
mod engine;
mod measure;
mod request;
mod response;

use std::net::SocketAddr;
use std::time::Duration;

pub use self::client::Client;
pub use self::engine::{Driven, Engine};
pub use self::measure::{Tally, measure};
pub use self::request::Request;
use crate::run::Micros;

/// Where to send how much.
#[derive(Clone, Debug)]
pub struct Load {
    /// The servers. Connections are dealt out among them in turn.
    pub targets: Vec<Target>,
    /// How many connections in all.
    pub connections: usize,
    /// Requests a second; with none, each connection sends as soon as it is answered.
    pub rate: Option<f64>,
    /// When to stop sending. Requests in flight are then drained.
    pub duration: Duration,
    /// How long a request may wait for its answer.
    pub timeout: Duration,
}

/// One server.
#[derive(Clone, Debug)]
pub struct Target {
    /// Where to connect.
    pub addr: SocketAddr,
    /// The `Host` header.
    pub host: String,
    /// What every path starts with; empty, or with no slash at its end.
    pub prefix: String,
}

/// What to send, and what to do with the answers.
pub trait Traffic: Send + Sync + 'static {
    /// What must be remembered about a request until it ends.
    type Op: Send;

    /// Writes the next request for target number `target`, or returns `None` if there are no more.
    fn next(&self, target: usize, request: &mut Request) -> Option<Self::Op>;

    /// Takes the end of a request.
    fn done(&self, op: Self::Op, exchange: &Exchange<'_>);
}

/// One request, ended.
pub struct Exchange<'a> {
    /// Which target it went to.
    pub target: usize,
    /// When it should have been sent.
    pub planned_us: Micros,
    /// When it was.
    pub sent_us: Micros,
    /// When it ended.
    pub done_us: Micros,
    /// The status and body; none if the deadline passed or the connection broke.
    pub answer: Option<(u16, &'a [u8])>,
}

impl Load {
    /// A closed loop of 100 connections.
    pub fn new(targets: Vec<impl Into<Target>>, duration: Duration) -> Self {
        Self {
            targets: targets.into_iter().map(Into::into).collect(),
            connections: 100,
            rate: None,
            duration,
            timeout: Duration::from_secs(10),
        }
    }
}

impl From<SocketAddr> for Target {
    fn from(addr: SocketAddr) -> Self {
        Self { addr, host: addr.to_string(), prefix: String::new() }
    }
}
