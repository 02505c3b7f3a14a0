//! `loadtest locks`, against every real store.

use baton_loadtest::Summary;
use baton_loadtest::locks::{FENCED_REFUSALS, ONE_HOLDER, UNFENCED_COUNTER, UNFENCED_LOSSES};
use baton_testbed::{Etcd, Login, Redis, Security, ZooKeeper};

use crate::support::{in_background, keys_in_etcd, loadtest, violated};

#[track_caller]
fn run(flags: &str, code: i32) -> Summary {
    loadtest(&format!("locks --json --seed 1 --rate 50 {flags}")).exits(code).summary()
}

#[test]
fn a_pause_loses_updates_only_on_the_unfenced_counter() {
    let summary = run("--backend redis --ttl 1s --mishap freeze --duration 100ms", 0);
    assert_ne!(summary.fact(UNFENCED_LOSSES).unwrap(), "0");
    assert_ne!(summary.fact(FENCED_REFUSALS).unwrap(), "0");
}

#[test]
fn redlock_holds_under_faults() {
    run("--backend redlock --ttl 1s --faults kill,partition,store-restart", 0);
}

#[test]
fn etcd_holds_under_faults() {
    run("--backend etcd --faults pause,lost-reply", 0);
}

#[test]
fn zookeeper_holds_under_faults() {
    run("--backend zk --faults partition,delay", 0);
}

#[test]
fn each_textbook_lock_is_caught_by_its_own_mishap() {
    for (strategy, caught_by) in [
        ("plain-delete", ONE_HOLDER),
        ("no-renewal --ttl 500ms", UNFENCED_COUNTER),
        ("lease-per-lock", UNFENCED_COUNTER),
        ("zk-recipe", ONE_HOLDER),
    ] {
        let summary = run(&format!("--duration 100ms --strategy {strategy}"), 1);
        assert!(violated(&summary).contains(&caught_by), "{strategy}: {}", summary.reason());
    }
}

#[test]
fn a_textbook_lock_passes_until_something_goes_wrong() {
    run("--strategy plain-delete --mishap none --ttl 1m --duration 500ms", 0);
}

#[test]
fn a_rate_that_the_lock_cannot_keep_up_with_is_reported() {
    let summary = run("--tasks 2 --names 1 --work 200ms --duration 1s", 0);
    assert!(summary.warnings[0].contains("was missed"), "{:?}", summary.warnings);
}

#[tokio::test]
async fn a_users_redis_keeps_no_key_of_the_run_and_its_password_is_not_shown() {
    let redis =
        Redis::start_secured(Security { login: Login::Password, ..Security::default() }, &[])
            .await
            .unwrap();
    let ran = in_background(format!("locks --json --duration 500ms --url {}", redis.url()))
        .await
        .exits(0);
    let password = redis.url().parse::<baton_common::url::StoreUrl>().unwrap().password.unwrap();
    assert!(!ran.summary().command.contains('@') && !ran.stdout.contains(&password));
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*loadtest*"]).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_users_etcd_is_left_as_it_was() {
    let etcd = Etcd::start().await.unwrap();
    in_background(format!("locks --duration 500ms --rate 50 --url {}", etcd.url())).await.exits(0);
    assert_eq!(keys_in_etcd(&etcd).await, [""; 0]);
}

#[tokio::test]
async fn a_users_zookeeper_is_left_as_it_was() {
    let zookeeper = ZooKeeper::start().await.unwrap();
    in_background(format!("locks --duration 500ms --rate 50 --url {}", zookeeper.url()))
        .await
        .exits(0);
    let client = zookeeper_client::Client::connect(&zookeeper.addr().to_string()).await.unwrap();
    assert_eq!(client.list_children("/").await.unwrap(), ["zookeeper"]);
}

#[test]
fn wrong_usage_names_its_cause() {
    for (flags, cause) in [
        ("--strategy zk-recipe --backend etcd", "runs only on zk"),
        ("--strategy plain-delete --nodes 1", "at least two nodes"),
        ("--url memory://", "cannot be shared"),
        ("--ttl 1ms", "--ttl must be"),
        ("--backend etcd --ttl 1s", "at least 2s"),
        ("--faults clock-skew", "does not apply"),
        ("--url redis://127.0.0.1:1 --faults kill", "only servers that loadtest starts"),
        ("--url redis://127.0.0.1:1 --mishap freeze", "a store that loadtest started"),
    ] {
        loadtest(&format!("locks {flags}")).exits(2).complains(cause);
    }
}
