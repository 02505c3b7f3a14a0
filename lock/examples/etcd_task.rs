//! Three nodes and one task that must run once. The lock keeps them from running it together, and
//! a fenced record keeps a node that comes late from running it again.
//! `cargo run --example etcd_task --features etcd -- 127.0.0.1:2379`

use baton_lock::{Locks, fence};
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp};
use futures_util::future::try_join_all;

type Error = Box<dyn std::error::Error>;

const RECORD: &str = "/example/ran/cleanup";

#[tokio::main]
async fn main() -> Result<(), Error> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:2379".into());
    let mut etcd = Client::connect([address], None).await?;
    let runs = try_join_all((0..3).map(|_| node(etcd.clone()))).await?;
    println!("3 nodes ran the task {} time", runs.into_iter().filter(|&ran| ran).count());
    etcd.delete(RECORD, None).await?;
    Ok(())
}

async fn node(mut etcd: Client) -> Result<bool, Error> {
    let locks = Locks::from_etcd(etcd.clone(), "example").await?;
    let guard = locks.lock("/example/lock/task/cleanup").await?;
    let has_not_run = Compare::version(RECORD, CompareOp::Equal, 0);
    let claim = Txn::new()
        .when([fence::etcd_compare(&guard)?, has_not_run])
        .and_then([TxnOp::put(RECORD, "started", None)]);
    let is_ours = etcd.txn(claim).await?.succeeded();
    if is_ours {
        println!("cleaning up, with token {}", guard.token());
    }
    guard.release().await?;
    Ok(is_ours)
}
