//! Exercise 6: serve a crowd in one round trip.
//!
//! You hold the item's lock, so nobody else touches the key `stock`. The code below is right, but
//! each buyer waits for two round trips and a disk write of their own. Serve everyone who is already
//! waiting together, without making a lone buyer wait for company.
//!
//! Judge it with `make exercise N=6`.

use std::sync::mpsc::Receiver;

use baton_workshop::Redis;
use baton_workshop::batching::Buyer;
use redis::{Commands, RedisResult};

/// Answers each buyer, in order, until the queue closes.
fn sell(redis: &mut Redis, queue: Receiver<Buyer>) -> RedisResult<()> {
    while let Ok(buyer) = queue.recv() {
        let stock: usize = redis.get("stock")?;
        if stock > 0 {
            redis.decr::<_, _, ()>("stock", 1)?;
        }
        buyer.answer(stock > 0);
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    baton_workshop::batching::judge(sell)
}
