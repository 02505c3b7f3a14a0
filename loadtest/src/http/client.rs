//! Single calls outside the measured load: preparing, probing and reading back.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, StatusCode, header};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;

use crate::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(30);
const MOST_BODY_BYTES: usize = 64 << 20;

/// A plain HTTP client that waits half a minute at most.
#[derive(Clone)]
pub struct Client {
    pool: legacy::Client<HttpConnector, Full<Bytes>>,
    bearer: Option<String>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Client {
    /// A client that sends this bearer token, if any, with each call.
    pub fn new(token: Option<&str>) -> Self {
        let mut pool = legacy::Client::builder(TokioExecutor::new());
        Self {
            pool: pool.pool_idle_timeout(Duration::from_secs(1)).build_http(),
            bearer: token.map(|token| format!("Bearer {token}")),
        }
    }

    /// Sends a GET.
    pub async fn get(&self, url: &str) -> Result<(StatusCode, Bytes)> {
        self.call(Method::GET, url, String::new()).await
    }

    /// Sends a request whose body is JSON, or empty.
    pub async fn call(
        &self,
        method: Method,
        url: &str,
        json: String,
    ) -> Result<(StatusCode, Bytes)> {
        let mut request = Request::builder().method(&method).uri(url);
        if let Some(bearer) = &self.bearer {
            request = request.header(header::AUTHORIZATION, bearer);
        }
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let exchange = async {
            let (head, body) = self.pool.request(request.body(json.into())?).await?.into_parts();
            let body = Limited::new(body, MOST_BODY_BYTES).collect().await?;
            Ok::<_, Failure>((head.status, body.to_bytes()))
        };
        let answer = tokio::time::timeout(PATIENCE, exchange).await;
        answer.unwrap_or_else(|_| Err("no answer in 30 s".into())).map_err(|failure| {
            Error::Setup(format!("{method} {url}: {}", baton_common::causes(&*failure)))
        })
    }
}
