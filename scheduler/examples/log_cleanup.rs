//! The articles' midnight log clean-up, as a function in a program that embeds the scheduler.
//!
//! Start any number of copies over one shared folder. Each midnight, one of them deletes the
//! `.log` files that are over a week old.
//!
//! ```text
//! cargo run -p baton-scheduler --example log_cleanup -- etcd://127.0.0.1:2379 ./logs
//! scheduler --etcd etcd://127.0.0.1:2379 trigger cleanup --wait
//! ```

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use baton_scheduler::{Action, Cron, Functions, Invocation, Job, Node, Schedule, Settings};

const KEEP_FOR: Duration = Duration::from_hours(7 * 24);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let (etcd, folder) = args.next().zip(args.next()).context("usage: log_cleanup URL FOLDER")?;

    let functions =
        Functions::new().with("clean-logs", move |run| clean(folder.clone().into(), run));
    let node = Node::connect(&etcd.parse()?, Settings { functions, ..Settings::default() }).await?;

    // Every copy saves the same job, which changes nothing after the first.
    let midnight = Schedule::Cron(Cron::new("@midnight", "UTC")?);
    let job = Job::new("cleanup", midnight, Action::Function("clean-logs".into()));
    node.client().save(vec![Job { retries: 3, ..job }]).await?;

    Ok(node.run(baton_common::cli::shutdown_signal()?).await?)
}

async fn clean(folder: PathBuf, run: Invocation) -> anyhow::Result<()> {
    // Counted from the scheduled time, so that a late run or a retry does the same work.
    let cutoff = SystemTime::try_from(run.scheduled_at - KEEP_FOR)?;
    let mut entries = tokio::fs::read_dir(folder).await?;
    while let Some(entry) = entries.next_entry().await? {
        let (path, metadata) = (entry.path(), entry.metadata().await?);
        let is_log = metadata.is_file() && path.extension().is_some_and(|end| end == "log");
        if is_log && metadata.modified()? < cutoff {
            tokio::fs::remove_file(&path).await?;
            println!("{} removed {}", run.node, path.display());
        }
    }
    Ok(())
}
