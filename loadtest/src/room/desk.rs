//! The presenter's page and its two calls, on loopback.
//!
//! No other web page can use them. It lacks the token; the browser names its origin, which is
//! refused; and if it points its own host name at this address, that name is refused.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::map_request;
use axum::routing::{get, post};
use axum::{Json, Router};
use baton_common::http::{AdminToken, Problem};

use super::board::{Board, View};
use super::conductor::Commands;
use super::web;
use crate::Error;

pub fn routes(board: Arc<Board>, commands: Commands, addr: SocketAddr, token: &str) -> Router {
    let calls = Router::new()
        .route("/state", get(state).with_state(board))
        .route("/command", post(command).with_state(Arc::new(commands)));
    let page = web::page(
        include_str!("../../templates/room/desk.html"),
        include_str!("../../templates/room/desk.css"),
        include_str!("../../templates/room/desk.js"),
    );
    let guard = move |request: Request| {
        std::future::ready(admit(request.headers(), addr.port()).map(|()| request))
    };
    page.merge(AdminToken::new(Some(token)).protect(calls)).layer(map_request(guard))
}

fn admit(headers: &HeaderMap, port: u16) -> Result<(), Problem> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_ours = ["127.0.0.1", "localhost"].iter().any(|name| host == format!("{name}:{port}"));
    let origins = headers.get_all(header::ORIGIN);
    if is_ours && origins.iter().all(|origin| *origin == format!("http://{host}")) {
        return Ok(());
    }
    Err(Problem::new(StatusCode::FORBIDDEN, "open the address that `loadtest up` printed"))
}

async fn state(State(board): State<Arc<Board>>) -> Json<View> {
    Json(board.view().clone())
}

/// Answers once the command has been carried out.
async fn command(State(commands): State<Arc<Commands>>, body: Body) -> Result<StatusCode, Problem> {
    let swamped = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "too many commands are waiting");
    let ticket = commands.try_send(web::json(body).await?).map_err(|_| swamped())?;
    match ticket.await.map_err(Error::setup).and_then(|done| done) {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(Error::Usage(why)) => Err(Problem::bad_request(why)),
        Err(error) => Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
