//! A solution to exercise 4: sell once, however often the buyer retries.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Sells one unit and returns its number, or `None` when they are sold out.
fn buy(redis: &mut Redis, key: &str) -> RedisResult<Option<i64>> {
    redis::transaction(redis, &["stock"], |redis, pipe| {
        // The stock first: read second, it could be 0 because this very key had just bought.
        let stock: i64 = redis.get("stock")?;
        let earlier: Option<i64> = redis.hget("orders", key)?;
        if earlier.is_some() || stock <= 0 {
            return Ok(Some(earlier));
        }
        pipe.decr("stock", 1).ignore().hset("orders", key, stock).ignore();
        let applied: Option<()> = pipe.query(redis)?;
        Ok(applied.map(|()| Some(stock)))
    })
}

fn main() -> std::process::ExitCode {
    baton_workshop::idempotent_purchase::judge(buy)
}
