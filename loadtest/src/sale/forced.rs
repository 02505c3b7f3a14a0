//! The pause that breaks a lock with a TTL, placed where it hurts on every run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::history::Item;
use super::{Config, ITEM, Strategy, run_with};
use crate::faults::Fault;
use crate::http::Client;
use crate::measures::TICK_US;
use crate::run::{Options, require};
use crate::stack::Stack;
use crate::summary::Summary;
use crate::{Error, Result};

const STOCK: u64 = 5;
pub(crate) const WORK: Duration = Duration::from_millis(250);
const LONGEST_WORK: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(30);

/// Freezes a node between its read of the stock and its write, until the others have sold out.
///
/// `textbook` then oversells. A strategy that checks its write has it refused, and passes.
pub async fn with_paused_holder(strategy: Strategy, options: Options) -> Result<Summary> {
    require(options.nodes >= 2, "another node must sell meanwhile, so --nodes must be at least 2")?;
    // Each unit is one chance to catch a holder. A busy machine can miss all, and needs them longer.
    let mut work = WORK;
    loop {
        let (summary, was_caught) = play(strategy, options.clone(), work).await?;
        if was_caught || work >= LONGEST_WORK {
            return Ok(summary);
        }
        std::fs::remove_dir_all(summary.folder.join("history"))?;
        work *= 2;
    }
}

/// Also says whether a holder was frozen before the sell-out.
async fn play(strategy: Strategy, options: Options, work: Duration) -> Result<(Summary, bool)> {
    let config = Config {
        strategy,
        stock: STOCK,
        work,
        connections: options.nodes * 2,
        rate: Some(50.0),
        timeout: PATIENCE * 2,
        options: Options { duration: Some(WORK), ttl: options.ttl.max(2 * work), ..options },
        ..Config::default()
    };
    let was_caught = AtomicBool::new(false);
    let script = async |stack: &Stack| {
        let scene = async {
            let holder = tokio::select! {
                holder = freeze_a_holder(stack, work) => holder?,
                Ok(()) = sold_out(stack, 0) => return stack.heal().await,
            };
            was_caught.store(true, Ordering::Relaxed);
            sold_out(stack, (holder + 1) % config.options.nodes).await?;
            stack.heal().await?;
            // Only answers from the next tick on count as work that has resumed.
            sleep(Duration::from_micros(TICK_US)).await;
            let answered = stack.answers();
            while stack.answers() < answered + 25 {
                sleep(POLL).await;
            }
            Ok(())
        };
        // If the scene does not play out, the checks still say what did happen.
        tokio::time::timeout(PATIENCE, scene).await.unwrap_or(Ok(()))
    };
    Ok((run_with(&config, script).await?, was_caught.into_inner()))
}

/// Waits a while for a node to be inside its critical section.
pub(super) async fn at_work(stack: &Stack, node: usize) {
    let since = Instant::now();
    while since.elapsed() < stack.run().options().ttl
        && matches!(is_inside(stack, node).await, Ok(false))
    {
        sleep(POLL).await;
    }
}

async fn is_inside(stack: &Stack, node: usize) -> Result<bool> {
    Ok(stack.gauge(node, "seckill_in_critical_section").await? > 0.0)
}

/// A node that was outside its critical section less than `work` ago, and has been seen inside
/// since, cannot have left yet. One that may have is thawed, and the next holder is tried.
pub(crate) async fn freeze_a_holder(stack: &Stack, work: Duration) -> Result<usize> {
    let mut last_outside = vec![Instant::now(); stack.addrs().len()];
    loop {
        for (node, outside) in last_outside.iter_mut().enumerate() {
            let asked = Instant::now();
            if !is_inside(stack, node).await? {
                *outside = asked;
            } else if outside.elapsed() < work / 2 {
                stack.inject(Fault::Pause, node).await?;
                if outside.elapsed() < work {
                    return Ok(node);
                }
                stack.heal().await?;
            }
        }
        sleep(POLL).await;
    }
}

async fn sold_out(stack: &Stack, witness: usize) -> Result<()> {
    let url = format!("http://{}/items/{ITEM}1", stack.addrs()[witness]);
    let client = Client::new(None);
    loop {
        let (_, body) = client.get(&url).await?;
        if serde_json::from_slice::<Item>(&body).map_err(Error::setup)?.stock <= 0 {
            return Ok(());
        }
        sleep(POLL * 4).await;
    }
}
