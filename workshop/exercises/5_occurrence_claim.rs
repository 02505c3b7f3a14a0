//! Exercise 5: run each occurrence of a job once.
//!
//! Every node calls this when its own clock says that a job is due. The code below locks the job and
//! unlocks it when the run is over, so a node whose clock is a little behind runs it again.
//!
//! You will want `etcd.get(key, None)`, whose `kvs()` have a `value_str()` and a `mod_revision()`,
//! and `Compare::mod_revision`. A key that does not exist has revision 0.
//!
//! Judge it with `make exercise N=5`.

use etcd_client::{Compare, CompareOp, Error, KvClient, Txn, TxnOp};

/// Returns whether this node is the one to run `job` for `due_second`.
async fn claim(mut etcd: KvClient, job: &str, due_second: u64) -> Result<bool, Error> {
    let free = Compare::create_revision(job, CompareOp::Equal, 0);
    let take = TxnOp::put(job, due_second.to_string(), None);
    let won = etcd.txn(Txn::new().when([free]).and_then([take])).await?.succeeded();
    if won {
        etcd.delete(job, None).await?;
    }
    Ok(won)
}

fn main() -> std::process::ExitCode {
    baton_workshop::occurrence_claim::judge(claim)
}
