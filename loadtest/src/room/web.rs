//! What the desk and the door share: files built into the program, and the rules a browser is given.

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use baton_common::http::{Problem, read_body};
use serde::de::DeserializeOwned;

const LARGEST_BODY: usize = 16 * 1024;

/// Nothing is loaded from anywhere else, no script but ours runs, and no page may frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// A page at `/`, with its `/page.css` and `/page.js`.
pub fn page(html: &'static str, css: &'static str, js: &'static str) -> Router {
    let file = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", html))
        .route("/page.css", file("text/css; charset=utf-8", css))
        .route("/page.js", file("text/javascript; charset=utf-8", js))
        .layer(map_response(confine))
}

/// Asks for no `Content-Type`, since `curl -d` sends the wrong one.
pub async fn json<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    let body = read_body(body, LARGEST_BODY).await?;
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)).map_err(
        |error| Problem::bad_request(format!("the body is not the JSON expected: {error}")),
    )
}

async fn confine(mut response: Response) -> Response {
    let rules: [(HeaderName, _); 5] = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(rules.map(|(name, rule)| (name, HeaderValue::from_static(rule))));
    response
}
