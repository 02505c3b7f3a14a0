//! The routes, apart from the rules of selling.

use serde_json::json;

use crate::harness::{ADMIN, two_nodes};

#[tokio::test]
async fn creating_an_item_again_never_resets_it() {
    let terms = json!({ "stock": 3, "opens_at": "2020-01-01T08:00:00.0004+08:00" });
    let (_redis, one, other) = two_nodes("batched", terms.clone()).await;
    one.buy("item", "ann").await.assert(201, "sold");
    one.admin("POST /items/item/restock", json!({ "add": 1 })).await;

    let again = other.admin("PUT /items/item", terms).await;
    let item = json!({
        "item": "item", "total": 4, "stock": 3, "sold": 1, "per_buyer_limit": 1,
        "opens_at": "2020-01-01T00:00:00Z", "closes_at": null, "anonymous": false, "notify": true,
    });
    assert_eq!((again.status, &again.body), (200, &item));
    other.admin("PUT /items/item", json!({ "stock": 3 })).await.assert_problem(409, "different");
    assert_eq!(one.admin("GET /items", "").await.body, json!({ "items": [item] }));
    other.buy("item", "ann").await.assert(409, "limit_reached");
}

#[tokio::test]
async fn a_restock_with_a_key_is_made_once() {
    let (_redis, one, other) = two_nodes("batched", json!({ "stock": 0 })).await;
    let (route, keyed) = ("POST /items/item/restock", [ADMIN, ("Idempotency-Key", "delivery 1")]);
    for node in [&one, &other] {
        assert_eq!(node.send(route, &keyed, json!({ "add": 5 })).await.body["stock"], 5);
    }
    one.send(route, &keyed, json!({ "add": 6 })).await.assert_problem(422, "different");
    assert_eq!(one.admin(route, json!({ "add": 5 })).await.body["total"], 10);
}

#[tokio::test]
async fn an_item_with_orders_is_removed_only_on_request_and_its_name_starts_afresh() {
    let (_redis, one, other) = two_nodes("batched", json!({ "stock": 3 })).await;
    let old = one.try_buy("item", "ann").await;
    other.admin("DELETE /items/item", "").await.assert_problem(409, "with_orders");
    assert_eq!(other.admin("DELETE /items/item?with_orders=true", "").await.status, 204);
    one.buy("item", "bo").await.assert_problem(404, "no such item");

    other.create("item", json!({ "stock": 1 })).await;
    let cancel = format!("DELETE /items/item/orders/{}", old.order());
    other.admin(&cancel, "").await.assert_problem(404, "no such order");
    one.try_buy("item", "ann").await.assert(201, "sold");
    one.buy("item", "bo").await.assert(410, "sold_out");
}

#[tokio::test]
async fn a_bad_request_is_a_problem_that_names_the_cause() {
    let (_redis, node, _) = two_nodes("batched", json!({ "stock": 3 })).await;
    let long_buyer = json!({ "buyer": "x".repeat(257) }).to_string();
    let window =
        r#"{"stock":1,"opens_at":"2030-01-02T00:00:00Z","closes_at":"2030-01-01T00:00:00Z"}"#;
    for (route, body, status, cause) in [
        ("POST /seckill/item", "", 400, "JSON"),
        ("POST /seckill/item", "{}", 400, "buyer"),
        ("POST /seckill/item", r#"{"buyer":""}"#, 400, "buyer must be 1 to 256"),
        ("POST /seckill/item", &long_buyer, 400, "not 257"),
        ("POST /seckill/item", r#"{"buyer":"a","quantity":0}"#, 400, "quantity must"),
        ("POST /seckill/item", r#"{"buyer":"a","quantity":1000001}"#, 400, "quantity must"),
        ("POST /seckill/item", r#"{"buyer":"a","quantity":-1}"#, 400, "-1"),
        ("POST /seckill/item", r#"{"buyer":"a","quanity":2}"#, 400, "quanity"),
        ("POST /seckill/item", &" ".repeat(20_000), 413, "16384 bytes"),
        ("POST /seckill/%FF", r#"{"buyer":"a"}"#, 400, "UTF-8"),
        ("POST /seckill/other", r#"{"buyer":"a"}"#, 404, "no such item"),
        ("PUT /items/new", r#"{"stock":1000000000001}"#, 400, "stock must"),
        ("PUT /items/new", r#"{"stock":1,"per_buyer_limit":0}"#, 400, "per_buyer_limit"),
        ("PUT /items/new", r#"{"stock":1,"opens_at":"2030-01-01 10:00"}"#, 400, "offset"),
        ("PUT /items/new", window, 400, "after opens_at"),
        ("PUT /items/a%1Bb", r#"{"stock":1}"#, 400, "control character"),
        ("POST /items/item/restock", r#"{"add":0}"#, 400, "units to add"),
        ("POST /items/item/restock", r#"{"add":1000000000000}"#, 400, "total"),
        ("POST /items/other/restock", r#"{"add":1}"#, 404, "no such item"),
        ("GET /items/item/orders?after=x", "", 400, "after"),
        ("GET /items/item/orders?limit=0", "", 400, "limit"),
        ("GET /items/item/orders?limit=10001", "", 400, "limit"),
        ("GET /items/item/orders?buyer=ann", "", 400, "buyer"),
        ("DELETE /items/item?with_order=true", "", 400, "with_order"),
        ("PATCH /items/item", "", 405, "Allow"),
        ("PUT /seckill/item", "", 405, "Allow"),
        ("GET /items/other/orders", "", 404, "no such item"),
        ("DELETE /items/item/orders/7", "", 404, "no such order"),
        ("DELETE /items/other", "", 404, "no such item"),
        ("GET /nowhere", "", 404, "no such route"),
    ] {
        node.admin(route, body).await.assert_problem(status, cause);
    }
    for key in ["", "\"open", &"k".repeat(257)] {
        let reply = node.order("item", json!({ "buyer": "a" }), Some(key)).await;
        reply.assert_problem(400, "Idempotency-Key");
    }
    assert_eq!(node.send("GET /healthz", &[("X", &"x".repeat(33_000))], "").await.status, 431);
    assert_eq!(node.stock("item").await, 3);
    node.send("POST /seckill/item", &[], "\u{feff}{\"buyer\":\"a\"}\r\n").await.assert(201, "sold");
}

#[tokio::test]
async fn each_route_in_the_openapi_document_exists_and_is_guarded_as_it_says() {
    let (_redis, node, _) = two_nodes("batched", json!({ "stock": 3, "anonymous": true })).await;
    let document = node.send("GET /openapi.json", &[], "").await.body;
    let mut guarded = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let route = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let status = node.send(&route, &[], json!({ "buyer": "ann" })).await.status;
            let expected = if operation["security"].is_array() { 401..=401 } else { 200..=201 };
            assert!(expected.contains(&status), "{route}: {status}");
            guarded += usize::from(status == 401);
        }
    }
    assert_eq!(guarded, 6);
}
