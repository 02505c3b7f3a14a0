//! A solution to exercise 6: serve a crowd in one round trip.

use std::sync::mpsc::Receiver;

use baton_workshop::Redis;
use baton_workshop::batching::Buyer;
use redis::{Commands, RedisResult};

/// Without a bound, a steady stream of buyers would keep the first one waiting for ever.
const LARGEST_BATCH: usize = 256;

/// Answers each buyer, in order, until the queue closes.
fn sell(redis: &mut Redis, queue: Receiver<Buyer>) -> RedisResult<()> {
    while let Ok(first) = queue.recv() {
        let batch: Vec<Buyer> =
            std::iter::once(first).chain(queue.try_iter()).take(LARGEST_BATCH).collect();
        let sold = batch.len().min(redis.get("stock")?);
        redis.decr::<_, _, ()>("stock", sold)?;
        for (place, buyer) in batch.into_iter().enumerate() {
            buyer.answer(place < sold);
        }
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    baton_workshop::batching::judge(sell)
}
