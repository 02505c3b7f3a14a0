//! An accept loop that times out slow clients and drains on shutdown, which `axum::serve` cannot.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use super::Problem;

/// How long a client may idle, or take over its headers, its body or reading a reply.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const DRAIN_PATIENCE: Duration = Duration::from_secs(15);
const MOST_CONNECTIONS: u64 = 50_000;
/// Kept back from clients, or a crowd could leave the process no file to reach its store with.
const MOST_SPARE_FILES: u64 = 2048;
const REFUSALS_AT_ONCE: usize = 32;
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);
const LARGEST_HEAD: usize = 32 * 1024;
/// A sale opens with everyone connecting at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 16_384;

/// Binds `address`, and logs where, since with port 0 the system chooses.
pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let listener = bind().map_err(|error| {
        std::io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
    })?;
    tracing::info!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

/// Serves until `shutdown`, then finishes the requests in hand. A connection that finds the server
/// full is answered 503.
pub async fn serve<S>(listener: TcpListener, service: S, shutdown: CancellationToken)
where
    S: tower::Service<Request<Incoming>, Response = Response, Error = Infallible>
        + Clone
        + Send
        + 'static,
    S::Future: Send,
{
    let mut protocol = http1::Builder::new();
    protocol
        .timer(TokioTimer::new())
        .header_read_timeout(CLIENT_PATIENCE)
        .max_header_size(LARGEST_HEAD)
        .max_buf_size(LARGEST_HEAD);
    // Replies are small, so one copy is cheaper than a vectored write.
    protocol.writev(false);
    let connections = GracefulShutdown::new();
    let most = most_connections();
    let [seats, refusals] = [most, REFUSALS_AT_ONCE].map(|count| Arc::new(Semaphore::new(count)));
    let admit = async || loop {
        let stream = accept(&listener).await;
        if let Ok(seat) = Arc::clone(&seats).try_acquire_owned() {
            return (stream, seat);
        }
        if let Ok(turn) = Arc::clone(&refusals).acquire_owned().await {
            tokio::spawn(refuse(stream, most, turn));
        }
    };
    while let Some((stream, seat)) = shutdown.run_until_cancelled(admit()).await {
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(CLIENT_PATIENCE));
        let service = TowerToHyperService::new(service.clone());
        let connection =
            connections.watch(protocol.serve_connection(TokioIo::new(Box::pin(stream)), service));
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a connection ended badly");
            }
            drop(seat);
        });
    }
    drop(listener);
    if tokio::time::timeout(DRAIN_PATIENCE, connections.shutdown()).await.is_err() {
        tracing::warn!("stopped with requests unanswered");
    }
}

/// Reads a request's body, unless it is over `limit` bytes or comes too slowly.
pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Problem> {
    let too_large =
        || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {limit} bytes"));
    // Reading would tell a client that waits for `100 Continue` to send it all.
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(CLIENT_PATIENCE, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Problem::bad_request(format!("the body could not be read: {error}"))),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
    }
}

fn most_connections() -> usize {
    let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _hard)| soft);
    (files - (files / 4).min(MOST_SPARE_FILES)).min(MOST_CONNECTIONS) as usize
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // One client gave up while it waited, which is no reason to keep the next waiting.
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                // Usually out of file descriptors, which only time mends.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Waits for the request, since a client may take an answer that comes before it for a fault.
async fn refuse(stream: TcpStream, most: usize, _turn: OwnedSemaphorePermit) {
    let full = service_fn(|_| async move {
        let detail = format!("this server is at its limit of {most} connections");
        let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail);
        Ok::<_, Infallible>(([(header::RETRY_AFTER, "1")], problem).into_response())
    });
    let answer =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), full);
    let _ = tokio::time::timeout(REFUSAL_PATIENCE, answer).await;
}
