//! The lessons in which a lock is safe, and wasteful.

use super::{Lesson, Step, figure, passes};
use crate::locks::{HOLDS_PER_TASK, LOG_WRITES};

pub(super) const WAITING: Lesson = Lesson {
    title: "Try once, back off, or queue: QPS against sales, and fairness",
    page: "06-waiting.md",
    question: "Twelve buyers want one lock, and each hold is a sale that takes 2 ms. Which gives the most answers a \
               second: trying once, backing off, or queueing? Which serves every buyer alike?",
    steps: &[
        Step {
            name: "try once",
            says: "A buyer who finds the lock held is told so, and comes straight back.",
            command: "locks --names 1 --work 2ms --ttl 10s --duration 3s --wait once",
            shows: "most answers were \"busy\"",
            showed: |run, earlier| passes(run, earlier) && run.count("busy") > run.count("held"),
        },
        Step {
            name: "back off",
            says: "A buyer tries five times, sleeping 100 ms at first and twice as long each time.",
            command: "locks --names 1 --work 2ms --ttl 10s --duration 3s --wait backoff",
            shows: "buyers slept for 100 ms or more, for a lock that is held for 2",
            showed: |run, earlier| passes(run, earlier) && run.total.latency.max_us >= 100_000,
        },
        Step {
            name: "queue",
            says: "A buyer joins a queue in the store, and is woken when the lock is theirs.",
            command: "locks --names 1 --work 2ms --ttl 10s --duration 3s --wait queue",
            shows: "every answer was a sale",
            showed: |run, earlier| passes(run, earlier) && run.count("held") == run.total.count,
        },
    ],
    facts: &[HOLDS_PER_TASK],
    moral: "Trying once gives the most answers, because a refusal is quick. So count sales, and never QPS alone. \
            Backing off favours whoever has just won. A queue serves all alike, and the price is that all wait.",
};

pub(super) const SHARED_LEASE: Lesson = Lesson {
    title: "A lease per lock against a shared lease on etcd",
    page: "10-shared-lease.md",
    question: "Every change in etcd goes through one log, and onto a majority of disks. 64 tasks take locks that \
               nobody else wants. How many writes to that log does each hold cost?",
    steps: &[
        Step {
            name: "a lease per lock",
            says: "Each hold grants a lease, puts a key on it, and revokes it.",
            command: "locks --tasks 64 --names 100000 --mishap none --ttl 10s --duration 3s --strategy lease-per-lock",
            shows: "each hold cost three writes",
            showed: |run, _| figure(run, LOG_WRITES) >= 3.0,
        },
        Step {
            name: "a shared lease",
            says: "A process keeps one lease alive for all its locks, so their puts and deletes can share transactions.",
            command: "locks --tasks 64 --names 100000 --mishap none --ttl 10s --duration 3s --strategy baton --backend etcd",
            shows: "each hold cost fewer than two",
            showed: |run, earlier| passes(run, earlier) && figure(run, LOG_WRITES) < 2.0,
        },
    ],
    facts: &[LOG_WRITES],
    moral: "Three, and only one of them takes the lock. A lease stands for a process being alive, so a process \
            needs one. The price is that all its locks are lost together, and that each key must be deleted by name.",
};
