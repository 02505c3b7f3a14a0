//! The lessons in which a lock is taken correctly, and still fails to protect.

use super::{Lesson, Step, figure, passes, violates};
use crate::jobs::STARTS_ONCE;
use crate::locks::{FAILOVER_OVERLAPS, FENCED_REFUSALS, ONE_HOLDER, UNFENCED_COUNTER};
use crate::summary::Summary;

pub(super) const OWNER_CHECK: Lesson = Lesson {
    title: "Deleting someone else's lock, and the owner check",
    page: "03-owner-check.md",
    question: "node-1 finishes its work but stalls, and its lock expires. node-2 takes the lock. Then node-1 \
               releases, with DEL. Can node-3 get in?",
    steps: &[
        Step {
            name: "plain delete",
            says: "A release deletes the key, whoever's it is.",
            command: "locks --mishap late-release --rate 100 --duration 3s --strategy plain-delete",
            shows: "node-2 and node-3 held the lock together",
            showed: |run, _| violates(run, ONE_HOLDER),
        },
        Step {
            name: "owner check",
            says: "The key holds a random value, and a script deletes it only if the value is still ours.",
            command: "locks --mishap late-release --rate 100 --duration 3s --strategy no-renewal",
            shows: "the late release did nothing, and node-3 was kept out",
            showed: passes,
        },
    ],
    facts: &[],
    moral: "Yes: a key that has expired and been set again is another lock under the same name. The check costs a \
            script in place of a command, and no extra round trip. This lock still fails the next lesson.",
};

pub(super) const RENEWAL: Lesson = Lesson {
    title: "The TTL ends mid-work, and renewal",
    page: "04-renewal.md",
    question: "The lock's TTL is 2 s, and node-1's work takes longer. Two nodes each add one to a counter that \
               starts at 0. What does it say at the end?",
    steps: &[
        Step {
            name: "fixed TTL",
            says: "The lock has the owner check, and nobody extends it.",
            command: "locks --mishap overrun --rate 100 --duration 3s --no-fencing --strategy no-renewal",
            shows: "both nodes wrote 1, so an update was lost",
            showed: loses_an_update,
        },
        Step {
            name: "renewal",
            says: "The holder extends the lock in the background for as long as it lives.",
            command: "locks --mishap overrun --rate 100 --duration 3s --no-fencing --strategy baton",
            shows: "node-2 was kept out until node-1 had finished, and the counter reached 2",
            showed: passes,
        },
    ],
    facts: &[],
    moral: "It says 1. With renewal, the TTL need only say how long a dead holder may block others. The price is a few \
            requests in each TTL, and that a holder which is alive but stuck keeps the lock.",
};

pub(super) const FENCING: Lesson = Lesson {
    title: "The paused holder, and fencing",
    page: "05-fencing.md",
    question: "The lock renews itself, and node-1 checks that it still holds it just before writing. Then its \
               process freezes for longer than the TTL. Is the counter safe?",
    steps: &[
        Step {
            name: "trust the lock",
            says: "node-1 gets SIGSTOP between its check and its write. Its renewals freeze with it.",
            command: "locks --mishap freeze --rate 100 --duration 3s --no-fencing",
            shows: "node-1 woke and overwrote node-2's update",
            showed: loses_an_update,
        },
        Step {
            name: "fencing",
            says: "Each grant has a rising token, and the counter refuses one older than it has seen.",
            command: "locks --mishap freeze --rate 100 --duration 3s",
            shows: "the late write was refused, and no update was lost",
            showed: |run, earlier| passes(run, earlier) && figure(run, FENCED_REFUSALS) > 0.0,
        },
    ],
    facts: &[],
    moral: "No. A pause can come after any check, so only the resource can turn a stale holder away. The price is \
            one number stored beside the data, and a resource that can compare and write in one step.",
};

pub(super) const FAILOVER: Lesson = Lesson {
    title: "Redis fails over and forgets a lock; Redlock and etcd",
    page: "07-failover.md",
    question: "node-1 takes a lock for a minute. The Redis master dies before its replica hears of that, and the \
               replica takes over. What does node-2 get when it asks?",
    steps: &[
        Step {
            name: "Redis with a replica",
            says: "The replica is cut off, the lock is granted, the master is killed, and Sentinel promotes the replica.",
            command: "locks --mishap failover --ttl 1m --names 1000 --wait once --rate 50 --duration 1s --no-fencing --backend redis",
            shows: "node-2 was granted node-1's lock, and an update was lost",
            showed: |run, earlier| {
                loses_an_update(run, earlier) && figure(run, FAILOVER_OVERLAPS) > 0.0
            },
        },
        Step {
            name: "Redlock",
            says: "A grant needs two of three independent servers. One of them is killed.",
            command: "locks --mishap failover --ttl 1m --names 1000 --wait once --rate 50 --duration 1s --no-fencing --backend redlock",
            shows: "node-2 was kept out",
            showed: never_overlaps,
        },
        Step {
            name: "etcd",
            says: "A grant is on two of three members before it is answered. The leader is killed.",
            command: "locks --mishap failover --ttl 1m --names 1000 --wait once --rate 50 --duration 1s --no-fencing --backend etcd",
            shows: "node-2 was kept out",
            showed: never_overlaps,
        },
    ],
    facts: &[],
    moral: "The same lock: Redis answers before it replicates. A majority remembers, at the price of three servers \
            and a slower grant. Or stay on Redis and fence, since tokens still rise after a failover.",
};

pub(super) const LATE_NODE: Lesson = Lesson {
    title: "The late node that repeats a job, and claiming the occurrence",
    page: "08-late-node.md",
    question: "Three nodes each lock a job, run it for 20 ms and unlock it. One node's clock is 300 ms behind. \
               How often does each job run?",
    steps: &[
        Step {
            name: "lock the job",
            says: "The lock is named after the job, and is gone when the run ends.",
            command: "jobs --jobs 5 --late 300ms --duration 3s --strategy textbook",
            shows: "the late node ran the jobs again",
            showed: |run, _| violates(run, STARTS_ONCE),
        },
        Step {
            name: "claim the occurrence",
            says: "A node must first move the job's stored cursor past that occurrence, which only one can do.",
            command: "jobs --jobs 5 --late 300ms --duration 3s --strategy baton",
            shows: "each occurrence started once",
            showed: passes,
        },
    ],
    facts: &[],
    moral: "Twice. A lock says that nobody is running the job now, and not that nobody has run it. The price is \
            stored state, and that a node which dies between claim and launch leaves a run marked lost.",
};

pub(super) const LOST_SESSION: Lesson = Lesson {
    title: "ZooKeeper's connection flaps and a payment is handled twice",
    page: "09-lost-session.md",
    question: "node-1 locks payment 1 in ZooKeeper and starts on it. Its link then drops for longer than its session \
               lasts. The counter is the last payment handled. How often is payment 1 handled?",
    steps: &[
        Step {
            name: "the recipe",
            says: "The lock checks its node after the grant and connects again after a loss, as the article advises.",
            command: "locks --mishap cut-off --rate 20 --duration 3s --no-fencing --strategy zk-recipe",
            shows: "both nodes handled payment 1",
            showed: loses_an_update,
        },
        Step {
            name: "a loss signal",
            says: "The holder keeps a deadline of its own, and stops work if no renewal has come by then.",
            command: "locks --mishap cut-off --rate 20 --duration 3s --no-fencing --strategy baton --backend zk",
            shows: "node-1 gave up, and only node-2 handled it",
            showed: |run, earlier| passes(run, earlier) && run.count("lost") > 0,
        },
    ],
    facts: &[],
    moral: "Twice. ZooKeeper was right throughout, but it cannot reach the one node that needs to be told. The \
            holder must work out the loss from silence. The price is work given up on a link that was only slow.",
};

fn loses_an_update(run: &Summary, _earlier: &[Summary]) -> bool {
    violates(run, UNFENCED_COUNTER)
}

fn never_overlaps(run: &Summary, earlier: &[Summary]) -> bool {
    passes(run, earlier) && run.fact(FAILOVER_OVERLAPS).is_none()
}
