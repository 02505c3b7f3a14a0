//! Ten buyers and three units, with the stock fenced against a holder that has lost its lock.
//! `cargo run --example redis_inventory -- redis://127.0.0.1:6379`

use baton_lock::{Locks, fence};
use futures_util::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, Script};

type Error = Box<dyn std::error::Error>;

const ITEM: &str = "example:item1";

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::args().nth(1).unwrap_or("redis://127.0.0.1:6379".into());
    let client = redis::Client::open(url)?;
    let locks = Locks::from_redis(&client).await?;
    let mut redis = client.get_multiplexed_async_connection().await?;
    redis.hset::<_, _, _, ()>(ITEM, "stock", 3).await?;

    let sales = try_join_all((0..10).map(|_| buy(&locks, redis.clone()))).await?;
    println!("sold {} to 10 buyers", sales.into_iter().filter(|&sold| sold).count());
    Ok(redis.del(ITEM).await?)
}

async fn buy(locks: &Locks, mut redis: MultiplexedConnection) -> Result<bool, Error> {
    let script = Script::new(&[fence::LUA, include_str!("stock.lua")].concat());
    let guard = locks.lock(&format!("lock:{ITEM}")).await?;
    let mut stock = script.key(ITEM);
    stock.arg(guard.issuer()).arg(guard.token());

    let left: u32 = stock.invoke_async(&mut redis).await?;
    if left > 0 {
        stock.arg(left - 1).invoke_async::<()>(&mut redis).await?;
    }
    guard.release().await?;
    Ok(left > 0)
}
