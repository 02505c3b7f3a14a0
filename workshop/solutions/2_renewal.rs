//! A solution to exercise 2: renew a lock while the work goes on.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Gives the lock `ttl_ms` to live from now, and returns whether it is still ours.
fn renew(redis: &mut Redis, name: &str, my_id: &str, ttl_ms: i64) -> RedisResult<bool> {
    redis::transaction(redis, &[name], |redis, pipe| {
        let holder: Option<String> = redis.get(name)?;
        if holder.as_deref() != Some(my_id) {
            return Ok(Some(false));
        }
        let applied: Option<()> = pipe.pexpire(name, ttl_ms).ignore().query(redis)?;
        Ok(applied.map(|()| true))
    })
}

fn main() -> std::process::ExitCode {
    baton_workshop::renewal::judge(renew)
}
