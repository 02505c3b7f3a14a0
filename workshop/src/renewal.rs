//! Judges exercise 2.

use std::cell::Cell;
use std::process::ExitCode;

use baton_testbed::Redis as Server;
use redis::{Commands, RedisResult};

use crate::redis::{Redis, race};
use crate::verdict::{self, Outcome, require};

/// Takes the lock's name, the holder's id and the TTL in milliseconds.
pub type Renew = fn(&mut Redis, &str, &str, i64) -> RedisResult<bool>;

const HINT: &str = "PEXPIRE sets a new time to live. Guard it as you guarded the delete, \
    and return false when the key is not yours.";
const LEFT_MS: u64 = 60_000;
const TTL_MS: i64 = 600_000;

pub fn judge(renew: Renew) -> ExitCode {
    verdict::judge(
        Server::start_volatile(),
        HINT,
        &[
            ("your own lock gets its whole TTL back", &|server| own_lock(server, renew)),
            ("a lock that expires stays lost, and you say so", &|server| expired(server, renew)),
            ("when Bob takes the lock, his is not renewed, and you say so", &|server| {
                taken_over(server, renew)
            }),
        ],
    )
}

fn own_lock(server: &Server, renew: Renew) -> Outcome {
    let mut redis = Redis::afresh(server)?;
    redis.pset_ex::<_, _, ()>("lock", "you", LEFT_MS)?;
    require(renew(&mut redis, "lock", "you", TTL_MS)?, "you reported it lost")?;
    let left: i64 = redis.pttl("lock")?;
    require((TTL_MS / 2..=TTL_MS).contains(&left), format!("it has {left} ms left, not {TTL_MS}"))
}

fn expired(server: &Server, renew: Renew) -> Outcome {
    lost(
        server,
        renew,
        |clock| clock.del("lock"),
        |redis| {
            require(
                !redis.exists("lock")?,
                "you took it again, but someone may have held it meanwhile",
            )
        },
    )
}

fn taken_over(server: &Server, renew: Renew) -> Outcome {
    lost(
        server,
        renew,
        |bob| bob.pset_ex("lock", "bob", LEFT_MS),
        |redis| require(!is_renewed(redis)?, "you renewed Bob's lock"),
    )
}

fn lost(
    server: &Server,
    renew: Renew,
    lose: impl Fn(&mut Redis) -> RedisResult<()>,
    untouched: impl Fn(&mut Redis) -> Outcome,
) -> Outcome {
    // A loss that comes after the renewal is for the next renewal to notice.
    let renewed_in_time = Cell::new(false);
    race(
        server,
        |redis| redis.pset_ex("lock", "you", LEFT_MS),
        |redis| renew(redis, "lock", "you", TTL_MS),
        |rival| {
            renewed_in_time.set(is_renewed(rival)?);
            lose(rival)
        },
        |redis, held| {
            untouched(redis)?;
            require(!held || renewed_in_time.get(), "you reported it held")
        },
    )
}

fn is_renewed(redis: &mut Redis) -> RedisResult<bool> {
    Ok(redis.pttl::<_, i64>("lock")? > TTL_MS / 2)
}
