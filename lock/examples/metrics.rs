//! One lock for each item instead of one for the shop, and the metrics that show the contention.

use std::time::Duration;

use futures_util::future::try_join_all;
use prometheus_client::registry::Registry;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).unwrap_or("memory://".into());
    let locks = baton_lock::connect(&url).await?;
    let mut registry = Registry::default();
    locks.register_metrics(&mut registry);

    let order = async |number: u32| {
        let item = format!("lock:item:{}", number % 10);
        locks.run(&item, async |_| tokio::time::sleep(Duration::from_millis(5)).await).await
    };
    try_join_all((0..100).map(order)).await?;

    let mut page = String::new();
    prometheus_client::encoding::text::encode(&mut page, &registry)?;
    for line in page.lines().filter(|line| !line.starts_with('#') && !line.contains("bucket")) {
        println!("{line}");
    }
    Ok(())
}
