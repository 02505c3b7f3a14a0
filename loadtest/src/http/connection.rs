//! One connection's loop: connect, wait for a turn, send, read, report.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::engine::Shared;
use super::response::{self, Response};
use super::{Exchange, Request, Traffic};
use crate::{Error, Result};

const MOST_RESPONSE_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// A connection gives up on a target that has been unreachable for this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) async fn run<T: Traffic>(
    shared: Arc<Shared<T>>,
    target: usize,
    opened: Option<std::net::TcpStream>,
) -> Result<()> {
    let Shared { load, clock, traffic, .. } = &*shared;
    let mut kept = opened.map(TcpStream::from_std).transpose()?;
    let mut request = Request::new(&load.targets[target]);
    let mut received = Vec::with_capacity(1024);
    // One timer, pushed back for each request, costs far less than a new one each time.
    let mut deadline = pin!(sleep(load.timeout));
    loop {
        let Some(stream) = &mut kept else {
            kept = reconnect(&shared, load.targets[target].addr).await?;
            if kept.is_none() {
                return Ok(());
            }
            continue;
        };
        let Some(planned_us) = shared.turn().await else { return Ok(()) };
        let Some(op) = traffic.next(target, &mut request) else {
            shared.run_dry();
            return Ok(());
        };

        let sent_us = clock.now();
        deadline.as_mut().reset(Instant::now() + load.timeout);
        let response = tokio::select! {
            biased;
            response = exchange(stream, request.bytes(), &mut received) => response.ok(),
            () = &mut deadline => None,
        };
        let answer = response.as_ref().map(|response| (response.status, &*response.body));
        let planned_us = planned_us.unwrap_or(sent_us);
        traffic.done(op, &Exchange { target, planned_us, sent_us, done_us: clock.now(), answer });
        if !response.is_some_and(|response| response.keep_alive) {
            kept = None;
        }
        if load.rate.is_none() {
            // Sending costs more than reading. Let every answer that has arrived be timed first,
            // or our own sends would count as the server's latency.
            tokio::task::yield_now().await;
        }
    }
}

/// Connects once. A server that is down gives `None`; only a shortage on our side is an error.
pub(super) async fn connect(addr: SocketAddr) -> Result<Option<TcpStream>> {
    match timeout(CONNECT_TIMEOUT, TcpStream::connect(addr)).await {
        Ok(Ok(stream)) => Ok(stream.set_nodelay(true).is_ok().then_some(stream)),
        Ok(Err(error)) => shortage(&error).map_or(Ok(None), Err),
        Err(_elapsed) => Ok(None),
    }
}

/// The error to report if `error` means that this machine ran out of something.
pub(super) fn shortage(error: &io::Error) -> Option<Error> {
    let what = match Errno::from_raw(error.raw_os_error()?) {
        Errno::EMFILE | Errno::ENFILE => {
            let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
            format!(
                "file descriptors (it may have {limit}): raise `ulimit -n` or lower --connections"
            )
        }
        Errno::EADDRNOTAVAIL => "local ports: lower --connections".to_owned(),
        _ => return None,
    };
    Some(Error::Exhausted(what))
}

async fn reconnect<T>(shared: &Shared<T>, addr: SocketAddr) -> Result<Option<TcpStream>> {
    let give_up = Instant::now() + PATIENCE;
    while !shared.is_over() && Instant::now() < give_up {
        if let Some(stream) = connect(addr).await? {
            return Ok(Some(stream));
        }
        shared.failed_connects.fetch_add(1, Relaxed);
        sleep(RECONNECT_PAUSE).await;
    }
    Ok(None)
}

async fn exchange(
    stream: &mut TcpStream,
    request: &[u8],
    received: &mut Vec<u8>,
) -> io::Result<Response> {
    stream.write_all(request).await?;
    received.clear();
    loop {
        let at_end = stream.read_buf(received).await? == 0;
        if let Some(response) = response::parse(received, at_end)? {
            return Ok(response);
        }
        if at_end || received.len() > MOST_RESPONSE_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
}
