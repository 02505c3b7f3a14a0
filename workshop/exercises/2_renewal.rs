//! Exercise 2: renew a lock while the work goes on.
//!
//! A holder calls this every third of the TTL, and stops work when it returns false. As written it
//! renews whoever holds the lock, and never notices a loss.
//!
//! Judge it with `make exercise N=2`.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Gives the lock `ttl_ms` to live from now, and returns whether it is still ours.
fn renew(redis: &mut Redis, name: &str, my_id: &str, ttl_ms: i64) -> RedisResult<bool> {
    let _ = my_id;
    redis.pexpire::<_, ()>(name, ttl_ms)?;
    Ok(true)
}

fn main() -> std::process::ExitCode {
    baton_workshop::renewal::judge(renew)
}
