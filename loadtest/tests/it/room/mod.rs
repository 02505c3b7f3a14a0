//! `loadtest up`, driven by the calls that its page makes.

mod rig;

use baton_testbed::eventually;
use futures_util::future::join_all;
use hyper::Method;
use serde_json::{Value, json};

use self::rig::{Room, raw};
use crate::support::loadtest;

fn first_violation(judged: &Value) -> &Value {
    judged["checks"].as_array().unwrap().iter().find(|check| check["status"] == "violated").unwrap()
}

#[tokio::test]
async fn a_paused_holder_turns_the_textbook_sale_red_and_leaves_ours_green() {
    let room = Room::up("--nodes 2").await;
    room.pause_a_holder("textbook").await;
    let state = room.shows("/sale/verdict", "fail").await;
    let violation = first_violation(&state["sale"]);
    assert_eq!(violation["name"], "no oversell");
    assert_eq!(violation["counterexamples"][0]["summary"], "item 1 had 12 units, and 13 were sold");

    room.pause_a_holder("batched").await;
    room.command(json!({ "crowd": 0 })).await;
    room.shows("/sale/checks/0/examined", 12).await;
    assert_eq!(room.shows("/sale/verdict", "pass").await["stock"], 0);
}

#[tokio::test]
async fn no_lock_oversells_and_the_textbook_scheduler_repeats_a_job() {
    let room = Room::up("--nodes 2").await;
    let terms =
        json!({ "strategy": "unlocked", "stock": 2, "work_ms": 2000, "scheduler": "textbook" });
    room.command(json!({ "start": terms })).await;
    assert_eq!(join_all((0..4).map(|_| room.buy())).await, [201; 4]);
    room.shows("/stock", -2).await;
    room.shows("/sale/verdict", "fail").await;
    let state = room.shows("/scheduler/verdict", "fail").await;
    assert_eq!(first_violation(&state["scheduler"])["name"], "no attempt starts twice");
    assert!(state["marks"].as_array().unwrap().iter().any(|mark| mark["outcome"] == "repeated"));
}

#[tokio::test]
async fn the_lock_moves_on_from_a_struck_holder_with_a_higher_token() {
    let room = Room::up("--nodes 2").await;
    room.command(json!({ "crowd": 20 })).await;
    let grant = async |wanted: Option<u64>| {
        let seen = async || {
            let lock = room.state().await["locks"][0].clone();
            let node = lock["node"].as_u64().filter(|&node| wanted.is_none_or(|it| it == node));
            node.zip(lock["token"].as_u64())
        };
        eventually("a holder", seen).await
    };
    let (mut node, mut token) = grant(None).await;
    for fault in ["kill", "pause", "partition"] {
        room.command(json!({ "inject": { "fault": fault, "node": node } })).await;
        room.shows(&format!("/nodes/{node}/ready"), false).await;
        let (next_node, next_token) = grant(Some(1 - node)).await;
        assert!(next_token > token, "{fault}");
        room.command(json!({ "heal": { "node": node } })).await;
        room.shows(&format!("/nodes/{node}/ready"), true).await;
        (node, token) = (next_node, next_token);
    }
    room.shows("/sale/verdict", "pass").await;
    room.shows("/scheduler/verdict", "pass").await;
}

#[tokio::test]
async fn an_ample_sale_is_judged_and_replaced_as_its_orders_pile_up() {
    let room = Room::up("--nodes 1 --keep 10").await;
    for round in 2..=3 {
        assert_eq!(join_all((0..10).map(|_| room.buy())).await, [201; 10]);
        room.shows("/round", round).await;
    }
    let (_, item) = room.call(Method::GET, room.door, "/items/item1", Value::Null).await;
    assert_eq!((&item["item"], &item["sold"]), (&json!("item1"), &json!(0)));
    let state = room.shows("/sale/checks/0/examined", 0).await;
    assert_eq!(state["sale"]["verdict"], "pass");

    // With nobody to read the orders from, nothing is vouched for.
    room.command(json!({ "inject": { "fault": "kill", "node": 0 } })).await;
    room.shows("/sale/verdict", "inconclusive").await;
    assert_eq!(room.shows("/nodes/0/ready", false).await["nodes"][0]["fault"], "kill");
}

#[tokio::test]
async fn the_door_only_sells_and_the_desk_obeys_only_its_own_page() {
    let room = Room::up("--nodes 1 --stock 2").await;
    room.shows("/sale/verdict", "inconclusive").await;
    let buy = async |name: &str, key: &str| {
        let headers = format!("Host: shop\r\nIdempotency-Key: {key}\r\n");
        let body = json!({ "buyer": name }).to_string();
        raw(room.door, "POST /seckill/item1", &headers, &body).await[9..12].to_owned()
    };
    let name = r#"<b>"安"</b>"#;
    for (name, key, status) in [
        (name, "a", "201"),
        (name, "a", "200"),
        (name, "b", "409"),
        ("", "c", "400"),
        ("b0", "d", "201"),
        ("late", "e", "410"),
    ] {
        assert_eq!(buy(name, key).await, status, "{name} {key}");
    }
    room.shows("/sale/checks/0/examined", 2).await;
    assert_eq!(room.shows("/sale/verdict", "pass").await["buyers"], json!(["b0", name]));

    // These carry the page's token, which must open nothing here.
    for (method, path, status) in [
        (Method::GET, "/", 200),
        (Method::HEAD, "/seckill/item1", 405),
        (Method::GET, "/state", 404),
        (Method::POST, "/command", 404),
        (Method::GET, "/items/item1/orders", 404),
        (Method::POST, "/items/item1/restock", 404),
        (Method::DELETE, "/items/item1", 405),
    ] {
        assert_eq!(room.call(method, room.door, path, Value::Null).await.0, status, "{path}");
    }

    let (host, token) = (room.desk, format!("Authorization: Bearer {}\r\n", room.token));
    for (headers, status) in [
        (format!("Host: {host}\r\n"), "401"),
        (format!("Host: {host}\r\nAuthorization: Bearer guess\r\n"), "401"),
        (format!("Host: other.example:{}\r\n{token}", host.port()), "403"),
        (format!("Host: {host}\r\nOrigin: http://{}\r\n{token}", room.door), "403"),
        (format!("Host: {host}\r\nOrigin: null\r\n{token}"), "403"),
        (format!("Host: {host}\r\nOrigin: http://{host}\r\n{token}"), "204"),
    ] {
        let reply = raw(host, "POST /command", &headers, r#"{"crowd": 0}"#).await;
        assert_eq!(&reply[9..12], status, "{headers}");
    }
    let page = raw(host, "GET /", &format!("Host: {host}\r\n"), "").await;
    assert!(page.contains("default-src 'none'") && page.contains("frame-ancestors 'none'"));
    assert!(!page.contains(&room.token));

    for command in [
        json!({ "start": { "strategy": "hopeful" } }),
        json!({ "start": { "stock": 0 } }),
        json!({ "inject": { "fault": "kill", "node": 9 } }),
        json!({ "inject": { "fault": "kill", "node": u64::MAX } }),
        json!({ "inject": { "fault": "failover", "node": 0 } }),
        json!({ "heal": { "node": 9 } }),
        json!({ "pause_holder": {} }),
    ] {
        assert_eq!(room.try_command(command.clone()).await.0, 400, "{command}");
    }
    assert_eq!(room.state().await["session"], 1);
    assert_eq!(room.process.terminate().await.unwrap().code(), Some(0));
}

#[test]
fn a_port_in_use_is_named_with_the_way_out() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = taken.local_addr().unwrap();
    loadtest(&format!("up --listen {addr}"))
        .exits(1)
        .complains(&addr.to_string())
        .complains("--listen");
}
