//! An accept loop that times out slow clients and drains on shutdown, which `axum::serve` cannot.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{Request, StatusCode};
use axum::response::Response;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use super::Problem;

/// How long a client may idle, or take over its headers, its body or reading a reply.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const DRAIN_PATIENCE: Duration = Duration::from_secs(15);
const MOST_CONNECTIONS: usize = 50_000;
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

/// Serves until `shutdown`, then finishes the requests in hand.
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
        .max_buf_size(LARGEST_HEAD);
    // Replies are small, so one copy is cheaper than a vectored write.
    protocol.writev(false);
    let connections = GracefulShutdown::new();
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let accept = async || (Arc::clone(&room).acquire_owned().await, listener.accept().await);
    while let Some((seat, accepted)) = shutdown.run_until_cancelled(accept()).await {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                // Usually out of file descriptors, which only time mends.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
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
    match tokio::time::timeout(CLIENT_PATIENCE, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is over {limit} bytes"),
        )),
        Ok(Err(error)) => Err(Problem::bad_request(format!("the body could not be read: {error}"))),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
    }
}
