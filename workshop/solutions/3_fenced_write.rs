//! A solution to exercise 3: refuse a holder that slept past its TTL.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Stores `text` unless a later holder has written, and returns whether it did.
fn write(redis: &mut Redis, token: u64, text: &str) -> RedisResult<bool> {
    redis::transaction(redis, &["report"], |redis, pipe| {
        let highest: Option<u64> = redis.hget("report", "token")?;
        if highest > Some(token) {
            return Ok(Some(false));
        }
        pipe.hset("report", "token", token).ignore().hset("report", "text", text).ignore();
        let applied: Option<()> = pipe.query(redis)?;
        Ok(applied.map(|()| true))
    })
}

fn main() -> std::process::ExitCode {
    baton_workshop::fenced_write::judge(write)
}
