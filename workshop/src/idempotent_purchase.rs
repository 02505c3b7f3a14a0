//! Judges exercise 4.

use std::process::ExitCode;

use baton_testbed::Redis as Server;
use redis::{Commands, RedisResult};

use crate::redis::{Redis, race};
use crate::verdict::{self, Outcome, require};

/// Takes the idempotency key, and gives the number of the unit that was sold.
pub type Buy = fn(&mut Redis, &str) -> RedisResult<Option<i64>>;

const HINT: &str = "store each key's unit in the same transaction that takes it from the stock, \
    and look the key up even when the stock is gone.";

pub fn judge(buy: Buy) -> ExitCode {
    verdict::judge(
        Server::start_volatile(),
        HINT,
        &[
            ("a retry gets the same unit, even after the sell-out", &|server| retried(server, buy)),
            ("when the retry reaches another node meanwhile, one unit is sold", &|server| {
                raced(server, buy, 2, |other_node| buy(other_node, "ann").map(drop), 1)
            }),
            ("when Bob buys the last unit meanwhile, it is not sold twice", &|server| {
                raced(server, buy, 1, |other_node| buy(other_node, "bob").map(drop), 0)
            }),
            ("when your node dies and the buyer retries, one unit is sold", &|server| {
                raced(server, buy, 2, |_| Err(std::io::Error::other("the node died").into()), 1)
            }),
        ],
    )
}

fn retried(server: &Server, buy: Buy) -> Outcome {
    let mut redis = Redis::afresh(server)?;
    redis.set::<_, _, ()>("stock", 2)?;
    for (key, due) in
        [("ann", Some(2)), ("ann", Some(2)), ("bob", Some(1)), ("cy", None), ("bob", Some(1))]
    {
        let unit = buy(&mut redis, key)?;
        require(unit == due, format!("key {key} got {unit:?}, not {due:?}"))?;
    }
    Ok(())
}

/// Ann buys while the rival acts, and then retries on another node, whatever she was told.
fn raced(
    server: &Server,
    buy: Buy,
    stock: i64,
    rival: impl Fn(&mut Redis) -> RedisResult<()>,
    due: i64,
) -> Outcome {
    race(
        server,
        |redis| redis.set("stock", stock),
        |redis| Ok(buy(redis, "ann").ok()),
        rival,
        |redis, first| {
            let again = buy(redis, "ann")?;
            let left: i64 = redis.get("stock")?;
            require(left == due, format!("the stock went from {stock} to {left}, not {due}"))?;
            require(first.is_none_or(|first| first == again), "the retry got another answer")
        },
    )
}
