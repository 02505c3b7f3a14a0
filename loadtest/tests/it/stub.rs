//! A student's sale server: the whole API in memory, with a flaw of the test's choosing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, sleep_until};

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    None,
    NeverAnswers,
    /// Answers nothing for a second, from its 50th purchase on.
    StallsOnce,
    /// Takes this many milliseconds over each purchase.
    Slow(u64),
    Oversells,
}

pub struct Stub {
    pub url: String,
    shop: Arc<Shop>,
    _runtime: Runtime,
}

struct Shop {
    flaw: Flaw,
    items: Mutex<HashMap<String, Item>>,
    asked: Mutex<(u64, Instant)>,
}

struct Item {
    terms: Value,
    orders: Vec<Value>,
}

type At = (State<Arc<Shop>>, Path<String>);

impl Stub {
    pub fn start(flaw: Flaw) -> Self {
        let runtime = Runtime::new().unwrap();
        let asked = Mutex::new((0, Instant::now()));
        let shop = Arc::new(Shop { flaw, items: Mutex::default(), asked });
        let routes = Router::new()
            .route("/shop/items/{item}", get(show).put(create).delete(remove))
            .route("/shop/items/{item}/orders", get(orders))
            .route("/shop/seckill/{item}", post(buy))
            .with_state(Arc::clone(&shop));
        let _inside = runtime.enter();
        let listener = baton_common::http::listen(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/shop/", listener.local_addr().unwrap());
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { url, shop, _runtime: runtime }
    }

    /// How many purchases have arrived.
    pub fn asked(&self) -> u64 {
        self.shop.asked.lock().0
    }

    pub fn items(&self) -> usize {
        self.shop.items.lock().len()
    }
}

async fn create((shop, Path(item)): At, Json(terms): Json<Value>) -> StatusCode {
    assert_eq!(terms["notify"], false, "a load test must not notify a real shop's customers");
    shop.items.lock().insert(item, Item { terms, orders: Vec::new() });
    StatusCode::CREATED
}

async fn remove((shop, Path(item)): At) {
    shop.items.lock().remove(&item);
}

async fn show((shop, Path(item)): At) -> Json<Value> {
    let item = &shop.items.lock()[&item];
    let (total, sold) = (item.terms["stock"].as_i64().unwrap(), item.orders.len() as i64);
    Json(json!({ "total": total, "sold": sold, "stock": total - sold }))
}

async fn orders((shop, Path(item)): At) -> Json<Value> {
    Json(json!({ "orders": shop.items.lock()[&item].orders, "next": null }))
}

async fn buy((shop, Path(item)): At, Json(mut order): Json<Value>) -> (StatusCode, Json<Value>) {
    let stalled_until = {
        let mut asked = shop.asked.lock();
        asked.0 += 1;
        if shop.flaw == Flaw::StallsOnce && asked.0 == 50 {
            asked.1 = Instant::now() + Duration::from_secs(1);
        }
        asked.1
    };
    match shop.flaw {
        Flaw::NeverAnswers => std::future::pending().await,
        Flaw::Slow(ms) => sleep(Duration::from_millis(ms)).await,
        _ => sleep_until(stalled_until).await,
    }

    let mut items = shop.items.lock();
    let Some(Item { terms, orders }) = items.get_mut(&item) else {
        return (StatusCode::NOT_FOUND, Json(json!({})));
    };
    let stock = terms["stock"].as_u64().unwrap() + u64::from(shop.flaw == Flaw::Oversells);
    if orders.len() as u64 == stock {
        return (StatusCode::GONE, Json(json!({ "outcome": "sold_out" })));
    }
    order["order"] = json!(format!("订单 \"{}\",<b>", orders.len()));
    orders.push(order.clone());
    (StatusCode::CREATED, Json(json!({ "outcome": "sold", "order": order["order"] })))
}
