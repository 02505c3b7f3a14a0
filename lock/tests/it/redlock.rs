//! Redlock's majority, when its servers restart, hang or disagree.

use std::time::Duration;

use baton_lock::{Lost, connect};
use baton_testbed::{Proxy, Redis, eventually};

use crate::bed::{LONG_TTL, queue_up, volatile_redis};

pub async fn redlock() -> ([Redis; 3], String) {
    let servers: [Redis; 3] =
        tokio::join!(volatile_redis(), volatile_redis(), volatile_redis()).into();
    let hosts = servers.each_ref().map(|server| server.addr().to_string());
    (servers, format!("redlock://{}", hosts.join(",")))
}

#[tokio::test]
async fn a_redlock_lives_while_its_servers_restart_one_by_one_but_not_two_at_once() {
    let (servers, url) = redlock().await;
    let locks = connect(&url).await.unwrap().with_ttl(LONG_TTL);
    let guard = locks.lock("a").await.unwrap();
    for server in &servers {
        server.restart().await.unwrap();
        eventually("the lock is on that server again", async || {
            guard.check().unwrap();
            guard.refresh().await.is_ok() && server.query(&["EXISTS", "a"]).await.unwrap()
        })
        .await;
    }
    // Blocking calls, so that no renewal falls between the two and takes the first server back.
    for server in &servers[..2] {
        redis::cmd("FLUSHALL").exec(&mut redis::Client::open(server.url()).unwrap()).unwrap();
    }
    assert_eq!(guard.refresh().await, Err(Lost::Revoked.into()));
}

#[tokio::test]
async fn a_redlock_does_not_wait_for_a_server_that_hangs() {
    let (servers, url) = redlock().await;
    servers[0].pause();
    let (ours, theirs) = (connect(&url).await.unwrap(), connect(&url).await.unwrap());
    // A wait for the hung server would take seconds each time, and this would not end in time.
    let turns = async {
        for _ in 0..30 {
            crate::hand_over("a", &ours, &theirs).await;
        }
    };
    crate::in_time(turns).await;
}

#[tokio::test]
async fn a_redlock_release_reaches_a_server_whose_connection_hung() {
    let ([one, two, last], _) = redlock().await;
    let proxy = Proxy::start(last.addr()).await.unwrap();
    let url = format!("redlock://{},{},{}", one.addr(), two.addr(), proxy.addr());
    let locks = connect(&url).await.unwrap().with_ttl(LONG_TTL);
    let is_held = async || last.query::<bool>(&["EXISTS", "a"]).await.unwrap();
    let guard = locks.lock("a").await.unwrap();
    eventually("the lock is on the last server", is_held).await;
    // A batch's verbs are one argument, and `l` is a leave.
    proxy.hold_from("l\r\n");
    guard.release().await.unwrap();
    eventually("the lock has left the last server", async || !is_held().await).await;
    assert!(proxy.traffic().held > 0);
}

#[tokio::test]
async fn redlock_reports_the_waiters_that_a_majority_has_whichever_server_answers_first() {
    let ([one, two, quick], _) = redlock().await;
    let proxies = tokio::try_join!(Proxy::start(one.addr()), Proxy::start(two.addr())).unwrap();
    let url = format!("redlock://{},{},{}", proxies.0.addr(), proxies.1.addr(), quick.addr());
    let client = async |url: &str| connect(url).await.unwrap().with_ttl(LONG_TTL);
    let (redlock, on_quick) = (client(&url).await, client(&quick.url()).await);
    let _guard = redlock.lock("a").await.unwrap();
    eventually("it is held there", async || on_quick.inspect("a").await.unwrap().holder).await;
    let _waiter = queue_up("a", &on_quick, &on_quick).await;
    proxies.0.delay(Duration::from_millis(20));
    proxies.1.delay(Duration::from_millis(40));
    assert_eq!(redlock.inspect("a").await.unwrap().waiters, 0);
}

#[tokio::test]
async fn redlock_tokens_rise_when_the_majority_changes_and_one_counter_was_far_ahead() {
    let (servers, url) = redlock().await;
    let far_ahead = 1u64 << 52;
    let counter = ["SET", "baton-lock:{3560}:token", &far_ahead.to_string()];
    servers[0].query::<()>(&counter).await.unwrap();
    let locks = connect(&url).await.unwrap();
    servers[2].kill();
    let first = locks.run("a", async |guard| guard.token()).await.unwrap();
    servers[2].restart().await.unwrap();
    servers[0].kill();
    let second = locks.run("a", async |guard| guard.token()).await.unwrap();
    assert!(far_ahead < first && first < second, "{first} {second}");
}

#[tokio::test]
async fn a_redlock_waiter_gives_up_a_minority_even_if_that_server_always_answers_last() {
    let ([one, two, slow], _) = redlock().await;
    let proxy = Proxy::start(slow.addr()).await.unwrap();
    proxy.delay(Duration::from_millis(20));
    let url = format!("redlock://{},{},{}", one.addr(), two.addr(), proxy.addr());
    let client = async |url: &str| connect(url).await.unwrap().with_ttl(Duration::from_hours(1));
    let (redlock, on_slow) = (client(&url).await, client(&slow.url()).await);
    let _majority = [
        client(&one.url()).await.lock("a").await.unwrap(),
        client(&two.url()).await.lock("a").await.unwrap(),
    ];
    let guard = on_slow.lock("a").await.unwrap();
    let _waiter = queue_up("a", &on_slow, &redlock).await;
    let behind = queue_up("a", &on_slow, &client(&slow.url()).await).await;
    eventually("both are queued", async || on_slow.inspect("a").await.unwrap().waiters == 2).await;
    let channels = async || slow.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.unwrap();
    eventually("all three clients listen", async || channels().await.len() == 3).await;
    guard.release().await.unwrap();
    crate::in_time(behind).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_redlock_token_that_came_by_announcement_is_stored_on_a_majority() {
    let (servers, url) = redlock().await;
    let (ours, theirs) = (connect(&url).await.unwrap(), connect(&url).await.unwrap());
    servers[2].kill();
    let guard = ours.lock("a").await.unwrap();
    let waiter = queue_up("a", &ours, &theirs).await;
    let far_ahead = 1u64 << 52;
    let counter = ["SET", "baton-lock:{3560}:token", &far_ahead.to_string()];
    servers[0].query::<()>(&counter).await.unwrap();
    guard.release().await.unwrap();
    let token = waiter.await.unwrap().token();
    let stored: u64 = servers[1].query(&["GET", counter[1]]).await.unwrap();
    assert!(far_ahead < token && token <= stored, "{token} {stored}");
}
