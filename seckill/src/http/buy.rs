//! Buying: from a request to a purchase, and from its answer to a response.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use baton_common::http::Problem;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::request::{Path, idempotency_key, json};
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

/// Buys units for a buyer.
#[utoipa::path(
    post,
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
pub async fn buy(
    State(shop): State<Arc<Shop>>,
    Path(item): Path<String>,
    request: Request,
) -> Result<Response, Problem> {
    let key = idempotency_key(request.headers())?;
    let Wanted { buyer, quantity } = json(request.into_body()).await?;
    answer(&shop, &item, Purchase::new(buyer, quantity, key)?).await
}

/// Buys one unit as a new buyer, if the item is anonymous.
#[utoipa::path(
    get,
    path = "/seckill/{item}",
    params(("item" = String, Path)),
    responses(
        (status = 201, body = Reply, description = "`sold`; other outcomes are as for POST"),
        (status = 405, description = "The item is not anonymous"),
    ),
)]
pub async fn buy_anonymously(
    State(shop): State<Arc<Shop>>,
    Path(item): Path<String>,
) -> Result<Response, Problem> {
    let mut response = answer(&shop, &item, Purchase::anonymous()).await?;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// Without this, `HEAD` would run the `GET` handler and buy a unit.
pub async fn never_buy() -> impl IntoResponse {
    (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET, POST")])
}

async fn answer(shop: &Arc<Shop>, item: &str, purchase: Purchase) -> Result<Response, Problem> {
    limits::item_name(item)?;
    let started = Instant::now();
    let (outcome, response) = respond(shop.buy(item, purchase).await);
    shop.metrics.purchases.get_or_create(&[("outcome", outcome)]).inc();
    shop.metrics.latency.observe(started.elapsed().as_secs_f64());
    Ok(response)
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
