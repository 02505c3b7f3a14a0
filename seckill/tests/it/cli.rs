//! `seckill item`, and the flags of `seckill serve`.

use baton_testbed::Redis;
use serde_json::{Value, json};

use crate::harness::{Node, run};

#[tokio::test]
async fn items_are_managed_from_the_shell() {
    let redis = Redis::start().await.unwrap();
    let url = redis.url();
    let item = |words: &str| {
        run(&["item", "--redis", &url].into_iter().chain(words.split(' ')).collect::<Vec<_>>())
    };
    let json = |words| serde_json::from_str::<Value>(&item(words).1).unwrap();

    assert_eq!(item("create 票 --stock 2 --per-buyer-limit 2 --anonymous").0, Some(0));
    let node = Node::start(&url, &[]).await;
    node.buy("票", "ann").await.assert(201, "sold");
    let again = json("create 票 --stock 2 --per-buyer-limit 2 --anonymous --json");
    assert_eq!([&again["stock"], &again["notify"]], [&json!(1), &json!(true)]);
    assert_eq!(json("restock 票 4 --json")["total"], 6);
    assert_eq!(json("list --json"), json!([json("show 票 --json")]));
    let table = item("list").1;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["票", "5", "1", "6", "2", "-", "-", "yes"]);

    for (words, code, cause) in [
        ("create 票 --stock 3", 1, "different terms"),
        ("create x --stock 1 --per-buyer-limit 0", 2, "per_buyer_limit"),
        ("restock 票 1 --key=", 2, "key"),
        ("show x", 1, "no such item"),
        ("remove 票", 1, "--with-orders"),
    ] {
        let (exit, message) = item(words);
        assert!(exit == Some(code) && message.contains(cause), "{words}: {exit:?} {message}");
    }
    assert_eq!(item("remove 票 --with-orders").0, Some(0));
    assert_eq!(json("list --json"), json!([]));
}

#[tokio::test]
async fn serve_refuses_flags_that_cannot_work() {
    let redis = Redis::start().await.unwrap();
    let url = redis.url();
    for (flags, cause) in [
        ("--strategy textbook", "--allow-unsafe"),
        ("--strategy unlocked", "--allow-unsafe"),
        ("--strategy textbook --allow-unsafe --lock memory://", "--lock"),
        ("--lock-ttl 1ms", "--lock-ttl"),
        ("--timeout 0s", "timeout"),
        ("--notify-url shop/orders", "--notify-url"),
    ] {
        let serve = ["serve", "--redis", &url, "--listen", "127.0.0.1:0"].into_iter();
        let (exit, message) = run(&serve.chain(flags.split(' ')).collect::<Vec<_>>());
        assert!(exit == Some(2) && message.contains(cause), "{flags}: {exit:?} {message}");
    }
}
