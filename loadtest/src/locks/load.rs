//! The steady load: every task takes a lock, adds one to its counters and releases it, over and over.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::driver::{Driver, Task, Turn};
use super::history::Answer;
use super::{Config, Wait};
use crate::Result;
use crate::run::Micros;
use crate::trap::Trap;

/// The articles' retries: this many tries, with a pause that starts here and doubles.
const BACKOFF_TRIES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Keeps a task from spinning while the store is away.
const REST_AFTER_OUTAGE: Duration = Duration::from_millis(20);

/// Runs until the run ends. A try that is still unanswered a while later is recorded as unknown.
pub(super) async fn run(config: &Config, driver: &Arc<Driver>, trap: &Trap) -> Result<()> {
    let mut workers = JoinSet::new();
    for number in 0..config.tasks {
        let gap_us = config.rate.map(|rate| 1e6 / f64::from(rate));
        let worker = Worker {
            config: config.clone(),
            driver: Arc::clone(driver),
            trap: trap.clone(),
            number,
            node: number as usize % config.options.nodes,
            locks: fastrand::Rng::with_seed(driver.run.seed().wrapping_add(number.into())),
            pace: gap_us.map(|gap_us| Pace {
                next_us: driver.run.clock().now() as f64 + gap_us * f64::from(number),
                every_us: gap_us * f64::from(config.tasks),
            }),
        };
        workers.spawn(worker.run());
    }
    let finished = async {
        while let Some(worker) = workers.join_next().await {
            worker.map_err(io::Error::other)??;
        }
        Ok(())
    };
    let out_of_time = async {
        driver.run.ended().await;
        sleep(patience(config) + config.work + config.options.ttl).await;
    };
    let outcome = tokio::select! {
        outcome = finished => outcome,
        () = out_of_time => Ok(()),
    };
    workers.shutdown().await;
    outcome
}

/// Long enough to outlast a holder that died.
fn patience(config: &Config) -> Duration {
    config.options.ttl * 2
}

struct Worker {
    config: Config,
    driver: Arc<Driver>,
    trap: Trap,
    number: u32,
    node: usize,
    locks: fastrand::Rng,
    pace: Option<Pace>,
}

struct Pace {
    next_us: f64,
    every_us: f64,
}

impl Worker {
    async fn run(mut self) -> io::Result<()> {
        let driver = Arc::clone(&self.driver);
        let mut task = None;
        loop {
            // The turn is awaited first, since a node offers its next task only once this one is used.
            let ready = async {
                let asked_us = self.next_turn().await;
                let task = match task.take() {
                    Some(task) => task,
                    None => driver.task(self.node, Some(self.number)).await?,
                };
                io::Result::Ok((task, asked_us))
            };
            let (mut current, asked_us) = tokio::select! {
                biased;
                () = driver.run.ended() => return Ok(()),
                ready = ready => ready?,
            };
            if self.take_turn(&mut current, asked_us).await.is_ok() {
                task = Some(current);
            }
        }
    }

    /// At a fixed rate the wait counts from the planned time, so a stall shows in full.
    async fn next_turn(&mut self) -> Micros {
        let now = self.driver.run.clock().now();
        let Some(pace) = &mut self.pace else { return now };
        let planned = pace.next_us as Micros;
        pace.next_us += pace.every_us;
        if planned > now {
            sleep(Duration::from_micros(planned - now)).await;
        }
        planned
    }

    async fn take_turn(&mut self, task: &mut Task, asked_us: Micros) -> io::Result<()> {
        let lock = self.locks.u32(1..=self.config.names);
        let mut turn = self.driver.turn(task, lock, asked_us);
        if self.acquire(&mut turn).await? == Answer::Unavailable {
            sleep(REST_AFTER_OUTAGE).await;
        }
        if turn.work(self.config.work).await? && self.trap.pass(self.node).await {
            turn.wake().await?;
        }
        turn.write();
        turn.release().await
    }

    async fn acquire(&self, turn: &mut Turn<'_>) -> io::Result<Answer> {
        match self.config.wait {
            Wait::Queue => turn.acquire(patience(&self.config)).await,
            Wait::Once => turn.acquire(Duration::ZERO).await,
            Wait::Backoff => {
                for doublings in 0..BACKOFF_TRIES - 1 {
                    match turn.acquire(Duration::ZERO).await? {
                        Answer::Busy => sleep(FIRST_BACKOFF * (1 << doublings)).await,
                        answer => return Ok(answer),
                    }
                }
                turn.acquire(Duration::ZERO).await
            }
        }
    }
}
