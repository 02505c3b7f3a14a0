//! Judges exercise 3.

use std::process::ExitCode;

use baton_testbed::Redis as Server;
use redis::{Commands, RedisResult};

use crate::redis::{Redis, race};
use crate::verdict::{self, Outcome, require};

/// Takes the holder's token and the text to store.
pub type Write = fn(&mut Redis, u64, &str) -> RedisResult<bool>;

const HINT: &str = "keep the highest token that you have seen beside the text, as a number, \
    and compare and write in one transaction.";

pub fn judge(write: Write) -> ExitCode {
    verdict::judge(
        Server::start_volatile(),
        HINT,
        &[
            ("a holder may write twice, and so may the next", &|server| {
                in_turn(server, write, &[(9, true), (9, true), (10, true), (10, true)])
            }),
            ("a holder that wakes after the next one wrote is refused", &|server| {
                in_turn(server, write, &[(10, true), (9, false), (9, false)])
            }),
            ("when the next holder writes while you are writing, that text stays", &|server| {
                overtaken(server, write)
            }),
        ],
    )
}

/// Writes with each token, which should be accepted or not.
fn in_turn(server: &Server, write: Write, writes: &[(u64, bool)]) -> Outcome {
    let mut redis = Redis::afresh(server)?;
    for (step, &(token, due)) in (1..).zip(writes) {
        let text = format!("write {step}, with token {token}");
        let accepted = write(&mut redis, token, &text)?;
        let stored = stored_text(&mut redis)? == text;
        require(
            stored == due,
            format!("{text}, was {}", if stored { "stored" } else { "not stored" }),
        )?;
        require(accepted == stored, format!("you returned {accepted} for {text}"))?;
    }
    Ok(())
}

fn overtaken(server: &Server, write: Write) -> Outcome {
    race(
        server,
        |_| Ok(()),
        |redis| write(redis, 33, "stale"),
        |next| write(next, 34, "fresh").map(drop),
        |redis, _| require(stored_text(redis)? == "fresh", "token 33 overwrote token 34"),
    )
}

fn stored_text(redis: &mut Redis) -> RedisResult<String> {
    redis.hget::<_, _, Option<String>>("report", "text").map(Option::unwrap_or_default)
}
