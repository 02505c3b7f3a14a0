//! A solution to exercise 1: release only your own lock.

use baton_workshop::Redis;
use redis::{Commands, RedisResult};

/// Gives up the lock.
fn release(redis: &mut Redis, name: &str, my_id: &str) -> RedisResult<()> {
    redis::transaction(redis, &[name], |redis, pipe| {
        let holder: Option<String> = redis.get(name)?;
        if holder.as_deref() != Some(my_id) {
            return Ok(Some(()));
        }
        pipe.del(name).ignore().query(redis)
    })
}

fn main() -> std::process::ExitCode {
    baton_workshop::safe_release::judge(release)
}
