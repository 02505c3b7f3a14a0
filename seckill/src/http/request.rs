//! Reading requests, with every refusal a problem that names its cause.

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri};
use baton_common::http::{Problem, read_body};
use serde::de::DeserializeOwned;

use crate::limits;

/// The parameters in the path, percent-decoded.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|bad| Problem::bad_request(bad.body_text()))
    }
}

pub fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Problem> {
    let query = axum::extract::Query::try_from_uri(uri);
    query.map(|query| query.0).map_err(|bad| Problem::bad_request(bad.body_text()))
}

/// Asks for no `Content-Type`, since `curl -d` sends the wrong one.
pub async fn json<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    let body = read_body(body, limits::BODY_BYTES).await?;
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)).map_err(
        |error| Problem::bad_request(format!("the body is not the JSON expected: {error}")),
    )
}

/// The `Idempotency-Key`: quoted, as its draft standard has it, or bare, as most clients send it.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let mut values = headers.get_all("idempotency-key").into_iter();
    let Some(value) = values.next() else { return Ok(None) };
    let key = match value.as_bytes() {
        quoted @ [b'"', ..] => serde_json::from_slice(quoted).ok(),
        bare => String::from_utf8(bare.to_vec()).ok(),
    };
    let key: String = key.filter(|_| values.next().is_none()).ok_or_else(|| {
        Problem::bad_request("Idempotency-Key must be one string of text, quoted or bare")
    })?;
    limits::id("Idempotency-Key", &key)?;
    Ok(Some(key))
}

pub fn wrong_method() -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes only the methods in Allow")
}
