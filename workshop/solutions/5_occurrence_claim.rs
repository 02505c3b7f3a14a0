//! A solution to exercise 5: run each occurrence of a job once.

use etcd_client::{Compare, CompareOp, Error, KvClient, Txn, TxnOp};

/// Returns whether this node is the one to run `job` for `due_second`.
async fn claim(mut etcd: KvClient, job: &str, due_second: u64) -> Result<bool, Error> {
    let read = etcd.get(job, None).await?;
    let (claimed_up_to, revision) = match read.kvs().first() {
        Some(cursor) => (cursor.value_str()?.parse().ok(), cursor.mod_revision()),
        None => (None, 0),
    };
    if claimed_up_to >= Some(due_second) {
        return Ok(false);
    }
    let unchanged = Compare::mod_revision(job, CompareOp::Equal, revision);
    let advance = TxnOp::put(job, due_second.to_string(), None);
    Ok(etcd.txn(Txn::new().when([unchanged]).and_then([advance])).await?.succeeded())
}

fn main() -> std::process::ExitCode {
    baton_workshop::occurrence_claim::judge(claim)
}
