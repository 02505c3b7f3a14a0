//! Judges exercise 1.

use std::process::ExitCode;

use baton_testbed::Redis as Server;
use redis::{Commands, RedisResult};

use crate::redis::{Redis, race};
use crate::verdict::{self, Outcome, require};

/// Takes the lock's name and the holder's id.
pub type Release = fn(&mut Redis, &str, &str) -> RedisResult<()>;

const HINT: &str = "delete the key only if it still holds your id, and let nothing come between \
    the check and the delete. redis::transaction runs your closure again if a watched key changes.";

pub fn judge(release: Release) -> ExitCode {
    verdict::judge(
        Server::start_volatile(),
        HINT,
        &[
            ("your own lock is released", &|server| own_lock(server, release)),
            ("when your lock expires and Bob takes it, he keeps it", &|server| {
                taken_over(server, release)
            }),
        ],
    )
}

fn own_lock(server: &Server, release: Release) -> Outcome {
    let mut redis = Redis::afresh(server)?;
    redis.set::<_, _, ()>("lock", "you")?;
    release(&mut redis, "lock", "you")?;
    require(!redis.exists("lock")?, "the key is still there")
}

fn taken_over(server: &Server, release: Release) -> Outcome {
    race(
        server,
        |redis| redis.set("lock", "you"),
        |redis| release(redis, "lock", "you"),
        |bob| bob.set("lock", "bob"),
        |redis, ()| require(redis.exists("lock")?, "you deleted Bob's lock"),
    )
}
