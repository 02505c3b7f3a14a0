//! What Baton's crates share: store URLs, connections, batching, supervision and HTTP.
//!
//! Something belongs here only when two crates need it.

pub mod batch;
#[cfg(feature = "cli")]
pub mod cli;
pub mod crew;
#[cfg(feature = "etcd")]
pub mod etcd;
#[cfg(feature = "http")]
pub mod http;
#[cfg(any(feature = "etcd", feature = "redis"))]
mod reconnect;
#[cfg(feature = "redis")]
pub mod redis;
pub mod tls;
pub mod url;
#[cfg(feature = "watchdog")]
pub mod watchdog;
#[cfg(feature = "zookeeper")]
pub mod zookeeper;

/// An error and each of its causes on one line, since clients often hide the reason deep down.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut messages: Vec<String> = std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect();
    messages.dedup_by(|cause, effect| effect.contains(cause.as_str()));
    messages.join(": ")
}
