//! The scheduler beside its textbook twin: three real nodes, whose jobs are functions that do no
//! work. Ours writes a full record of every run; the textbook design writes none.

mod cluster;
mod commands;
mod growth;
mod handover;
mod speed;
mod witness;

use std::time::Duration;

pub use self::witness::node;
use super::{Bench, Case, Target};
use crate::{Error, Result};

const BATCHED: &str = "batched";
const TEXTBOOK: &str = "textbook";
const BOTH: &[&str] = &[BATCHED, TEXTBOOK];
const NODES: usize = 3;
const LEASE_TTL: Duration = Duration::from_secs(10);
/// Jobs, and their period: 100,000 occurrences a second.
const OVERLOAD: (u32, Duration) = (2000, Duration::from_millis(20));
/// Ten times the jobs may cost this many times as much, and still count as linear.
const LINEAR: f64 = 12.0;
const MIB: f64 = (1 << 20) as f64;

pub async fn suite(bench: &mut Bench) -> Result<()> {
    speed(bench).await?;
    handover(bench).await?;
    growth(bench).await
}

async fn speed(bench: &mut Bench) -> Result<()> {
    let duration = bench.duration();
    let five_times = || Target::at_least("runs/s", BATCHED, 5.0, TEXTBOOK);
    let mut textbook_rate = None;

    let case = Case::new("sustained", "Highest rate at which 99% of runs start within 250 ms");
    let measure = async |strategy: &str| {
        let best = speed::sustained(strategy, duration).await?;
        textbook_rate = (strategy == TEXTBOOK).then_some(best.rate).or(textbook_rate);
        Ok(best.throughput())
    };
    bench.compare(case.target(five_times()).once(), BOTH, measure).await?;

    // A textbook node on its own wastes no try on a lock that another holds: that design's best case.
    let alone = "textbook-alone";
    let case = Case::new("overload", "Far more is due than can be run")
        .target(five_times())
        .target(Target::at_least("runs/s", BATCHED, 5.0, alone));
    let measure = async |contender: &str| {
        let (strategy, nodes) = if contender == alone { (TEXTBOOK, 1) } else { (contender, NODES) };
        speed::overloaded(strategy, nodes, duration).await
    };
    bench.compare(case, &[BATCHED, TEXTBOOK, alone], measure).await?;

    let case = Case::new("lateness", "Lateness at half of the textbook design's highest rate")
        .target(Target::at_most("p99 late ms", BATCHED, 0.5, TEXTBOOK));
    let measure = async |strategy: &str| {
        let highest = match textbook_rate {
            Some(rate) => rate,
            None => *textbook_rate.insert(speed::sustained(TEXTBOOK, duration).await?.rate),
        };
        Ok(speed::at_rate(strategy, (highest / 2.0) as u32, duration).await?.punctuality())
    };
    bench.compare(case, BOTH, measure).await?;

    for ms in [1, 10] {
        let title =
            format!("etcd is {ms} ms away: the rate in overload, and lateness at 500 runs/s");
        let case = Case::new(format!("delay-{ms}ms"), title).once().on_request();
        let delay = Duration::from_millis(ms);
        let measure = async |strategy: &str| speed::far_away(strategy, delay, duration).await;
        bench.compare(case, BOTH, measure).await?;
    }
    Ok(())
}

async fn handover(bench: &mut Bench) -> Result<()> {
    let ttl_s = handover::SHORT_TTL.as_secs_f64();
    let case = Case::new("kill", format!("A node with a {ttl_s} s lease is killed"))
        .target(Target::under("resume s", BATCHED, ttl_s + 1.0));
    bench.compare(case, BOTH, handover::kill).await?;

    let (ttl_s, faults) = (LEASE_TTL.as_secs_f64(), handover::ETCD_FAULTS);
    let mut case =
        Case::new("failover", format!("One of three etcd members fails; {ttl_s} s leases"));
    for fault in faults {
        case = case.target(Target::under("resume s", fault, ttl_s));
        case = case.target(Target::under("repeats", fault, 0.0));
    }
    bench.compare(case.once(), &faults, handover::failover).await?;

    // One round, since a median would hide a round that went wrong.
    let case = Case::new("restart", "Each node is restarted in turn, at 2,000 runs a second")
        .target(Target::under("lost, skipped or repeated", BATCHED, 0.0));
    bench.compare(case.once(), &[BATCHED], async |_| handover::rolling_restart().await).await
}

async fn growth(bench: &mut Bench) -> Result<()> {
    let (duration, few, many) = (bench.duration(), "10000", "100000");
    let case = Case::new("stored", "One idle node, by the number of stored jobs")
        .target(Target::under("idle CPU %", many, 1.0))
        .target(Target::at_most("start-up s", many, LINEAR, few))
        .target(Target::at_most("memory MiB", many, LINEAR, few))
        .target(Target::at_most("list s", many, LINEAR, few));
    let measure =
        async |count: &str| growth::stored(count.parse().map_err(Error::setup)?, duration).await;
    bench.compare(case, &[few, many], measure).await?;

    let mut case = Case::new("commands", "The command line, by the number of jobs");
    for metric in ["apply s", "again s", "list s", "prune s", "import s", "peak MiB"] {
        case = case.target(Target::at_most(metric, many, LINEAR, few));
    }
    bench.compare(case.once().on_request(), &commands::SIZES, commands::each).await?;

    let length = if duration.as_secs() >= 30 { duration } else { Duration::from_mins(10) };
    let case = Case::new("soak", "Full rate for ten minutes, or for a --duration of 30s or more")
        .target(Target::under("etcd growth", BATCHED, 1.1))
        .target(Target::under("memory growth", BATCHED, 1.1));
    bench.compare(case.once().on_request(), &[BATCHED], async |_| growth::soak(length).await).await
}
