//! What is particular to one store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use baton_lock::{Error, Locks, Lost, connect, fence};
use baton_testbed::{Etcd, Proxy, Redis, eventually, free_addr};
use etcd_client::{Txn, TxnOp};
use futures_util::future::try_join_all;

use crate::bed::{Bed, LONG_TTL, SHORT_TTL, Store, queue_up, volatile_redis};
use crate::redlock::redlock;

#[tokio::test]
async fn redis_recovers_from_a_flushed_script_cache_and_an_empty_restart_and_tokens_still_rise() {
    let redis = volatile_redis().await;
    let locks = connect(&redis.url()).await.unwrap().with_ttl(LONG_TTL);
    let flush = async || redis.query::<()>(&["SCRIPT", "FLUSH"]).await.unwrap();
    let first = locks.lock("a").await.unwrap();
    flush().await;
    first.refresh().await.unwrap();
    flush().await;
    assert_eq!(locks.inspect("a").await.unwrap().holder.unwrap().token, Some(first.token()));

    let waiter = queue_up("a", &locks, &connect(&redis.url()).await.unwrap()).await;
    redis.restart().await.unwrap();
    assert_eq!(first.lost().await, Lost::Revoked);
    let second = waiter.await.unwrap();
    assert!(second.token() > first.token() && second.issuer() == first.issuer());
    flush().await;
    second.release().await.unwrap();
    let keys: Vec<String> = redis.query(&["KEYS", "*"]).await.unwrap();
    assert!(
        keys.iter().all(|key| key.ends_with(":token") || key.contains(":barrier:")),
        "{keys:?}"
    );
}

#[tokio::test]
async fn a_lock_outlives_a_restart_of_a_durable_redis() {
    let redis = Redis::start().await.unwrap();
    let locks = connect(&redis.url()).await.unwrap().with_ttl(LONG_TTL);
    let guard = locks.lock("a").await.unwrap();
    redis.restart().await.unwrap();
    eventually("the lock is renewed", async || guard.refresh().await).await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_redis_key_of_another_type_holds_the_name_and_is_left_alone() {
    let Bed { store: Store::Redis(redis), name } = Bed::redis().await else { unreachable!() };
    let locks = connect(&redis.url()).await.unwrap().with_ttl(LONG_TTL);
    redis.query::<()>(&["HSET", &name, "owner", "redisson"]).await.unwrap();
    assert_eq!(locks.try_lock(&name).await.unwrap_err(), Error::Busy);
    let waiter = queue_up(&name, &locks, &locks).await;
    assert_eq!(redis.query::<String>(&["HGET", &name, "owner"]).await.unwrap(), "redisson");
    redis.query::<()>(&["DEL", &name]).await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn the_redis_fence_refuses_an_older_token_of_the_same_issuer_only() {
    let Bed { store: Store::Redis(redis), name } = Bed::redis().await else { unreachable!() };
    let script = format!("{} return fence(KEYS[1], ARGV[1], ARGV[2]) and 1 or 0", fence::LUA);
    for (issuer, token, passes) in [
        ("redis", "9007199254740990", true),
        ("redis", "9007199254740990", true),
        ("redis", "9007199254740989", false),
        ("etcd:1", "7", true),
        ("redis", "9007199254740989", false),
        ("redis", "9007199254740991", true),
    ] {
        let passed: bool =
            redis.query(&["EVAL", &script, "1", &name, issuer, token]).await.unwrap();
        assert_eq!(passed, passes, "{issuer} {token}");
    }
}

#[tokio::test]
async fn a_client_or_pool_that_the_program_has_takes_the_same_locks() {
    let Bed { store: Store::Redis(redis), name } = Bed::redis().await else { unreachable!() };
    let by_client = Locks::from_redis(&redis::Client::open(redis.url()).unwrap()).await.unwrap();
    let pool = deadpool_redis::Config::from_url(redis.url()).create_pool(None).unwrap();
    let by_pool = Locks::from_redis_pool(pool).await.unwrap();
    crate::hand_over(&name, &by_client, &by_pool).await;
    crate::hand_over(&name, &by_pool, &by_client).await;
    let resp3 = redis::Client::open(format!("{}?protocol=resp3", redis.url())).unwrap();
    let by_resp3 = Locks::from_redis(&resp3).await.unwrap();
    crate::hand_over(&name, &by_client, &by_resp3).await;
    crate::hand_over(&name, &by_resp3, &by_client).await;

    let (servers, url) = redlock().await;
    let clients = servers.each_ref().map(|server| redis::Client::open(server.url()).unwrap());
    let by_clients = Locks::from_redlock(&clients).await.unwrap();
    crate::hand_over(&name, &by_clients, &connect(&url).await.unwrap()).await;
    assert!(Locks::from_redlock(&[clients[0].clone(), clients[0].clone()]).await.is_err());

    let Bed { store: Store::Etcd(etcd), name } = Bed::etcd().await else { unreachable!() };
    let client = etcd_client::Client::connect([etcd.addr().to_string()], None).await.unwrap();
    let by_client = Locks::from_etcd(client, "team").await.unwrap();
    crate::hand_over(&name, &by_client, &connect(&format!("{}/team", etcd.url())).await.unwrap())
        .await;
}

#[tokio::test]
async fn an_etcd_waiter_keeps_its_place_when_etcd_compacts_past_its_watch() {
    let etcd = Etcd::start().await.unwrap();
    let (proxy, raw) = (Proxy::start(etcd.addr()).await.unwrap(), etcd.client().await.unwrap());
    let client = async |url: String| connect(&url).await.unwrap().with_ttl(LONG_TTL);
    let (holder, behind_proxy) = (client(etcd.url()).await, client(etcd.url_via(&proxy)).await);
    let guard = holder.lock("a").await.unwrap();
    let first = queue_up("a", &holder, &behind_proxy).await;
    let second = queue_up("a", &holder, &client(etcd.url()).await).await;

    proxy.cut();
    guard.release().await.unwrap();
    let written = raw.txn(Txn::new().and_then([TxnOp::put("other", "", None)])).await.unwrap();
    let revision = written.header().unwrap().revision();
    raw.call(async |mut raw| raw.compact(revision, None).await).await.unwrap();
    proxy.heal();
    let first = first.await.unwrap();
    assert!(!second.is_finished());
    drop(first);
    second.await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_revoked_etcd_lease_fails_the_fence_loses_the_guard_and_is_replaced() {
    let bed = Bed::etcd().await;
    let Store::Etcd(etcd) = bed.store else { unreachable!() };
    let (locks, raw) = (bed.client().await, etcd.client().await.unwrap());
    let passes = async |compare| raw.txn(Txn::new().when([compare])).await.unwrap().succeeded();
    let guard = locks.lock(&bed.name).await.unwrap();
    let compare = fence::etcd_compare(&guard).unwrap();
    assert!(passes(compare.clone()).await);

    let lease = raw.list(&*bed.name).await.unwrap().entries[0].lease();
    raw.call(async |mut raw| raw.lease_revoke(lease).await).await.unwrap();
    assert_eq!(guard.lost().await, Lost::Revoked);
    drop(guard);
    let next = locks.lock(&bed.name).await.unwrap();
    let old_of_same_lease = fence::etcd_compare(&next).unwrap();
    next.release().await.unwrap();
    let last = locks.lock(&bed.name).await.unwrap();
    assert!(!passes(compare).await && !passes(old_of_same_lease).await);
    assert!(passes(fence::etcd_compare(&last).unwrap()).await);

    let in_memory = connect("memory://").await.unwrap().lock("a").await.unwrap();
    assert!(matches!(fence::etcd_compare(&in_memory), Err(Error::Invalid(_))));
}

#[tokio::test]
async fn a_zookeeper_node_of_a_session_that_we_gave_up_is_not_adopted() {
    let bed = Bed::zookeeper().await;
    let ((ours, links), observer) = (bed.proxied_client().await, bed.client().await);
    let ours = ours.with_ttl(SHORT_TTL);
    let holder = async || observer.inspect(&bed.name).await.unwrap().holder;
    // If the name's folder has just been removed, the refusal is the reply which is lost.
    let orphan = eventually("a node is made behind our back", async || {
        links.each(Proxy::heal);
        ours.lock(&bed.name).await.ok()?.release().await.ok()?;
        links.each(Proxy::drop_replies);
        let mut attempt = std::pin::pin!(ours.lock(&bed.name));
        let orphan = tokio::select! {
            orphan = eventually("the node is listed", holder) => orphan,
            _ = &mut attempt => return None,
        };
        assert!(matches!(attempt.await, Err(Error::Unavailable(_))));
        Some(orphan)
    })
    .await;
    links.each(Proxy::heal);
    let wait = async || ours.lock_timeout(&bed.name, Duration::from_secs(30)).await;
    let guard = eventually("the lock is granted", wait).await;
    assert!(Some(guard.token()) > orphan.token);
}

#[tokio::test]
async fn two_spellings_of_one_path_exclude_each_other_and_get_different_tokens() {
    for bed in [Bed::etcd().await, Bed::zookeeper().await] {
        let locks = connect(&format!("{}/team", bed.servers()[0].url())).await.unwrap();
        let (native, inside) = (format!("/team/{}", bed.name), AtomicBool::new(false));
        let visit = async |name: &str| {
            let guard = locks.lock(name).await.unwrap();
            assert!(!inside.swap(true, Ordering::Relaxed));
            guard.refresh().await.unwrap();
            inside.store(false, Ordering::Relaxed);
            guard.token()
        };
        for _ in 0..10 {
            let (one, other) = tokio::join!(visit(&bed.name), visit(&native));
            assert_ne!(one, other);
        }
    }
}

#[tokio::test]
async fn a_zookeeper_guard_counts_on_part_of_its_session_and_a_bad_path_is_refused() {
    let bed = Bed::zookeeper().await;
    let locks = bed.client().await;
    assert!(locks.lock(&bed.name).await.unwrap().time_left() <= LONG_TTL * 6 / 10);
    for path in ["/", "/a/", "/a//b", "/a/../b", "/a\n"] {
        assert!(matches!(locks.lock(path).await, Err(Error::Invalid(_))), "{path}");
    }
    for prefix in ["a//b", "🔒", &"a".repeat(1025)] {
        let refused = connect(&format!("{}/{prefix}", bed.servers()[0].url())).await;
        assert!(matches!(refused, Err(Error::Invalid(_))), "{prefix}");
    }
}

#[tokio::test]
async fn no_zookeeper_session_has_more_paths_than_the_record_of_its_end_can_hold() {
    const JUTE_MAXBUFFER: usize = 0xfffff;
    let bed = Bed::zookeeper().await;
    let Store::ZooKeeper(zookeeper) = bed.store else { unreachable!() };
    let locks = bed.client().await;
    let name = |number| format!("{}-{number}{}", bed.name, "%".repeat(4000));
    let names: Vec<_> = (0..100).map(name).collect();
    let _guards = try_join_all(names.iter().map(|name| locks.lock(name))).await.unwrap();

    let dump = zookeeper.ask("dump").await.unwrap();
    let ours = |session: &str| -> usize {
        session.lines().filter(|path| path.contains(&bed.name)).map(str::len).sum()
    };
    let bytes: Vec<_> = dump.split("\n0x").map(ours).collect();
    assert!(bytes.iter().sum::<usize>() > JUTE_MAXBUFFER, "{bytes:?}");
    assert!(bytes.iter().all(|&bytes| bytes < JUTE_MAXBUFFER), "{bytes:?}");
}

#[tokio::test]
async fn a_lock_on_a_session_that_is_due_a_renewal_does_not_wait_for_it() {
    let bed = Bed::etcd().await;
    let ((ours, links), observer) = (bed.proxied_client().await, bed.client().await);
    let ours = ours.with_ttl(Duration::from_secs(10));
    ours.lock(&bed.name).await.unwrap().release().await.unwrap();
    // Only time makes a renewal due.
    tokio::time::sleep(ours.ttl() / 20).await;
    links.each(|link| link.delay(LONG_TTL));
    let heal_once_held = async {
        let holder = async || observer.inspect(&bed.name).await.unwrap().holder;
        eventually("the key is put, with no reply heard", holder).await;
        links.each(Proxy::heal);
    };
    tokio::join!(ours.lock(&bed.name), heal_once_held).0.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_redlock_waits_for_a_slow_server_that_completes_its_majority() {
    let (servers, url) = redlock().await;
    let slow = Proxy::start(servers[1].addr()).await.unwrap();
    slow.delay(Duration::from_millis(100));
    servers[2].query::<()>(&["SET", "a", "a dead client's"]).await.unwrap();
    let url = url.replace(&servers[1].addr().to_string(), &slow.addr().to_string());
    let guard = connect(&url).await.unwrap().with_ttl(LONG_TTL).try_lock("a").await.unwrap();
    guard.refresh().await.unwrap();
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_lone_cluster_node_wakes_waiters_and_a_release_sent_to_it_twice_is_not_a_loss() {
    let node = Redis::start_with(&[
        ("cluster-enabled", "yes"),
        ("cluster-port", &free_addr().port().to_string()),
    ])
    .await
    .unwrap();
    let proxy = Proxy::start(node.addr()).await.unwrap();
    node.query::<()>(&["CONFIG", "SET", "cluster-announce-port", &proxy.addr().port().to_string()])
        .await
        .unwrap();
    node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await.unwrap();
    let url = format!("redis+cluster://{}", proxy.addr());
    let take = async || connect(&url).await?.with_ttl(LONG_TTL).lock("resent").await;
    let guard = eventually("the cluster is up", take).await;
    // Having met no other node, it does not know its own address.
    crate::hand_over("a", &connect(&url).await.unwrap(), &connect(&url).await.unwrap()).await;
    proxy.drop_reply_to("resent");
    // Reconnecting can take more tries than a release waits for.
    assert!(!matches!(guard.release().await, Err(Error::Lost(_))));
    assert!(proxy.traffic().disturbed() > 0);
    assert!(!node.query::<bool>(&["EXISTS", "resent"]).await.unwrap());
}
