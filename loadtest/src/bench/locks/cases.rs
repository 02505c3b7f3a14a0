//! The cases and their targets.

use std::time::Duration;

use super::stores::Store;
use crate::bench::{Case, Target};

pub const BATON: &str = "baton";
/// rslock, trying again within 2 ms instead of its default 200.
pub const EAGER_RSLOCK: &str = "rslock-2ms";

#[derive(Clone, Copy)]
pub struct Shape {
    /// In all the processes together.
    pub tasks: usize,
    pub names: usize,
    pub processes: usize,
    /// Added to each round trip.
    pub delay: Duration,
    pub long_names: bool,
}

/// Each case on a store, with its contenders.
pub fn of(store: Store) -> Vec<(Case, Shape, Vec<&'static str>)> {
    let shape = |tasks, names, processes| Shape {
        tasks,
        names,
        processes,
        delay: Duration::ZERO,
        long_names: false,
    };
    let spread = shape(64, 64, 1);
    let delayed = |ms, shape| Shape { delay: Duration::from_millis(ms), ..shape };
    // The least ratio to the peer's rate on Redis, Redlock, etcd and ZooKeeper.
    let none = [None; 4];
    let hot = [Some(1.0), None, Some(2.0), Some(1.5)];
    let table = [
        ("solo", "one task", shape(1, 1, 1), [Some(0.9), Some(0.6), Some(0.9), Some(0.9)]),
        ("spread", "64 tasks, 64 names", spread, [Some(2.0), None, Some(2.0), Some(1.0)]),
        ("hot", "64 tasks, one name", shape(64, 1, 1), hot),
        ("hot-4", "64 tasks in 4 processes, one name", shape(64, 1, 4), hot),
        ("few", "4 tasks, one name", shape(4, 1, 1), [None, None, Some(20.0), None]),
        ("few-4", "4 tasks in 4 processes, one name", shape(4, 1, 4), none),
        ("wide", "1,000 tasks, 1,000 names", shape(1000, 1000, 1), none),
        ("crowd", "1,000 tasks, one name", shape(1000, 1, 1), none),
        ("throng", "10,000 tasks, one name", shape(10_000, 1, 1), none),
        ("long", "64 tasks, 64 long non-Latin names", Shape { long_names: true, ..spread }, none),
        ("spread-1ms", "64 tasks, 64 names, 1 ms away", delayed(1, spread), none),
        ("spread-10ms", "64 tasks, 64 names, 10 ms away", delayed(10, spread), none),
        ("sparse-10ms", "8 tasks, 8 names, 10 ms away", delayed(10, shape(8, 8, 1)), none),
        (
            "hot-1ms",
            "64 tasks in 4 processes, one name, 1 ms away",
            delayed(1, shape(64, 1, 4)),
            none,
        ),
    ];
    let case = |(name, title, shape, ratios): (&str, &str, Shape, [Option<f64>; 4])| {
        let mut case = Case::new(format!("{}-{name}", store.name()), format!("{store}: {title}"));
        let mut contenders = vec![BATON, store.peer()];
        if let Some(ratio) = ratios[store as usize] {
            case = case.target(Target::at_least("cycles/s", BATON, ratio, store.peer()));
        } else if ratios == none || name == "few" {
            case = case.on_request();
        }
        if name == "throng" && store != Store::Redis {
            contenders.pop(); // These peers would take minutes to serve those left waiting.
        }
        if store == Store::Redis && ratios == hot {
            contenders.push(EAGER_RSLOCK);
            case = case
                .target(Target::at_least("cycles/s", BATON, 3.0, EAGER_RSLOCK))
                .target(Target::at_most("worst wait ms", BATON, 0.1, store.peer()))
                .target(Target::at_most("worst wait ms", BATON, 0.1, EAGER_RSLOCK));
        }
        (case, shape, contenders)
    };
    table.into_iter().map(case).collect()
}
