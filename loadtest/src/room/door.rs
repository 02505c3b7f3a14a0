//! The sale as the public sees it: a page for phones, the purchase, and the stock.
//!
//! This is all that `--listen` opens. No path or header of a visitor's reaches a node, save the
//! idempotency key, so the nodes' admin routes cannot be reached through it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use baton_common::http::Problem;
use qrcode::QrCode;
use qrcode::render::svg;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::board::Board;
use super::web;
use crate::Result;
use crate::sale::live::{Receipt, Wanted};

const LONGEST_BUYER: usize = 256;

/// How to reach the door.
#[derive(Clone, Serialize)]
pub struct Invitation {
    /// From this machine.
    pub here: SocketAddr,
    /// From others, one URL for each network; none if it listens on loopback.
    pub elsewhere: Vec<String>,
    /// The first of those as a QR code, in SVG.
    qr_code: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    buyer: String,
    quantity: Option<u16>,
}

pub fn routes(board: Arc<Board>) -> Router {
    let page = web::page(
        include_str!("../../templates/room/shop.html"),
        include_str!("../../templates/room/shop.css"),
        include_str!("../../templates/room/shop.js"),
    );
    Router::new()
        .route("/seckill/item1", any(buy))
        .route("/items/item1", get(show))
        .route("/readyz", get(async |board| show(board).await.map(|_| "ready\n")))
        .route("/healthz", get(async || "ok\n"))
        .with_state(board)
        .merge(page)
        .fallback(async || Problem::not_found("only /, /seckill/item1 and /items/item1 are here"))
}

impl Invitation {
    pub fn to(listening: SocketAddr) -> Result<Self> {
        let at = |ip: IpAddr| SocketAddr::new(ip, listening.port());
        let (here, mut ips) = match listening.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (at(Ipv4Addr::LOCALHOST.into()), interfaces()?),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (at(Ipv6Addr::LOCALHOST.into()), interfaces()?),
            ip => (listening, vec![ip]),
        };
        ips.retain(|ip| !ip.is_loopback() && (ip.is_ipv4() || listening.is_ipv6()));
        let elsewhere: Vec<_> = ips.into_iter().map(|ip| format!("http://{}/", at(ip))).collect();
        let qr_code = elsewhere.first().and_then(|url| QrCode::new(url).ok());
        Ok(Self {
            here,
            qr_code: qr_code.map(|code| code.render::<svg::Color>().build()),
            elsewhere,
        })
    }
}

fn interfaces() -> Result<Vec<IpAddr>> {
    let up = if_addrs::get_if_addrs()?.into_iter().filter(|it| it.is_oper_up());
    Ok(up.filter(|it| !it.is_link_local()).map(|it| it.ip()).collect())
}

async fn buy(State(board): State<Arc<Board>>, request: Request) -> Result<Response, Problem> {
    let wanted = match *request.method() {
        Method::GET => Wanted { buyer: None, quantity: 1, key: None },
        Method::POST => named(request).await?,
        _ => {
            let allowed = [(header::ALLOW, "GET, POST")];
            return Ok((StatusCode::METHOD_NOT_ALLOWED, allowed).into_response());
        }
    };
    // A task of its own hears the answer even if the buyer hangs up.
    let purchase = tokio::spawn(async move {
        let buyer = wanted.buyer.clone();
        let receipt = board.till().buy(wanted).await;
        board.count(&receipt, buyer.as_deref());
        receipt
    });
    let stopped = |_| Problem::new(StatusCode::GATEWAY_TIMEOUT, "the sale is being stopped");
    let Receipt { status, body, .. } = purchase.await.map_err(stopped)?;

    let is_problem = matches!(status.as_u16(), 400 | 404 | 422 | 500);
    let kind = if is_problem { "application/problem+json" } else { "application/json" };
    let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "no-store")];
    let retry = (status == StatusCode::SERVICE_UNAVAILABLE)
        .then(|| [(header::RETRY_AFTER, HeaderValue::from_static("1"))]);
    Ok((status, headers, retry, body).into_response())
}

async fn named(request: Request) -> Result<Wanted, Problem> {
    let key = request.headers().get("idempotency-key").cloned();
    let Named { buyer, quantity } = web::json(request.into_body()).await?;
    if !(1..=LONGEST_BUYER).contains(&buyer.len()) {
        return Err(Problem::bad_request("a buyer must be from 1 to 256 bytes"));
    }
    Ok(Wanted { buyer: Some(buyer), quantity: quantity.unwrap_or(1), key })
}

async fn show(State(board): State<Arc<Board>>) -> Result<Json<Value>, Problem> {
    let silent = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "no node answered");
    let mut item = board.till().show().await.filter(Value::is_object).ok_or_else(silent)?;
    (item["item"], item["anonymous"]) = ("item1".into(), true.into());
    Ok(Json(item))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn students_are_invited_only_to_an_address_that_they_can_reach() -> Result<()> {
        let closed = Invitation::to((Ipv4Addr::LOCALHOST, 8080).into())?;
        assert!(closed.elsewhere.is_empty() && closed.qr_code.is_none());
        let open = Invitation::to(([192, 0, 2, 7], 8080).into())?;
        assert_eq!(open.elsewhere, ["http://192.0.2.7:8080/"]);
        assert!(open.qr_code.is_some_and(|code| code.contains("<svg")));
        let everywhere = Invitation::to((Ipv4Addr::UNSPECIFIED, 8080).into())?;
        assert_eq!(everywhere.here, (Ipv4Addr::LOCALHOST, 8080).into());
        Ok(())
    }
}
