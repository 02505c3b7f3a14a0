//! The lessons that are played on the flash sale.

use super::{Lesson, Step, passes, violates, work_rate};
use crate::sale::NO_OVERSELL;
use crate::summary::Summary;

pub(super) const NO_LOCK: Lesson = Lesson {
    title: "No lock: the oversell",
    page: "01-no-lock.md",
    question: "A thousand buyers want 100 units. Each server reads the stock, and sells if it is above zero. \
               How many units are sold?",
    steps: &[
        Step {
            name: "no lock",
            says: "Three servers read the stock and then write it, with nothing to keep them apart.",
            command: "sale --stock 100 --buyers 1000 --connections 64 --work 5ms --strategy unlocked",
            shows: "more units were sold than there were",
            showed: |run, _| violates(run, NO_OVERSELL),
        },
        Step {
            name: "a lock",
            says: "The same, but a buyer holds the item's lock from the read to the write.",
            command: "sale --stock 100 --buyers 1000 --connections 64 --work 5ms --strategy fenced",
            shows: "exactly 100 were sold",
            showed: |run, earlier| passes(run, earlier) && run.count("sold") == 100,
        },
    ],
    facts: &[],
    moral: "More than 100: everyone who read the stock before the last unit went believed that there was one for \
            them. The lock makes the read and the write one step. The price is that buyers take turns.",
};

pub(super) const GLOBAL_LOCK: Lesson = Lesson {
    title: "One global lock against a lock per item",
    page: "02-lock-per-item.md",
    question: "A shop has 50 items and three servers, and a sale takes 20 ms. One lock guards all the stock. \
               How many units does it sell in a second?",
    steps: &[
        Step {
            name: "one lock",
            says: "Every sale of every item waits for the same lock.",
            command: "sale --items 50 --work 20ms --connections 24 --duration 3s --strategy global",
            shows: "the whole shop sold one unit at a time",
            // 50 a second, and the buyers who were still queued at the end.
            showed: |run, earlier| passes(run, earlier) && work_rate(run) < 75.0,
        },
        Step {
            name: "a lock per item",
            says: "The same, but the lock's name has the item in it.",
            command: "sale --items 50 --work 20ms --connections 24 --duration 3s --strategy fenced",
            shows: "it sold at least twice as fast, and as safely",
            showed: twice_as_fast,
        },
    ],
    facts: &[],
    moral: "About 50 at best, however many servers there are: a lock held for 20 ms changes hands 50 times a \
            second. Lock what is shared and no more. The price is that nothing guards two items at once.",
};

pub(super) const LADDER: Lesson = Lesson {
    title: "Shard, batch, or drop the lock; three stores side by side",
    page: "11-shard-batch-drop.md",
    question: "Everyone wants the same item. What helps most: another store for the lock, splitting the buyers, \
               serving many buyers in one hold, or no lock at all?",
    steps: &[
        Step {
            name: "lock on Redis",
            says: "One buyer for each hold, so the lock's round trips set the pace.",
            command: "sale --duration 1500ms --strategy fenced",
            shows: "it was safe, and buyers queued",
            showed: passes,
        },
        Step {
            name: "lock on ZooKeeper",
            says: "The same, with the lock in ZooKeeper.",
            command: "sale --duration 1500ms --strategy fenced --backend zk",
            shows: "it was safe, and buyers queued",
            showed: passes,
        },
        Step {
            name: "lock on etcd",
            says: "The same, with the lock in etcd.",
            command: "sale --duration 1500ms --strategy fenced --backend etcd",
            shows: "it was safe, and buyers queued",
            showed: passes,
        },
        Step {
            name: "sharded",
            says: "Back on Redis, the buyers are split among 16 locks.",
            command: "sale --duration 1500ms --strategy sharded",
            shows: "it was safe with several holders at work",
            showed: passes,
        },
        Step {
            name: "batched",
            says: "One lock again, but each hold serves everyone who is waiting on that server.",
            command: "sale --duration 1500ms --strategy batched",
            shows: "it sold at least twice as fast as in step 1",
            showed: twice_as_fast,
        },
        Step {
            name: "no lock",
            says: "The whole decision is one Lua script, which Redis runs alone.",
            command: "sale --duration 1500ms --strategy script",
            shows: "it sold at least twice as fast as in step 1",
            showed: twice_as_fast,
        },
    ],
    facts: &[],
    moral: "Taking the lock less often matters more than where it is kept. If the decision fits in one script, you \
            need no lock. If it does not, batch: the price is a queue in each server, and more code.",
};

fn twice_as_fast(run: &Summary, earlier: &[Summary]) -> bool {
    passes(run, earlier)
        && earlier.first().is_some_and(|first| work_rate(run) >= 2.0 * work_rate(first))
}
