//! Work that outlasts the TTL: renewed by itself, refreshed by hand, or not at all.

use std::time::Duration;

use tokio::time::sleep;

const TTL: Duration = Duration::from_secs(3);

#[tokio::main]
async fn main() -> Result<(), baton_lock::Error> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = baton_lock::connect(&url).await?.with_ttl(TTL);

    locks.run("export", async |_| sleep(TTL * 3 / 2).await).await?;
    println!("renewed by itself, the lock outlasted its TTL");

    let late = locks.with_fixed_lease().lock("export").await?;
    sleep(TTL / 4).await;
    late.refresh().await?;
    println!("refreshed by hand: {:.1?} left", late.time_left());
    println!("left alone, {}", late.lost().await);

    // A release checks its owner, so the late holder cannot delete the next one's lock.
    let next = locks.lock("export").await?;
    println!("the late release: {:?}", late.release().await);
    next.release().await?;
    println!("the next holder still had its lock");
    Ok(())
}
