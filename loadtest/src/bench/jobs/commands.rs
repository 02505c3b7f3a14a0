//! What the `scheduler` command costs a user with many jobs, each command as a process of its own.

use std::time::{Duration, Instant};

use baton_testbed::{Process, temp_dir};

use super::cluster::Cluster;
use super::{BATCHED, LEASE_TTL, MIB};
use crate::bench::Sample;
use crate::{Error, Result, stack};

/// Each contender is a number of jobs, with names of about 190 bytes of Chinese if it says so.
pub(super) const SIZES: [&str; 3] = ["10000", "100000", "100000-long"];
const SAMPLE_EVERY: Duration = Duration::from_millis(2);

pub(super) async fn each(size: &str) -> Result<Sample> {
    let (count, stem) = match size.strip_suffix("-long") {
        Some(count) => (count, "夜间日志清理".repeat(10)),
        None => (size, "job".to_owned()),
    };
    let count: u32 = count.parse().map_err(Error::setup)?;
    let leap_days = |n: u32| format!("{} {} 29 2 *", n % 60, n / 60 % 24);
    let table =
        |n| format!("[[job]]\nname = '{stem}-{n}'\ncron = '{}'\ncommand = 'true'\n", leap_days(n));
    let line = |n| format!("{} {stem} {n}\n", leap_days(n));
    let folder = temp_dir().map_err(Error::setup)?;
    for (file, text) in [
        ("all.toml", (0..count).map(table).collect()),
        ("one.toml", table(0)),
        ("crontab", (0..count).map(line).collect()),
    ] {
        std::fs::write(folder.path().join(file), text).map_err(Error::setup)?;
    }

    let mut cluster = Cluster::start(BATCHED, 0, LEASE_TTL).await?;
    let (mut sample, mut peak_bytes) = (Sample::new(), 0);
    let trigger = format!("trigger {stem}-0 --wait");
    for (metric, args) in [
        ("apply s", "apply all.toml"),
        ("again s", "apply all.toml"),
        ("list s", "list"),
        ("JSON s", "list --json"),
        ("prune s", "apply one.toml --prune"),
        ("import s", "import crontab"),
        ("node and run s", &trigger),
        ("trigger s", &trigger),
    ] {
        let mut command = stack::command(["scheduler", "--etcd", &cluster.etcd.url()]);
        let began = Instant::now();
        if args == trigger && cluster.nodes.is_empty() {
            cluster.nodes.push(cluster.launch(0).await?);
        }
        let process = Process::start(command.args(args.split(' ')).current_dir(&folder))?;
        while let Some(usage) = process.usage() {
            peak_bytes = peak_bytes.max(usage.resident_bytes);
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
        if !process.wait().await?.success() {
            return Err(Error::Setup(format!("`scheduler {args}` failed: {}", process.log())));
        }
        sample = sample.with(metric, began.elapsed().as_secs_f64());
    }
    Ok(sample.with("peak MiB", peak_bytes as f64 / MIB))
}
