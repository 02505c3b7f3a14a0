//! Exclusion both ways against the real clients of other projects.

use std::process::Command;

use baton_lock::Error;
use baton_testbed::{Process, find_program, temp_dir};

use crate::bed::Bed;
use crate::in_time;

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/peers");

/// Stands for the path of the file that tells the peer to release.
const STOP: &str = "STOP";

/// The peer waits for our lock and prints `holding`; then we wait for its lock.
/// One that does not queue prints `busy` first.
async fn takes_turns(bed: &Bed, program: &str, args: &[&str], queues: bool) {
    let (locks, folder) = (bed.client().await, temp_dir().unwrap());
    let stop = folder.path().join("stop");
    let guard = locks.lock(&bed.name).await.unwrap();
    let mut command = Command::new(find_program(program).unwrap());
    command.args(args.iter().map(|&arg| if arg == STOP { stop.as_os_str() } else { arg.as_ref() }));
    let peer = Process::start(&command).unwrap();
    if queues {
        in_time(guard.wanted()).await;
    } else {
        peer.wait_for_log("busy").await.unwrap();
    }
    assert!(!peer.log().contains("holding"), "{}", peer.log());
    guard.release().await.unwrap();

    peer.wait_for_log("holding").await.unwrap();
    assert_eq!(locks.try_lock(&bed.name).await.unwrap_err(), Error::Busy);
    let waiter = bed.queue_up(&bed.client().await, &locks).await;
    assert!(!waiter.is_finished());
    std::fs::write(stop, "").unwrap();
    in_time(waiter).await.unwrap().release().await.unwrap();
    assert!(peer.wait().await.unwrap().success(), "{}", peer.log());
}

#[tokio::test]
async fn redis_py_and_we_exclude_each_other_with_or_without_an_expiry() {
    for ttl in [&["600"][..], &[]] {
        let bed = Bed::redis().await;
        let (script, url) = (format!("{PEERS}/hold.py"), bed.servers()[0].url());
        let args = [&[&*script, &url, &bed.name, STOP], ttl].concat();
        takes_turns(&bed, "python-with-redis", &args, false).await;
    }
}

#[tokio::test]
async fn etcdctl_and_we_exclude_each_other() {
    let bed = Bed::etcd().await;
    let address = bed.servers()[0].addr().to_string();
    let hold = r#"echo holding; until [ -e "$0" ]; do sleep 0.05; done"#;
    let args = ["--endpoints", &address, "lock", &bed.name, "--", "sh", "-c", hold, STOP];
    takes_turns(&bed, "etcdctl", &args, true).await;
}

#[tokio::test]
async fn curator_and_we_exclude_each_other() {
    let bed = Bed::zookeeper().await;
    let (source, address) = (format!("{PEERS}/Hold.java"), bed.servers()[0].addr().to_string());
    let args = [&*source, &address, &format!("/{}", bed.name), STOP];
    takes_turns(&bed, "java-with-curator", &args, true).await;
}
