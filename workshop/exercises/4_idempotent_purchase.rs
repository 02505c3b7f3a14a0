//! Exercise 4: sell once, however often the buyer retries.
//!
//! A buyer who hears nothing cannot know whether they bought, so they ask again with the same key,
//! perhaps on another node. The key `stock` counts the units left, and a unit's number is the stock
//! just before its sale. The code below never oversells, but sells again at each retry.
//!
//! Judge it with `make exercise N=4`.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Sells one unit and returns its number, or `None` when they are sold out.
fn buy(redis: &mut Redis, key: &str) -> RedisResult<Option<i64>> {
    let _ = key;
    redis::transaction(redis, &["stock"], |redis, pipe| {
        let stock: i64 = redis.get("stock")?;
        if stock <= 0 {
            return Ok(Some(None));
        }
        let applied: Option<()> = pipe.decr("stock", 1).ignore().query(redis)?;
        Ok(applied.map(|()| Some(stock)))
    })
}

fn main() -> std::process::ExitCode {
    baton_workshop::idempotent_purchase::judge(buy)
}
