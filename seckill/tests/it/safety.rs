//! What the defaults refuse: a Redis that forgets, overload, and requests that leave litter.

use std::process::Command;

use baton_testbed::{Login, Redis, Security, Transport, eventually};
use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Node, item_lock, run, rush, statuses, two_nodes};

fn refusal_to_serve(url: &str) -> String {
    let (exit, message) = run(&["serve", "--redis", url, "--listen", "127.0.0.1:0"]);
    assert_eq!(exit, Some(1), "{message}");
    message
}

#[tokio::test]
async fn serve_refuses_a_redis_that_can_forget_and_prints_the_fix() {
    for (setting, fix) in [
        (("appendonly", "no"), "CONFIG SET appendonly yes"),
        (("appendfsync", "everysec"), "CONFIG SET appendfsync always"),
        (("maxmemory-policy", "allkeys-lru"), "CONFIG SET maxmemory-policy noeviction"),
        (("rename-command", "CONFIG \"\""), "does not show appendonly"),
    ] {
        let redis = Redis::start_with(&[setting]).await.unwrap();
        let message = refusal_to_serve(&redis.url());
        assert!(message.contains(fix) && message.contains("--allow-volatile"), "{message}");

        let node = Node::start(&redis.url(), &["--allow-volatile"]).await;
        node.create("item", json!({ "stock": 1 })).await;
        node.buy("item", "ann").await.assert(201, "sold");
    }
}

#[tokio::test]
async fn nothing_is_sold_while_a_first_append_only_file_is_written_unlike_a_later_one() {
    let redis = Redis::start_volatile().await.unwrap();
    let send = async |command: &str| {
        redis.query::<()>(&command.split(' ').collect::<Vec<_>>()).await.unwrap()
    };
    let is_rewriting = async || {
        let info: String = redis.query(&["INFO", "persistence"]).await.unwrap();
        info.contains("aof_rewrite_in_progress:1")
    };
    // With a key to save, a rewrite now takes ten minutes.
    let stall = "CONFIG SET rdb-key-save-delay 600000000";
    for command in ["SET a 1", stall, "CONFIG SET appendonly yes"] {
        send(command).await;
    }
    let message = refusal_to_serve(&redis.url());
    assert!(message.contains("first append-only file"), "{message}");

    for command in ["appendonly no", "rdb-key-save-delay 0", "appendonly yes"] {
        send(&format!("CONFIG SET {command}")).await;
    }
    eventually("the file is written", async || !is_rewriting().await).await;
    send(stall).await;
    send("BGREWRITEAOF").await;
    let node = Node::start(&redis.url(), &[]).await;
    node.create("item", json!({ "stock": 1 })).await;
    node.buy("item", "ann").await.assert(201, "sold");
    assert!(is_rewriting().await);

    send("CONFIG SET appendonly no").await;
    eventually("unreadiness", async || node.send("GET /readyz", &[], "").await.status == 503).await;
    send("CONFIG SET appendonly yes").await;
    node.buy("item", "bo").await.assert(503, "busy");
    send("CONFIG SET appendonly no").await;
}

#[tokio::test]
async fn selling_stops_while_redis_is_volatile_or_full() {
    let redis = Redis::start().await.unwrap();
    let _replica = redis.start_replica().await.unwrap();
    let node = Node::start(&redis.url(), &[]).await;
    node.create("item", json!({ "stock": 9 })).await;
    let set = async |name, value| redis.query::<()>(&["CONFIG", "SET", name, value]).await.unwrap();
    set("appendfsync", "no").await;
    // Asking this often keeps the node from ever being idle.
    eventually("unreadiness", async || node.send("GET /readyz", &[], "").await.status == 503).await;
    node.buy("item", "ann").await.assert(503, "busy");
    set("appendfsync", "always").await;
    node.buy("item", "ann").await.assert(201, "sold");

    set("maxmemory", "1").await;
    node.buy("item", "bo").await.assert(503, "busy");
    assert_eq!(node.stock("item").await, 8);
    assert_eq!(node.admin("DELETE /items/item?with_orders=true", "").await.status, 204);
}

#[tokio::test]
async fn buyers_past_the_limit_are_busy_at_once_and_buy_nothing() {
    let redis = Redis::start().await.unwrap();
    let node = Node::start(&redis.url(), &["--max-waiting", "1", "--work", "2s"]).await;
    node.create("item", json!({ "stock": 99 })).await;
    let crowd =
        async { (node.is_between_read_and_write().await, rush(&[&node], "item", 10).await).1 };
    let (first, crowd) = tokio::join!(node.buy("item", "ann"), crowd);
    first.assert(201, "sold");
    assert_eq!(statuses(&crowd), [(503, 10)]);
    assert_eq!(node.stock("item").await, 98);
}

#[tokio::test]
async fn connections_past_the_limit_are_refused_and_leave_files_to_reach_redis_with() {
    let redis = Redis::start().await.unwrap();
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 200 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_seckill")]);
    let node = Node::start_as(limited, &redis.url(), &[]).await;
    let mut first = TcpStream::connect(node.addr).await.unwrap();
    let crowd = join_all((0..160).map(|_| TcpStream::connect(node.addr))).await;
    node.buy("item", "ann").await.assert_problem(503, "limit of 150 connections");

    redis.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await.unwrap();
    first.write_all(b"GET /items/item HTTP/1.0\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    first.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("no such item"), "{answer}");

    drop(crowd);
    eventually("room", async || node.send("GET /healthz", &[], "").await.status == 200).await;
}

#[tokio::test]
async fn requests_for_unknown_items_write_nothing() {
    let (redis, node, _) = two_nodes("batched", json!({ "stock": 1 })).await;
    let keys = async || redis.query::<u64>(&["DBSIZE"]).await.unwrap();
    let before = keys().await;
    let replies = join_all((0..200).map(async |n| node.buy(&n.to_string(), "ann").await)).await;
    assert_eq!(statuses(&replies), [(404, 200)]);
    assert_eq!(keys().await, before);
    eventually("the sellers to retire", async || node.metric("seckill_busy_items").await == 0.0)
        .await;
}

#[tokio::test]
async fn with_nobody_to_notify_orders_are_stored_once_and_go_with_their_item() {
    let (redis, node, _) = two_nodes("script", json!({ "stock": 20 })).await;
    assert_eq!(statuses(&rush(&[&node], "item", 20).await), [(201, 20)]);
    let keys = async |pattern| redis.query::<Vec<String>>(&["KEYS", pattern]).await.unwrap();
    let outbox = keys("*:outbox").await;
    let tickets = async || redis.query::<u64>(&["XLEN", &outbox[0]]).await.unwrap();
    assert_eq!(tickets().await, 1);
    node.admin("DELETE /items/item?with_orders=true", "").await;
    assert_eq!((keys("*").await, tickets().await), (outbox.clone(), 0));
}

#[tokio::test]
async fn a_sold_out_item_is_answered_without_its_lock() {
    let (redis, node, _) = two_nodes("batched", json!({ "stock": 0 })).await;
    redis.query::<()>(&["SET", &item_lock(), "held for ever"]).await.unwrap();
    node.buy("item", "ann").await.assert(410, "sold_out");
}

#[tokio::test]
async fn a_user_and_tls_work_and_a_wrong_password_fails_at_start_up_unprinted() {
    let security = Security { login: Login::User, transport: Transport::Tls };
    let redis = Redis::start_secured(security, &[]).await.unwrap();
    let node = Node::start(&redis.url(), &[]).await;
    node.create("item", json!({ "stock": 1 })).await;
    node.buy("item", "ann").await.assert(201, "sold");

    let message = refusal_to_serve(&redis.url().replacen('@', "mistyped@", 1));
    assert!(message.contains("password") && !message.contains("mistyped"), "{message}");
}

#[tokio::test]
async fn idle_and_slow_clients_are_hung_up_on() {
    let redis = Redis::start().await.unwrap();
    let node = Node::start(&redis.url(), &[]).await;
    let answer_to = async |sent: &str| {
        let (mut client, mut answer) =
            (TcpStream::connect(node.addr).await.unwrap(), String::new());
        client.write_all(sent.as_bytes()).await.unwrap();
        let hung_up = client.read_to_string(&mut answer);
        tokio::time::timeout(std::time::Duration::from_secs(60), hung_up).await.unwrap().unwrap();
        answer
    };
    let (silent, half_a_head, idle, half_a_body, too_long) = tokio::join!(
        answer_to(""),
        answer_to("GET /healthz HTTP/1.1\r\n"),
        answer_to("GET /healthz HTTP/1.1\r\n\r\n"),
        answer_to("POST /seckill/item HTTP/1.1\r\nContent-Length: 20\r\n\r\n{"),
        answer_to("POST /seckill/item HTTP/1.1\r\nContent-Length: 99999\r\n\r\n"),
    );
    assert_eq!([silent, half_a_head], ["", ""]);
    assert!(idle.starts_with("HTTP/1.1 200"), "{idle}");
    assert!(half_a_body.starts_with("HTTP/1.1 408"), "{half_a_body}");
    assert!(too_long.starts_with("HTTP/1.1 413"), "{too_long}");
}
