//! Judges exercise 5.

use std::process::ExitCode;

use baton_testbed::Etcd as Server;
use etcd_client::{Client, Error, GetOptions, KvClient};
use futures_util::future::try_join_all;
use tokio::runtime::Handle;

use crate::verdict::{self, Outcome, require};

/// Takes the job's name and the second at which the occurrence is due.
pub trait Claim: AsyncFn(KvClient, &str, u64) -> Result<bool, Error> {}
impl<F: AsyncFn(KvClient, &str, u64) -> Result<bool, Error>> Claim for F {}

const HINT: &str = "a lock forgets once it is released. Keep a cursor per job, the last second \
    claimed, and move it in a transaction that compares the key's mod revision with the one you read.";
const NODES: usize = 8;
const ROUNDS: u64 = 20;

pub fn judge(claim: impl Claim) -> ExitCode {
    verdict::judge(
        Server::start(),
        HINT,
        &[
            ("a late node does not run an occurrence again", &|server| {
                Handle::current().block_on(late_node(server, &claim))
            }),
            ("of eight nodes on time, exactly one runs it, and no keys pile up", &|server| {
                Handle::current().block_on(all_at_once(server, &claim))
            }),
        ],
    )
}

async fn connect(server: &Server) -> Result<KvClient, Error> {
    Ok(Client::connect([server.addr().to_string()], None).await?.kv_client())
}

async fn late_node(server: &Server, claim: &impl Claim) -> Outcome {
    let etcd = connect(server).await?;
    let claims = [
        ("logs", 60, true),
        ("logs", 60, false),
        ("mail", 60, true),
        ("logs", 120, true),
        ("logs", 60, false),
    ];
    for (step, (job, second, due)) in (1..).zip(claims) {
        let won = claim(etcd.clone(), job, second).await?;
        require(won == due, format!("claim {step}, of {job} at second {second}, returned {won}"))?;
    }
    Ok(())
}

async fn all_at_once(server: &Server, claim: &impl Claim) -> Outcome {
    let mut etcd = connect(server).await?;
    for second in 1..=ROUNDS {
        let claims =
            try_join_all((0..NODES).map(|_| claim(etcd.clone(), "backup", second))).await?;
        let winners = claims.into_iter().filter(|&won| won).count();
        require(winners == 1, format!("{winners} nodes ran the occurrence at second {second}"))?;
    }
    let keys = etcd.get("", Some(GetOptions::new().with_all_keys())).await?.kvs().len();
    require(keys < ROUNDS as usize, format!("{keys} keys are left: in a year etcd would be full"))
}
