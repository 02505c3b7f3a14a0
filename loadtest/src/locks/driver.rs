//! Takes a node's task through one try at a lock, step by step, and records what it reports.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::check::outcome;
use super::counters::Counters;
use super::history::{Answer, HOLDS, Hold, MISHAP_LOCK};
use super::wire::{Order, Report, Wire};
use crate::Result;
use crate::run::{Micros, Run, Table, micros};

pub(super) struct Driver {
    pub run: Run,
    /// One for each node, so that a task is known by where it calls.
    listeners: Vec<TcpListener>,
    counters: Counters,
    holds: Table<Hold>,
    name_prefix: String,
    last_grant_us: AtomicU64,
    last_seen_held: Mutex<BTreeSet<u32>>,
}

/// One task of a node. An error from any step means that the node is gone.
pub(super) struct Task {
    node: usize,
    number: Option<u32>,
    wire: Wire,
}

/// One try at a lock. It is recorded when dropped, however far it got.
pub(super) struct Turn<'a> {
    driver: &'a Driver,
    wire: &'a mut Wire,
    hold: Hold,
    heard_us: Micros,
}

impl Driver {
    pub async fn new(run: &Run, last_lock: u32, name_prefix: String) -> Result<Self> {
        let mut listeners = Vec::new();
        for _ in 0..run.options().nodes {
            listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
        }
        let holds = run.history().table(HOLDS)?;
        Ok(Self {
            run: run.clone(),
            listeners,
            counters: Counters::new(last_lock),
            holds,
            name_prefix,
            last_grant_us: AtomicU64::new(0),
            last_seen_held: Mutex::default(),
        })
    }

    pub fn addrs(&self) -> io::Result<Vec<SocketAddr>> {
        self.listeners.iter().map(TcpListener::local_addr).collect()
    }

    /// Waits for `node` to offer a task. Numbers past the last node wrap round.
    pub async fn task(&self, node: usize, number: Option<u32>) -> io::Result<Task> {
        let node = node % self.listeners.len();
        let (stream, _) = self.listeners[node].accept().await?;
        Ok(Task { node, number, wire: Wire::new(stream)? })
    }

    pub fn turn<'a>(&'a self, task: &'a mut Task, lock: u32, asked_us: Micros) -> Turn<'a> {
        let hold = Hold { node: task.node, task: task.number, lock, asked_us, ..Hold::default() };
        Turn { driver: self, wire: &mut task.wire, hold, heard_us: asked_us }
    }

    /// When a lock was last granted to a holder that went on to write.
    pub fn last_grant_us(&self) -> Micros {
        self.last_grant_us.load(Relaxed)
    }

    /// The locks of the load that were refused to someone, and have not been granted since.
    pub fn last_seen_held(&self) -> Vec<u32> {
        self.last_seen_held.lock().iter().copied().filter(|&lock| lock != MISHAP_LOCK).collect()
    }

    pub fn finish(&self) -> Result<()> {
        self.holds.finish()
    }
}

impl Turn<'_> {
    /// Asks for the lock, and reads the counters if it is granted. May be repeated until then.
    pub async fn acquire(&mut self, patience: Duration) -> io::Result<Answer> {
        let name = format!("{}{}", self.driver.name_prefix, self.hold.lock);
        self.hold.answer = Answer::Unknown;
        let report = self.order(Order::Acquire { name, patience_us: micros(patience) }).await?;
        (self.hold.answer, self.hold.answered_us, self.hold.token) =
            (report.answer, report.at_us, report.token);
        if report.answer == Answer::Granted {
            self.hold.valid_until_us = self.hold.valid_until_us.max(report.at_us);
            self.driver.counters.read(&mut self.hold);
            self.driver.last_seen_held.lock().remove(&self.hold.lock);
        } else if report.answer == Answer::Busy {
            self.driver.last_seen_held.lock().insert(self.hold.lock);
        }
        Ok(report.answer)
    }

    /// Works, then looks at the guard as a careful holder would. Returns whether to go on.
    pub async fn work(&mut self, lasts: Duration) -> io::Result<bool> {
        if self.is_working() {
            let report = self.order(Order::Work { for_us: micros(lasts) }).await?;
            self.hold.gave_up_us = report.lost.then_some(report.at_us);
        }
        Ok(self.is_working())
    }

    /// Waits for a node that may have frozen after it looked at its guard. It does not look again:
    /// a process can freeze after its last look, however late that is.
    pub async fn wake(&mut self) -> io::Result<()> {
        self.order(Order::Work { for_us: 0 }).await.map(drop)
    }

    /// Writes back what was read, plus one, unless the holder has given up.
    pub fn write(&mut self) {
        if self.is_working() {
            self.driver.counters.write(&mut self.hold, self.driver.run.clock());
            self.driver.last_grant_us.fetch_max(self.hold.answered_us, Relaxed);
        }
    }

    pub async fn release(mut self) -> io::Result<()> {
        if self.hold.answer == Answer::Granted {
            self.heard_us = self.order(Order::Release).await?.at_us;
            self.hold.released_us = Some(self.heard_us);
        }
        Ok(())
    }

    /// The last look at the guard, the write and the release, with nothing in between.
    pub async fn complete(mut self) -> io::Result<()> {
        self.work(Duration::ZERO).await?;
        self.write();
        self.release().await
    }

    fn is_working(&self) -> bool {
        self.hold.answer == Answer::Granted
            && self.hold.gave_up_us.is_none()
            && self.hold.wrote_us.is_none()
    }

    async fn order(&mut self, order: Order) -> io::Result<Report> {
        self.wire.send(&order).await?;
        let report: Report = self.wire.receive().await?;
        self.heard_us = report.at_us;
        self.hold.valid_until_us = report.valid_until_us.unwrap_or(self.hold.valid_until_us);
        Ok(report)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // A guard vouches for nothing after its release, or after its node was last heard of.
        self.hold.valid_until_us = self.hold.valid_until_us.min(self.heard_us);
        if self.hold.answer == Answer::Unknown {
            self.hold.answered_us = self.driver.run.clock().now();
        }
        self.driver.run.count(outcome(&self.hold));
        self.driver.holds.push(&self.hold);
    }
}
