//! The routes of items.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use baton_common::http::Problem;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::request::{Path, idempotency_key, json, query};
use crate::item::{Summary, Terms};
use crate::store::Created;
use crate::strategy::Shop;

#[derive(Serialize, ToSchema)]
pub struct Items {
    items: Vec<Summary>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Restock {
    /// Units to add.
    add: u64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Removal {
    /// Remove the item even if it has orders, and them with it.
    #[serde(default)]
    with_orders: bool,
}

/// Lists every item.
#[utoipa::path(
    get,
    path = "/items",
    operation_id = "list_items",
    security(("admin" = [])),
    responses((status = 200, body = Items, description = "The items, by name")),
)]
pub async fn list(State(shop): State<Arc<Shop>>) -> Result<Json<Items>, Problem> {
    Ok(Json(Items { items: shop.store.list().await? }))
}

/// Creates an item. It never resets one.
#[utoipa::path(
    put,
    path = "/items/{item}",
    security(("admin" = [])),
    params(("item" = String, Path)),
    request_body = Terms,
    responses(
        (status = 201, body = Summary, description = "Created"),
        (status = 200, body = Summary, description = "It exists with the same terms"),
        (status = 409, description = "It exists with different terms"),
    ),
)]
pub async fn create(
    State(shop): State<Arc<Shop>>,
    Path(item): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Summary>), Problem> {
    let (created, summary) = shop.store.create(&item, json(body).await?).await?;
    let status = if created == Created::Now { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(summary)))
}

/// Shows an item's terms and stock.
#[utoipa::path(
    get,
    path = "/items/{item}",
    params(("item" = String, Path)),
    responses(
        (status = 200, body = Summary, description = "The item"),
        (status = 404, description = "There is no such item"),
    ),
)]
pub async fn show(
    State(shop): State<Arc<Shop>>,
    Path(item): Path<String>,
) -> Result<Json<Summary>, Problem> {
    Ok(Json(shop.store.summary(&item).await?))
}

/// Removes an item.
#[utoipa::path(
    delete,
    path = "/items/{item}",
    security(("admin" = [])),
    params(("item" = String, Path), Removal),
    responses(
        (status = 204, description = "Removed"),
        (status = 404, description = "There is no such item"),
        (status = 409, description = "It has orders"),
    ),
)]
pub async fn remove(
    State(shop): State<Arc<Shop>>,
    Path(item): Path<String>,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    shop.store.remove(&item, query::<Removal>(&uri)?.with_orders).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Adds units to an item.
#[utoipa::path(
    post,
    path = "/items/{item}/restock",
    security(("admin" = [])),
    params(
        ("item" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe"),
    ),
    request_body = Restock,
    responses(
        (status = 200, body = Summary, description = "The item, with the units added"),
        (status = 404, description = "There is no such item"),
        (status = 422, description = "The key was used for a different number"),
    ),
)]
pub async fn restock(
    State(shop): State<Arc<Shop>>,
    Path(item): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Summary>, Problem> {
    let Restock { add } = json(body).await?;
    Ok(Json(shop.store.restock(&item, add, idempotency_key(&headers)?).await?))
}
