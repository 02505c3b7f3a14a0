//! Exercise 1: release only your own lock.
//!
//! The key `name` holds the id of the lock's holder. Your lock can expire at any moment, and someone
//! else can take it, so the `DEL` below may delete theirs. Make it safe.
//!
//! This is the shape of an optimistic transaction, which the next exercises need too:
//!
//! ```text
//! redis::transaction(redis, &[KEYS TO WATCH], |redis, pipe| {
//!     let seen: Option<String> = redis.get(KEY)?;
//!     if NOTHING TO DO { return Ok(Some(ANSWER)); }
//!     let applied: Option<()> = pipe.WRITE(..).ignore().query(redis)?;
//!     Ok(applied.map(|()| ANSWER)) // None: a watched key changed, so this runs again
//! })
//! ```
//!
//! Judge it with `make exercise N=1`.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Gives up the lock.
fn release(redis: &mut Redis, name: &str, my_id: &str) -> RedisResult<()> {
    let _ = my_id;
    redis.del(name)
}

fn main() -> std::process::ExitCode {
    baton_workshop::safe_release::judge(release)
}
