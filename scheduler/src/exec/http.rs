//! HTTP jobs. A request is sent once, even if its outcome is unknown, and redirects are failures.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Request};
use baton_common::http::Client;
use http_body_util::{BodyExt, Full};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::tail::Tail;
use super::{Failure, Invocation, within};
use crate::{HttpRequest, Run};

/// A server that never answers must not block its job for good.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub(super) async fn run(
    client: &Client,
    request: &HttpRequest,
    call: Invocation,
    timeout: Option<Duration>,
    run: &mut Run,
) -> Result<(), Failure> {
    let request = build(request, &call, run.manual).map_err(Failure::from_error)?;
    let mut tail = Tail::default();
    let exchange = async {
        let mut reply = client.request(request).await.map_err(Failure::from_error)?;
        run.http_status = Some(reply.status().as_u16());
        while let Some(frame) = reply.frame().await {
            tail.push(&frame.map_err(Failure::from_error)?.into_data().unwrap_or_default());
        }
        match reply.status() {
            status if status.is_success() => Ok(()),
            status => Err(Failure::Failed(format!("the server answered {status}"))),
        }
    };
    let outcome = within(timeout.or(Some(DEFAULT_TIMEOUT)), exchange).await;
    run.output = tail.into_text();
    outcome?
}

fn build(
    request: &HttpRequest,
    call: &Invocation,
    manual: bool,
) -> axum::http::Result<Request<Full<Bytes>>> {
    let body = Bytes::from(request.body.clone().unwrap_or_default());
    let job = utf8_percent_encode(&call.job, ESCAPED);
    let cause = if manual { "manual" } else { "scheduled" };
    let defaults = [
        ("user-agent", concat!("baton-scheduler/", env!("CARGO_PKG_VERSION")).to_owned()),
        // Some servers refuse a POST that does not state its length, even when that is zero.
        ("content-length", body.len().to_string()),
    ];
    let ours = [
        ("baton-job", job.to_string()),
        ("baton-scheduled-at", call.scheduled_at.to_string()),
        ("baton-attempt", call.attempt.to_string()),
        ("baton-token", call.token.to_string()),
        ("baton-node", utf8_percent_encode(&call.node, ESCAPED).to_string()),
        ("idempotency-key", format!("{job}/{cause}/{}", call.scheduled_at)),
    ];
    let theirs = request.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let mut headers = HeaderMap::new();
    for (name, value) in defaults.into_iter().chain(theirs).chain(ours) {
        headers.insert(name.parse::<axum::http::HeaderName>()?, value.try_into()?);
    }
    let mut built =
        Request::builder().method(request.method.as_str()).uri(&request.url).body(body.into())?;
    *built.headers_mut() = headers;
    Ok(built)
}
