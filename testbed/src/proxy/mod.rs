//! A TCP link that fails on demand.
//!
//! **Guarantee.** Bytes arrive in order or not at all, as on a real network: a connection that
//! lost any is reset rather than continued. Setting and healing a fault never waits for traffic.
//!
//! **Assumptions.** It knows no protocol. A "request" or "reply" is what one read returns, and it
//! runs on the Tokio runtime that started it.

mod connection;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::Result;
use crate::port::Port;

const BACKLOG: u32 = 4096;

/// Forwards a loopback port to a server. Faults add up until [`heal`](Self::heal).
#[derive(Debug)]
pub struct Proxy {
    link: Arc<Link>,
    acceptor: JoinHandle<()>,
    port: Port,
}

/// What has crossed a [`Proxy`] since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Connections accepted.
    pub connections: u64,
    /// Replies that followed a request on their connection. A pipeline counts once.
    pub round_trips: u64,
    /// Replies that were delayed.
    pub delayed: u64,
    /// Times that a connection's traffic got stuck in a hold or a black hole.
    pub held: u64,
    /// Replies that were discarded.
    pub dropped: u64,
    /// Connections that were reset.
    pub resets: u64,
}

impl Traffic {
    /// How often a fault met traffic. A fault that did not raise this has tested nothing.
    pub fn disturbed(&self) -> u64 {
        self.delayed + self.held + self.dropped + self.resets
    }
}

impl Proxy {
    /// Starts a healthy link to `upstream`.
    pub async fn start(upstream: SocketAddr) -> Result<Self> {
        let port = Port::reserve()?;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(port.addr)?;
        let listener = socket.listen(BACKLOG)?;
        let link = Arc::new(Link::default());
        let shared = Arc::clone(&link);
        let acceptor = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(connections.spawn(connection::relay(
                        Arc::clone(&shared),
                        client,
                        upstream,
                    ))),
                    // Out of file descriptors, until some connection ends.
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { link, acceptor, port })
    }

    /// Where clients connect.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr
    }

    /// Makes each round trip longer by `delay`, by delivering replies late. Throughput is kept.
    pub fn delay(&self, delay: Duration) {
        self.set(|faults| faults.delay = delay);
    }

    /// Resets every connection, however soon it is healed, and each new one.
    pub fn cut(&self) {
        self.set(|faults| faults.cut = true);
        let open = self.traffic().connections;
        self.set(|faults| faults.reset_below = open);
    }

    /// Passes nothing either way, and tells nobody. What was sent arrives on healing.
    pub fn black_hole(&self) {
        self.set(|faults| faults.black_hole = true);
    }

    /// Delivers requests and discards replies. Connections that lost one are reset on healing.
    pub fn drop_replies(&self) {
        self.set(|faults| faults.drop_replies = true);
    }

    /// Once: delivers the next request that has `text` in it, and resets its connection in place
    /// of the reply. An empty `text` matches any request.
    pub fn drop_reply_to(&self, text: impl AsRef<[u8]>) {
        *self.link.doomed_request.lock() = Some(text.as_ref().to_vec());
    }

    /// Keeps requests back. They arrive on healing, even if their sender has hung up.
    pub fn hold_requests(&self) {
        self.set(|faults| faults.hold_below = u64::MAX);
    }

    /// Like [`hold_requests`](Self::hold_requests), but only on connections that are open now.
    /// A client that reconnects overtakes its own earlier requests.
    pub fn hold_open_connections(&self) {
        let open = self.traffic().connections;
        self.set(|faults| faults.hold_below = open);
    }

    /// Once: starts to [hold open connections](Self::hold_open_connections) at the next request
    /// that has `text` in it.
    pub fn hold_from(&self, text: impl AsRef<[u8]>) {
        *self.link.late_request.lock() = Some(text.as_ref().to_vec());
    }

    /// From now on, Redis replies that name the port of `real` name that of `via` instead. Put
    /// before a sentinel, it sends clients to the master through another proxy.
    pub fn translate(&self, real: SocketAddr, via: SocketAddr) {
        let bulk = |addr: SocketAddr| format!("$5\r\n{}\r\n", addr.port());
        self.link.translations.lock().push((bulk(real), bulk(via)));
    }

    /// Ends every fault.
    pub fn heal(&self) {
        *self.link.doomed_request.lock() = None;
        *self.link.late_request.lock() = None;
        self.set(|faults| {
            *faults = Faults { reset_below: faults.reset_below, ..Faults::default() }
        });
    }

    /// The counters so far.
    pub fn traffic(&self) -> Traffic {
        *self.link.traffic.lock()
    }

    fn set(&self, change: impl FnOnce(&mut Faults)) {
        self.link.faults.send_modify(change);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

#[derive(Debug, Default)]
struct Link {
    faults: watch::Sender<Faults>,
    traffic: Mutex<Traffic>,
    doomed_request: Mutex<Option<Vec<u8>>>,
    late_request: Mutex<Option<Vec<u8>>>,
    translations: Mutex<Vec<(String, String)>>,
}

/// Connections are numbered from 0, so "below" a number means "opened before".
#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    delay: Duration,
    cut: bool,
    black_hole: bool,
    drop_replies: bool,
    reset_below: u64,
    hold_below: u64,
}
