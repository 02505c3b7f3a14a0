//! The admin's side of a sale that is over: paging through its orders, and removing them.

use std::time::{Duration, Instant};

use baton_testbed::Redis;
use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::trial::{TOKEN, start_node};
use crate::bench::Sample;
use crate::http::{self, Client, Load};
use crate::{Error, Result};

#[derive(Deserialize)]
struct Page {
    orders: Vec<IgnoredAny>,
    next: Option<String>,
}

pub async fn list_and_remove(orders: u64) -> Result<Sample> {
    let redis = Redis::start().await?;
    let (addr, _node) = start_node(&redis.url(), "batched").await?;
    let client = Client::new(Some(TOKEN));
    let timed = async |method, rest: &str, json| {
        let (url, started) = (format!("http://{addr}/items/item{rest}"), Instant::now());
        match client.call(method, &url, json).await? {
            (status, body) if status.is_success() => {
                Ok((body, started.elapsed().as_secs_f64() * 1e3))
            }
            (status, _) => Err(Error::Setup(format!("{url} gave {status}"))),
        }
    };

    timed(Method::PUT, "", format!(r#"{{"stock":{orders},"anonymous":true}}"#)).await?;
    let rush = Load { connections: 1000, ..Load::new(vec![addr], Duration::from_secs(1)) };
    while http::measure(&rush, |_, buy| buy.get("/seckill/item").send()).await?.count(201) > 0 {}

    let (mut listed, mut pages_ms, mut next) = (0, Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let (body, ms) =
            timed(Method::GET, &format!("/orders?after={after}"), String::new()).await?;
        let page: Page = serde_json::from_slice(&body).map_err(Error::setup)?;
        listed += page.orders.len() as u64;
        pages_ms.push(ms);
        next = page.next;
    }
    if listed != orders {
        return Err(Error::Setup(format!("{listed} of {orders} orders were listed")));
    }
    let (_, remove_ms) = timed(Method::DELETE, "?with_orders=true", String::new()).await?;

    Ok(Sample::new()
        .with("first page ms", pages_ms[0])
        .with("middle page ms", pages_ms[pages_ms.len() / 2])
        .with("last page ms", pages_ms[pages_ms.len() - 1])
        .with("all pages ms", pages_ms.iter().sum())
        .with("remove ms", remove_ms))
}
