//! The examples do what they say. `cargo test` builds them beside this binary.

use std::process::Command;

use baton_testbed::Process;

use crate::bed::Bed;

async fn prints(example: &str, argument: &str, expected: &str) {
    let this = std::env::current_exe().unwrap();
    let program = this.ancestors().nth(2).unwrap().join("examples").join(example);
    assert!(program.exists(), "run `cargo build --examples`, or `cargo test` with no --test");
    let run = Process::start(Command::new(program).arg(argument)).unwrap();
    let status = run.wait().await.unwrap();
    assert!(status.success() && run.log().contains(expected), "{example}: {}", run.log());
}

#[tokio::test]
async fn the_examples_run() {
    let redis = Bed::redis().await.servers()[0];
    let etcd = Bed::etcd().await.servers()[0];
    for server in [redis, etcd, Bed::zookeeper().await.servers()[0]] {
        prints("lock_and_release", &server.url(), "the lock is busy\nreleased").await;
    }
    prints("retry", &redis.url(), "backing off: Some(Busy)\nqueued").await;
    prints("renewal", &redis.url(), "the late release: Err(Lost(Expired))").await;
    prints("metrics", "memory://", "baton_lock_hold_seconds_count 100").await;
    prints("redis_inventory", &redis.url(), "sold 3 to").await;
    prints("etcd_task", &etcd.addr().to_string(), "the task 1 time").await;
}
