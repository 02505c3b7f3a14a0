//! Buying: from a request to a purchase, and from its answer to a response.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use baton_common::http::Problem;
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::request::{idempotency_key, json, wrong_method};
use crate::error::Error;
use crate::item::one;
use crate::limits;
use crate::order::OrderId;
use crate::purchase::{Answer, Outcome, Purchase};
use crate::strategy::Shop;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Wanted {
    buyer: String,
    #[serde(default = "one")]
    quantity: u64,
}

#[derive(Serialize, ToSchema)]
struct Reply<'a> {
    /// `sold`, `sold_out`, `limit_reached`, `not_open`, `closed`, `busy` or `unknown`.
    outcome: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    order: Option<OrderId>,
    /// Why the outcome is `busy` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
}

/// Serves `/seckill/{item}`. `item` is as it stands in the path.
pub async fn buy(
    shop: &Arc<Shop>,
    item: &str,
    request: Request<Incoming>,
) -> Result<Response, Problem> {
    let item = percent_decode_str(item).decode_utf8();
    let item = item.map_err(|_| Problem::bad_request("an item's name must be UTF-8"))?;
    limits::item_name(&item)?;
    let purchase = match *request.method() {
        Method::POST => named(request).await?,
        Method::GET => anonymous(),
        _ => {
            return Ok(([(header::ALLOW, "GET, POST")], wrong_method()).into_response());
        }
    };
    let (started, is_get) = (Instant::now(), purchase.anonymous);

    let (outcome, mut response) = respond(shop.buy(&item, purchase).await);

    if is_get {
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
    shop.metrics.purchases.get_or_create(&[("outcome", outcome)]).inc();
    shop.metrics.latency.observe(started.elapsed().as_secs_f64());
    Ok(response)
}

/// Buys units for a buyer.
#[utoipa::path(
    post,
    operation_id = "buy",
    path = "/seckill/{item}",
    params(
        ("item" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe"),
    ),
    request_body = Wanted,
    responses(
        (status = 201, body = Reply, description = "`sold`: the order is stored"),
        (status = 200, body = Reply, description = "`sold`: this key made this order earlier"),
        (status = 403, body = Reply, description = "`not_open` or `closed`"),
        (status = 409, body = Reply, description = "`limit_reached`"),
        (status = 410, body = Reply, description = "`sold_out`"),
        (status = 503, body = Reply, description = "`busy`: certainly not applied"),
        (status = 504, body = Reply, description = "`unknown`: retry with the same key"),
        (status = 400, description = "The request is malformed or past a limit"),
        (status = 404, description = "There is no such item"),
        (status = 413, description = "The body is too large"),
        (status = 422, description = "The key was used for a different quantity"),
    ),
)]
async fn named(request: Request<Incoming>) -> Result<Purchase, Problem> {
    let key = idempotency_key(request.headers())?;
    let Wanted { buyer, quantity } = json(Body::new(request.into_body())).await?;
    Ok(Purchase::new(buyer, quantity, key)?)
}

/// Buys one unit as a new buyer, if the item is anonymous.
#[utoipa::path(
    get,
    operation_id = "buy_anonymously",
    path = "/seckill/{item}",
    params(("item" = String, Path)),
    responses(
        (status = 201, body = Reply, description = "`sold`; other outcomes are as for POST"),
        (status = 405, description = "The item is not anonymous"),
    ),
)]
fn anonymous() -> Purchase {
    Purchase::anonymous()
}

fn respond(answer: Answer) -> (&'static str, Response) {
    let (status, outcome, detail) = match &answer {
        Ok(Outcome::Sold(_)) => (StatusCode::CREATED, "sold", None),
        Ok(Outcome::Replayed(_)) => (StatusCode::OK, "sold", None),
        Ok(Outcome::SoldOut) => (StatusCode::GONE, "sold_out", None),
        Ok(Outcome::LimitReached) => (StatusCode::CONFLICT, "limit_reached", None),
        Ok(Outcome::NotOpen) => (StatusCode::FORBIDDEN, "not_open", None),
        Ok(Outcome::Closed) => (StatusCode::FORBIDDEN, "closed", None),
        Err(Error::Unavailable(why)) => (StatusCode::SERVICE_UNAVAILABLE, "busy", Some(&**why)),
        Err(Error::InDoubt(why)) => (StatusCode::GATEWAY_TIMEOUT, "unknown", Some(&**why)),
        Ok(Outcome::KeyReused) => return ("problem", Error::KeyReused.into_response()),
        Ok(Outcome::NeedsBuyer) => return ("problem", Error::NeedsBuyer.into_response()),
        Err(problem) => return ("problem", problem.clone().into_response()),
    };
    let order = answer.as_ref().ok().and_then(|outcome| outcome.order());
    let body =
        serde_json::to_vec(&Reply { outcome, order, detail }).expect("a reply is plain data");

    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    // A replay is counted apart, so that `sold` counts orders.
    (if status == StatusCode::OK { "replayed" } else { outcome }, response)
}
