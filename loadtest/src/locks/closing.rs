//! The closing tries: once the load is over, each lock that was last seen held must come free.
//!
//! During the load, a lock that is stuck looks like one that is much in demand. Afterwards nobody
//! else wants it, so a node that waits well past the TTL and is still refused has told them apart.

use std::io;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::driver::Driver;
use super::history::Answer;

/// Beyond the TTL. A store that has just changed its leader starts every lease afresh.
const AMPLE: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// Stops at the first lock that is not granted, since each such costs a long wait.
pub(super) async fn run(driver: &Driver) {
    let patience = driver.run.options().ttl + AMPLE;
    for lock in driver.last_seen_held() {
        driver.run.stage(format!("waiting for lock-{lock} to come free"));
        let answered = async {
            loop {
                match take_and_release(driver, lock, patience).await {
                    Ok(answer @ (Answer::Granted | Answer::Busy)) => return answer,
                    _ => sleep(RETRY_AFTER).await,
                }
            }
        };
        if timeout(patience + AMPLE, answered).await != Ok(Answer::Granted) {
            return;
        }
    }
}

async fn take_and_release(driver: &Driver, lock: u32, patience: Duration) -> io::Result<Answer> {
    let mut task = driver.task(0, None).await?;
    let mut turn = driver.turn(&mut task, lock, driver.run.clock().now());
    let answer = turn.acquire(patience).await?;
    turn.release().await?;
    Ok(answer)
}
