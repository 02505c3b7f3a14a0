//! The routes that every server has.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::registry::Registry;

use super::Problem;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `/healthz`, `/readyz`, `/metrics` and `/openapi.json`. `ready` says why the server cannot work.
pub fn ops_routes<F>(
    metrics: Arc<Registry>,
    openapi_json: String,
    ready: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> Router
where
    F: Future<Output = Result<(), String>> + Send + 'static,
{
    let readiness = move || async move {
        ready()
            .await
            .map(|()| "ready\n")
            .map_err(|why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, why))
    };
    let scrape = move || async move {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &metrics)
            .map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
        .route(
            "/openapi.json",
            get(([(header::CONTENT_TYPE, "application/json")], Bytes::from(openapi_json))),
        )
}
