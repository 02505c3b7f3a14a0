//! The items of one run, through the server's admin routes: create, read back, remove.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::history::{ITEMS, Item, ORDERS, Order, Setup, number_in};
use crate::http::Client;
use crate::run::{History, Table};
use crate::{Error, Result};

const CALLS_AT_ONCE: usize = 32;
/// How long a server that has just been healed may go on failing reads.
const RECOVERY: Duration = Duration::from_secs(10);
const MOST_READINGS: usize = 5;

/// Items named `PREFIX1`, `PREFIX2` and so on.
pub struct Shelf {
    base_url: String,
    client: Client,
    pub prefix: String,
    pub setup: Setup,
}

#[derive(Deserialize)]
struct Page {
    orders: Vec<Listed>,
    #[serde(default)]
    next: Value,
}

#[derive(Deserialize)]
struct Listed {
    order: String,
    buyer: String,
    quantity: u32,
    #[serde(default)]
    cancelled: bool,
}

impl Shelf {
    pub fn new(base_url: String, token: Option<&str>, prefix: String, setup: Setup) -> Self {
        Self { base_url, client: Client::new(token), prefix, setup }
    }

    pub async fn stock_up(&self) -> Result<()> {
        let create = async |item| {
            let terms = json!({
                "stock": self.setup.stock_of(item),
                "per_buyer_limit": self.setup.per_buyer_limit,
                "notify": self.setup.notifies,
            });
            // Each reply pins a read buffer of 8 kB for as long as it is kept.
            self.call(Method::PUT, &self.url(item), terms.to_string()).await.map(drop)
        };
        self.each(create).await.map(drop)
    }

    /// Saves the items and their orders, and returns how many orders there are.
    ///
    /// A request that timed out may still apply, so it reads until the items stand still.
    pub async fn read_back(&self, history: &History, most_orders: u64) -> Result<u64> {
        let items = async || self.each(async |item| self.item(item).await).await;
        let mut before = items().await?;
        for _ in 0..MOST_READINGS {
            let orders = history.table(ORDERS)?;
            let counts =
                self.each(async |item| self.list(item, &orders, most_orders).await).await?;
            orders.finish()?;
            let after = items().await?;
            if after == before {
                history.save(ITEMS, &after)?;
                return Ok(counts.into_iter().sum());
            }
            before = after;
        }
        Err(Error::setup("the items went on changing after the load had stopped"))
    }

    pub async fn item(&self, item: u32) -> Result<Item> {
        self.read(&self.url(item)).await
    }

    /// The orders that stand on one page, and the cursor of the next page if there is one.
    pub async fn page(
        &self,
        item: u32,
        after: Option<&str>,
        limit: Option<u32>,
    ) -> Result<(Vec<Order>, Option<String>)> {
        let after = after.map(|at| format!("after={}", utf8_percent_encode(at, NON_ALPHANUMERIC)));
        let query: Vec<_> = after.into_iter().chain(limit.map(|n| format!("limit={n}"))).collect();
        let url = format!("{}/orders?{}", self.url(item), query.join("&"));
        let Page { orders, next } = self.read(url.trim_end_matches('?')).await?;
        let order = |Listed { order, buyer, quantity, .. }| Order {
            item,
            buyer: number_in(&buyer, "b"),
            quantity,
            order,
        };
        let next = match next {
            Value::Null => None,
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        };
        Ok((orders.into_iter().filter(|listed| !listed.cancelled).map(order).collect(), next))
    }

    async fn list(&self, item: u32, table: &Table<Order>, most_orders: u64) -> Result<u64> {
        let (mut after, mut seen, mut live) = (None, 0, 0);
        while seen <= most_orders {
            let (orders, next) = self.page(item, after.as_deref(), None).await?;
            orders.iter().for_each(|order| table.push(order));
            seen += orders.len().max(1) as u64;
            live += orders.len() as u64;
            if next.is_none() {
                return Ok(live);
            }
            after = next;
        }
        let item = self.url(item);
        Err(Error::Setup(format!("{item}/orders lists far more orders than were asked for")))
    }

    pub async fn remove(&self) -> Result<()> {
        let remove = async |item| {
            let url = format!("{}?with_orders=true", self.url(item));
            match self.client.call(Method::DELETE, &url, String::new()).await? {
                (status, _) if status.is_success() => Ok(()),
                // It was never created, or we were never allowed to.
                (StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                    Ok(())
                }
                (status, _) => Err(Error::Setup(format!("DELETE {url} answered {status}"))),
            }
        };
        self.each(remove).await.map(drop)
    }

    async fn each<T>(&self, visit: impl AsyncFn(u32) -> Result<T>) -> Result<Vec<T>> {
        stream::iter(self.setup.all_items())
            .map(|item| visit(item))
            .buffered(CALLS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn read<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        let since = Instant::now();
        let body = loop {
            match self.call(Method::GET, url, String::new()).await {
                Err(_) if since.elapsed() < RECOVERY => tokio::time::sleep(RECOVERY / 50).await,
                done => break done?,
            }
        };
        serde_json::from_slice(&body).map_err(|cause| Error::Setup(format!("GET {url}: {cause}")))
    }

    async fn call(&self, method: Method, url: &str, json: String) -> Result<bytes::Bytes> {
        let (status, body) = self.client.call(method.clone(), url, json).await?;
        let why = match status {
            _ if status.is_success() => return Ok(body),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "give --admin-token the token that the server was started with".to_owned()
            }
            _ => String::from_utf8_lossy(&body)
                .chars()
                .filter(|c| !c.is_control())
                .take(300)
                .collect(),
        };
        Err(Error::Setup(format!("{method} {url} answered {status}: {why}")))
    }

    fn url(&self, item: u32) -> String {
        format!("{}/items/{}{item}", self.base_url, self.prefix)
    }
}
