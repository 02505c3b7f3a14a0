//! Exercise 3: refuse a holder that slept past its TTL.
//!
//! A paused holder wakes up believing that it still has the lock, and no check of its own can help:
//! it may pause again just after the check. Each grant comes with a higher token than the last, so
//! the resource can tell. The text lives in field `text` of the hash `report`; add what you need.
//!
//! Judge it with `make exercise N=3`.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Stores `text` unless a later holder has written, and returns whether it did.
fn write(redis: &mut Redis, token: u64, text: &str) -> RedisResult<bool> {
    let _ = token;
    redis.hset::<_, _, _, ()>("report", "text", text)?;
    Ok(true)
}

fn main() -> std::process::ExitCode {
    baton_workshop::fenced_write::judge(write)
}
