//! Take a lock, work, release. The URL picks the back end:
//! `cargo run --example lock_and_release --all-features -- etcd://127.0.0.1:2379`

use std::time::Duration;

#[tokio::main]
async fn main() -> Result<(), baton_lock::Error> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = baton_lock::connect(&url).await?.with_ttl(Duration::from_secs(10));

    let guard = locks.lock("my_lock").await?;
    println!("acquired, with token {}", guard.token());
    if let Err(refusal) = locks.try_lock("my_lock").await {
        println!("meanwhile, a try hears: {refusal}");
    }
    guard.release().await?;
    println!("released");
    Ok(())
}
