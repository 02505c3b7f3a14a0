use std::process::Command;

use baton_testbed::{
    Etcd, Login, Process, Proxy, Redis, Security, Signal, Transport, Usage, ZooKeeper, eventually,
    free_addr,
};

use crate::{LOCKCTL, code, run, show, start};

/// Keeps a grandchild, and prints its id.
const BUSY: &str = "sleep 600 & echo grandchild $!; wait";

async fn grandchild_of(holder: &Process) -> u32 {
    holder.wait_for_log("grandchild ").await.unwrap().parse().unwrap()
}

async fn gone(pid: u32) {
    // A process that nobody has reaped yet has no memory.
    eventually("the grandchild to die", async || {
        Usage::of(pid).is_none_or(|usage| usage.resident_bytes == 0)
    })
    .await;
}

async fn takes_turns(url: &str) {
    let holder = run(url, &[], "trap 'exit 7' TERM; echo token $BATON_TOKEN; sleep 600 & wait");
    let first: u64 = holder.wait_for_log("token ").await.unwrap().parse().unwrap();
    let known = (!url.starts_with("redlock")).then_some(first);
    assert_eq!(show(url).await["holder"]["token"].as_u64(), known);
    for flags in [&["--no-wait"][..], &["--wait", "100ms"]] {
        let refused = run(url, flags, "echo ran");
        assert_eq!((code(&refused).await, refused.log().contains("ran")), (75, false));
    }

    let waiter = run(url, &[], "echo token $BATON_TOKEN");
    eventually("a waiter", async || show(url).await["waiters"] == 1).await;
    assert_eq!(holder.terminate().await.unwrap().code(), Some(7));
    assert!(waiter.wait_for_log("token ").await.unwrap().parse::<u64>().unwrap() > first);
    assert_eq!(code(&waiter).await, 0);
    assert_eq!(show(url).await["held"], false);
}

#[tokio::test]
async fn commands_take_turns_on_redis() {
    let security = Security { login: Login::User, transport: Transport::MutualTls };
    takes_turns(&Redis::start_secured(security, &[]).await.unwrap().url()).await;
}

#[tokio::test]
async fn commands_take_turns_on_redlock() {
    let (a, b, c) = tokio::try_join!(Redis::start(), Redis::start(), Redis::start()).unwrap();
    takes_turns(&format!("redlock://{},{},{}", a.addr(), b.addr(), c.addr())).await;
}

#[tokio::test]
async fn commands_take_turns_on_etcd() {
    takes_turns(&Etcd::start().await.unwrap().url()).await;
}

#[tokio::test]
async fn commands_take_turns_on_zookeeper() {
    takes_turns(&ZooKeeper::start().await.unwrap().url()).await;
}

#[tokio::test]
async fn a_command_may_run_for_longer_than_the_ttl() {
    let redis = Redis::start_volatile().await.unwrap();
    assert_eq!(code(&run(&redis.url(), &["--ttl", "2s"], "sleep 3")).await, 0);
}

#[tokio::test]
async fn losing_the_store_or_the_key_kills_the_whole_command() {
    let redis = Redis::start_volatile().await.unwrap();
    let link = Proxy::start(redis.addr()).await.unwrap();
    for cut_off in [false, true] {
        let holder = run(&redis.url_via(&link), &["--ttl", "2s"], BUSY);
        let grandchild = grandchild_of(&holder).await;
        if cut_off {
            link.black_hole();
        } else {
            redis.query::<()>(&["DEL", "job"]).await.unwrap();
        }
        assert_eq!(code(&holder).await, 76);
        assert!(holder.log().contains("lost"));
        gone(grandchild).await;
    }
}

#[tokio::test]
async fn the_command_dies_even_if_lockctl_is_frozen_or_killed() {
    let redis = Redis::start_volatile().await.unwrap();
    let frozen = run(&redis.url(), &["--ttl", "2s"], BUSY);
    let grandchild = grandchild_of(&frozen).await;
    frozen.pause();
    gone(grandchild).await;
    frozen.resume();
    assert_eq!(code(&frozen).await, 76);

    let killed = run(&redis.url(), &["--ttl", "1h"], BUSY);
    let grandchild = grandchild_of(&killed).await;
    killed.kill();
    gone(grandchild).await;
}

#[tokio::test]
async fn a_signal_ends_a_wait_and_leaves_the_queue() {
    let redis = Redis::start_volatile().await.unwrap();
    let holder = run(&redis.url(), &[], BUSY);
    grandchild_of(&holder).await;
    let waiter = run(&redis.url(), &[], "true");
    eventually("a waiter", async || show(&redis.url()).await["waiters"] == 1).await;
    waiter.signal(Signal::SIGINT);
    assert_eq!(code(&waiter).await, 130);
    assert_eq!(show(&redis.url()).await["waiters"], 0);
}

#[tokio::test]
async fn nohup_still_protects_the_command() {
    let script = "trap 'exit 5' USR1; echo ready; sleep 600 & wait";
    let mut command = Command::new("nohup");
    command.args([LOCKCTL, "run", "job", "--", "sh", "-c", script]).env("BATON_URL", "memory://");
    let holder = Process::start(&command).unwrap();
    holder.wait_for_log("ready").await.unwrap();
    holder.signal(Signal::SIGHUP);
    holder.signal(Signal::SIGUSR1);
    assert_eq!(code(&holder).await, 5);
}

#[tokio::test]
async fn each_failure_has_its_code_and_its_cause_and_leaves_the_lock_free() {
    let redis = Redis::start_volatile().await.unwrap();
    let (url, nowhere) = (redis.url(), format!("redis://:secret@{}", free_addr()));
    for (url, args, expected, cause) in [
        (&url, &["run", "job", "--", "/no/such/program"][..], 127, "/no/such/program"),
        (&url, &["run", "job", "--", "/"], 126, "cannot run"),
        (&url, &["run", "job", "--", "sh", "-c", "kill -9 $$"], 137, ""),
        (&url, &["run", "job", "--ttl", "0s", "--", "true"], 2, "TTL"),
        (&url, &["run", "job", "--wait", "1s", "--no-wait", "--", "true"], 2, "--no-wait"),
        (&url, &["run", "", "--", "true"], 2, "name"),
        (&url, &["run", "job"], 2, "CMD"),
        (&nowhere, &["run", "job", "--", "true"], 75, "unavailable"),
        (&nowhere, &["show", "job"], 1, "unavailable"),
    ] {
        let process = start(url, args);
        assert_eq!(code(&process).await, expected, "{args:?}");
        assert!(
            process.log().contains(cause) && !process.log().contains("secret"),
            "{}",
            process.log()
        );
    }
    assert_eq!(show(&url).await["held"], false);
}
