//! The routes of orders.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use baton_common::http::Problem;
use serde::Deserialize;
use utoipa::IntoParams;

use super::request::{Path, query};
use crate::order::Order;
use crate::store::Page;
use crate::strategy::Shop;

const USUAL_PAGE: u64 = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// The most orders to return: 1,000 unless given, and at most 10,000.
    limit: Option<u64>,
}

/// Lists an item's orders, oldest first.
#[utoipa::path(
    get,
    path = "/items/{item}/orders",
    operation_id = "list_orders",
    security(("admin" = [])),
    params(("item" = String, Path), Paging),
    responses(
        (status = 200, body = Page, description = "A page of orders"),
        (status = 404, description = "There is no such item"),
    ),
)]
pub async fn list(
    State(shop): State<Arc<Shop>>,
    Path(item): Path<String>,
    uri: Uri,
) -> Result<Json<Page>, Problem> {
    let Paging { after, limit } = query(&uri)?;
    let after = after.as_deref().filter(|after| !after.is_empty());
    Ok(Json(shop.store.orders(&item, after, limit.unwrap_or(USUAL_PAGE)).await?))
}

/// Cancels an order. Its units return once, however often this is called.
#[utoipa::path(
    delete,
    path = "/items/{item}/orders/{order}",
    security(("admin" = [])),
    params(("item" = String, Path), ("order" = String, Path)),
    responses(
        (status = 200, body = Order, description = "The order, cancelled"),
        (status = 404, description = "There is no such item or order"),
    ),
)]
pub async fn cancel(
    State(shop): State<Arc<Shop>>,
    Path((item, order)): Path<(String, String)>,
) -> Result<Json<Order>, Problem> {
    Ok(Json(shop.store.cancel(&item, &order).await?))
}
