//! Three ways to deal with a busy lock: give up, back off, or queue.

use std::time::Duration;

#[tokio::main]
async fn main() -> Result<(), baton_lock::Error> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = baton_lock::connect(&url).await?;
    let rival = locks.lock("report").await?;

    let once = locks.try_lock("report").await;
    println!("one try: {:?}", once.err());
    let retried = locks.lock_retrying("report", 3, Duration::from_millis(20)).await;
    println!("three tries, backing off: {:?}", retried.err());

    tokio::spawn(async move {
        rival.wanted().await;
        rival.release().await
    });
    let guard = locks.lock_timeout("report", Duration::from_secs(30)).await?;
    println!("queued, and was woken by the release");
    guard.release().await
}
