//! The HTTP API. It trusts the buyer id that it is given, so it belongs behind a shop's gateway.

mod buy;
mod items;
mod orders;
mod request;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use baton_common::http::{AdminToken, Problem, ops_routes};
use hyper::body::Incoming;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};

use crate::error::Error;
use crate::strategy::Shop;

/// Serves until `shutdown`, and then finishes the requests in hand.
pub async fn serve(
    listener: TcpListener,
    shop: Arc<Shop>,
    router: Router,
    shutdown: CancellationToken,
) {
    let shared = Arc::new((shop, router));
    let service = tower::service_fn(move |request: Request<Incoming>| {
        let shared = Arc::clone(&shared);
        async move {
            let ((shop, router), uri) = (&*shared, request.uri().clone());
            // Purchases are nearly all of the traffic, so they skip the router.
            match uri.path().strip_prefix("/seckill/").filter(|item| !item.contains('/')) {
                Some(item) => Ok(buy::buy(shop, item, request).await.into_response()),
                None => router.clone().oneshot(request).await,
            }
        }
    });
    baton_common::http::serve(listener, service, shutdown).await;
}

/// Every route but the purchase.
pub fn router(shop: Arc<Shop>, admin: &AdminToken, registry: Registry) -> Router {
    let admin_routes = Router::new()
        .route("/items", get(items::list))
        .route("/items/{item}", put(items::create).delete(items::remove))
        .route("/items/{item}/restock", post(items::restock))
        .route("/items/{item}/orders", get(orders::list))
        .route("/items/{item}/orders/{order}", delete(orders::cancel));
    let ready = {
        let shop = Arc::clone(&shop);
        move || {
            let shop = Arc::clone(&shop);
            async move { shop.store.check().await.map_err(|why| why.to_string()) }
        }
    };
    Router::new()
        .route("/items/{item}", get(items::show))
        .merge(admin.protect(admin_routes))
        .with_state(shop)
        .merge(ops_routes(Arc::new(registry), openapi(), ready))
        .method_not_allowed_fallback(async || request::wrong_method())
        .fallback(async || Problem::not_found("there is no such route; /openapi.json lists them"))
}

fn openapi() -> String {
    #[derive(OpenApi)]
    #[openapi(
        info(title = "Baton flash sale", description = "Errors are RFC 9457 problems."),
        paths(
            buy::named,
            buy::anonymous,
            items::list,
            items::create,
            items::show,
            items::remove,
            items::restock,
            orders::list,
            orders::cancel
        )
    )]
    struct Api;

    let mut api = Api::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("admin", bearer);
    api.to_json().expect("the description is plain data")
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::NoSuchItem | Error::NoSuchOrder => StatusCode::NOT_FOUND,
            Error::NeedsBuyer => StatusCode::METHOD_NOT_ALLOWED,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Unreadable(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::InDoubt(_) => StatusCode::GATEWAY_TIMEOUT,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let allow =
            (self == Self::NeedsBuyer).then(|| [(header::ALLOW, HeaderValue::from_static("POST"))]);
        (allow, Problem::from(self)).into_response()
    }
}
