//! The flash sale: `batched` beside the lock-free `script`, the articles' `textbook`, and the most
//! that the same server can answer at all (`healthz`). Redis syncs every write to disk.

mod orders;
mod trial;

use std::time::Duration;

use self::trial::{Demand, LEAST_SHARE, MEDIAN, NODE_MEMORY, RATE, REDIS_CPU, Trial};
use super::{Bench, Case, Target};
use crate::Result;

const PAIR: &[&str] = &["batched", "script"];

pub async fn suite(bench: &mut Bench) -> Result<()> {
    let hot = Trial::new(bench.duration());
    let beats = |peer, ratio| Target::at_least(RATE, "batched", ratio, peer);
    let skewed = Trial { demand: Demand::Skewed(1000), ..hot };
    let away = |ms| Trial { delay: Duration::from_millis(ms), connections: 1000, ..hot };
    let cases: [(Case, &[&str], Trial); _] = [
        (
            Case::new("hot-100", "One hot item, 100 connections")
                .target(beats("script", 1.3))
                .target(beats("textbook", 150.0))
                .target(beats("healthz", 0.75)),
            &["batched", "script", "textbook", "healthz"],
            hot,
        ),
        (
            Case::new("hot-1000", "One hot item, 1,000 connections")
                .target(beats("script", 1.7))
                .target(Target::at_most(REDIS_CPU, "batched", 0.4, "script")),
            PAIR,
            Trial { connections: 1000, ..hot },
        ),
        (
            Case::new("three-nodes", "Three nodes on one item, 100 connections")
                .target(beats("script", 1.0))
                .target(Target::over(LEAST_SHARE, "batched", 25.0)),
            PAIR,
            Trial { nodes: 3, ..hot },
        ),
        (
            Case::new("skewed", "1,000 items with skewed demand").target(beats("script", 1.0)),
            PAIR,
            skewed,
        ),
        (
            Case::new("even", "10,000 items with even demand").target(beats("script", 0.7)),
            PAIR,
            Trial { demand: Demand::Even(10_000), ..hot },
        ),
        (
            Case::new("sold-out", "Refusals after the sell-out").target(beats("healthz", 0.85)),
            &["batched", "script", "healthz"],
            Trial { sold_out: true, ..hot },
        ),
        (
            Case::new("one-connection", "One connection")
                .target(Target::at_most(MEDIAN, "batched", 2.5, "script")),
            PAIR,
            Trial { connections: 1, ..hot },
        ),
        (
            Case::new("replica", "One replica acknowledging, 1,000 connections")
                .target(beats("script", 2.0)),
            PAIR,
            Trial { replica: true, connections: 1000, ..hot },
        ),
        (
            Case::new("ladder", "Every strategy on one hot item").once(),
            &["unlocked", "textbook", "global", "fenced", "sharded", "script", "batched"],
            hot,
        ),
        (
            Case::new("long-ids", "Long non-Latin ids and a key on every request").on_request(),
            PAIR,
            Trial { long_ids: true, ..hot },
        ),
        (
            Case::new("three-nodes-1000", "Three nodes on one item, 1,000 connections")
                .on_request(),
            PAIR,
            Trial { nodes: 3, connections: 1000, ..hot },
        ),
        (
            Case::new("three-nodes-skewed", "Three nodes on 1,000 items with skewed demand")
                .on_request(),
            PAIR,
            Trial { nodes: 3, ..skewed },
        ),
        (
            Case::new("hot-10000", "One hot item, 10,000 connections").on_request(),
            PAIR,
            Trial { connections: 10_000, ..hot },
        ),
        (Case::new("hot-1ms", "1,000 connections, Redis 1 ms away").on_request(), PAIR, away(1)),
        (Case::new("hot-10ms", "1,000 connections, Redis 10 ms away").on_request(), PAIR, away(10)),
        (
            Case::new("cold", "100,000 items, most not asked for before").once().on_request(),
            PAIR,
            Trial { demand: Demand::Even(100_000), ..hot },
        ),
    ];
    for (case, contenders, trial) in cases {
        bench.compare(case, contenders, async |contender| trial.run(contender).await).await?;
    }

    let case = Case::new("paged", "An item's orders, listed and removed").once().on_request();
    let measure = async |size: &str| {
        orders::list_and_remove(if size == "million" { 1_000_000 } else { 1000 }).await
    };
    bench.compare(case, &["thousand", "million"], measure).await?;

    let case = Case::new("ten-times", "Ten times the orders")
        .target(Target::at_least(RATE, "long", 0.9, "short"))
        .target(Target::at_most(NODE_MEMORY, "long", 1.1, "short"))
        .once();
    let measure = async |length: &str| {
        let times = if length == "long" { 10 } else { 1 };
        Trial { duration: times * hot.duration, ..hot }.run("batched").await
    };
    bench.compare(case, &["short", "long"], measure).await
}
