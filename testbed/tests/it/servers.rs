use std::collections::HashSet;
use std::net::TcpStream;
use std::process::Command;

use baton_testbed::{
    Error, Etcd, Process, Redis, ZooKeeper, ZooKeeperEnsemble, eventually, find_program, free_addr,
};

#[tokio::test]
async fn redis_keeps_its_port_and_data_through_a_kill_unless_volatile() {
    for (redis, kept) in
        [(Redis::start().await.unwrap(), Some(7)), (Redis::start_volatile().await.unwrap(), None)]
    {
        redis.query::<()>(&["SET", "stock", "7"]).await.unwrap();
        redis.kill();
        assert!(TcpStream::connect(redis.addr()).is_err());
        redis.restart().await.unwrap();
        assert_eq!(redis.query::<Option<u32>>(&["GET", "stock"]).await.unwrap(), kept);
    }
}

#[tokio::test]
async fn a_dropped_server_leaves_no_process_or_folder_even_if_paused() {
    let etcd = Etcd::start().await.unwrap();
    etcd.restart().await.unwrap();
    assert!(etcd.usage().unwrap().resident_bytes > 1 << 20);
    let (addr, folder) = (etcd.addr(), etcd.process().folder().to_owned());
    etcd.pause();
    eventually("the freeze", async || etcd.usage().unwrap().stopped).await;
    drop(etcd);
    assert!(TcpStream::connect(addr).is_err());
    assert!(!folder.exists());
}

#[tokio::test]
async fn zookeeper_serves_once_started() {
    let zookeeper = ZooKeeper::start().await.unwrap();
    assert!(zookeeper.ask("conf").await.unwrap().contains("minSessionTimeout=200"));
    assert!(!zookeeper.usage().unwrap().cpu.is_zero());
}

#[tokio::test]
async fn a_server_that_cannot_start_reports_its_own_words() {
    let error = Redis::start_with(&[("no-such-setting", "1")]).await.unwrap_err();
    assert!(
        matches!(&error, Error::Exited { log, .. } if log.contains("no-such-setting")),
        "{error}"
    );
}

#[test]
fn a_missing_program_comes_with_the_command_that_installs_it() {
    let error = find_program("absent-server").unwrap_err().to_string();
    assert!(error.contains("scripts/setup absent-server"), "{error}");
}

#[test]
fn free_addresses_never_repeat() {
    assert_eq!((0..100).map(|_| free_addr()).collect::<HashSet<_>>().len(), 100);
}

#[tokio::test]
async fn a_restarted_process_is_judged_by_its_new_output() {
    let script = "trap 'exit 3' TERM; echo run $$; while sleep 0.05; do :; done";
    let process = Process::start(Command::new("sh").args(["-c", script])).unwrap();
    let first = process.wait_for_log("run ").await.unwrap();
    process.restart().unwrap();
    assert_eq!(process.wait_for_log("run ").await.unwrap(), process.pid().to_string());
    assert!(process.log().contains(&first));
    process.pause();
    assert_eq!(process.terminate().await.unwrap().code(), Some(3));
    eventually("no usage", async || process.usage().is_none()).await;
}

#[tokio::test]
async fn a_zookeeper_ensemble_replaces_a_frozen_leader() {
    let ensemble = ZooKeeperEnsemble::start().await.unwrap();
    let old = ensemble.leader().await.unwrap();
    old.pause();
    assert_ne!(ensemble.successor_of(old).await.unwrap().addr(), old.addr());
}

/// Fault runs start and watch their servers in spawned tasks.
#[test]
fn every_store_can_be_driven_from_a_spawned_task() {
    fn sendable(_: impl Future<Output = baton_testbed::Result<()>> + Send + 'static) {}
    sendable(async {
        let group = baton_testbed::RedisSentinel::start().await?;
        group.fail_over().await?;
        let cluster = baton_testbed::RedisCluster::start().await?;
        cluster.successor_of(cluster.move_slot_of("key").await?).await?;
        let etcd = baton_testbed::EtcdCluster::start().await?;
        etcd.successor_of(etcd.leader().await?).await?;
        ZooKeeperEnsemble::start().await?.leader().await?.restart().await
    });
}
