//! Accidents played step by step on a lock of their own, so that each happens on every run.
//!
//! A script is the same for every lock. It says what the nodes try, and the checks say how it went.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::driver::{Driver, Task, Turn};
use super::history::{Answer, MISHAP_LOCK};
use crate::faults::Fault;
use crate::stack::{Backend, Stack};
use crate::{Error, Result};

/// How long a node waits for a lock that it is bound to get, beyond the TTL.
const AMPLE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(20);

/// An accident to stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mishap {
    /// Nothing is staged
    None,
    /// A holder stalls past the TTL after its write, and then releases
    LateRelease,
    /// A holder's work takes longer than the TTL
    Overrun,
    /// A holder is frozen between its last look at the guard and its write
    Freeze,
    /// A holder is cut off from the store and works on
    CutOff,
    /// The store's leader dies between a holder's last look at the guard and its write
    Failover,
}

impl Mishap {
    /// The fault that the script injects, if any.
    pub(super) fn fault(self) -> Option<Fault> {
        match self {
            Self::None | Self::LateRelease | Self::Overrun => None,
            Self::Freeze => Some(Fault::Pause),
            Self::CutOff => Some(Fault::Partition),
            Self::Failover => Some(Fault::Failover),
        }
    }

    pub(super) async fn play(self, driver: &Driver, stack: &Stack, store: Backend) -> Result<()> {
        let stage = Stage { driver, stack, ttl: driver.run.options().ttl };
        let script = async {
            match self {
                Self::None => Ok(()),
                Self::LateRelease => stage.late_release().await,
                Self::Overrun => stage.overrun().await,
                Self::Freeze => stage.freeze().await,
                Self::CutOff => stage.cut_off().await,
                Self::Failover => stage.failover(store).await,
            }
        };
        let stuck = |_| Error::setup("the mishap could not be staged: a node stopped answering");
        timeout(stage.ttl * 3 + AMPLE * 8, script).await.map_err(stuck)??;
        if self.fault().is_some() || driver.last_grant_us() == 0 {
            stage.let_the_load_resume().await;
        }
        Ok(())
    }
}

struct Stage<'a> {
    driver: &'a Driver,
    stack: &'a Stack,
    ttl: Duration,
}

impl Stage<'_> {
    async fn late_release(&self) -> Result<()> {
        let mut a = self.driver.task(0, None).await?;
        let mut first = self.take(&mut a).await?;
        first.write();
        let mut b = self.driver.task(1, None).await?;
        let mut second = self.turn(&mut b);
        second.acquire(self.ttl * 3 / 2).await?;
        first.release().await?;
        self.visit(2, Duration::ZERO).await?;
        Ok(second.complete().await?)
    }

    async fn overrun(&self) -> Result<()> {
        let mut task = self.driver.task(0, None).await?;
        let slow = self.take(&mut task).await?;
        let meanwhile = self.visit(1, self.ttl * 3 / 2).await?;
        slow.complete().await?;
        if meanwhile != Answer::Granted {
            self.visit(1, AMPLE).await?;
        }
        Ok(())
    }

    async fn freeze(&self) -> Result<()> {
        let mut task = self.driver.task(0, None).await?;
        let mut frozen = self.take(&mut task).await?;
        frozen.work(Duration::ZERO).await?;
        self.stack.inject(Fault::Pause, 0).await?;
        self.visit(1, self.ttl + AMPLE).await?;
        self.stack.heal().await?;
        frozen.wake().await?;
        frozen.write();
        Ok(frozen.release().await?)
    }

    async fn cut_off(&self) -> Result<()> {
        let mut task = self.driver.task(0, None).await?;
        let mut isolated = self.take(&mut task).await?;
        self.stack.inject(Fault::Partition, 0).await?;
        let overtaken = CancellationToken::new();
        let overtake = async {
            let _signal = overtaken.drop_guard_ref();
            self.visit(1, self.ttl + AMPLE).await
        };
        let work_on = async {
            while isolated.work(self.ttl / 20).await? && !overtaken.is_cancelled() {}
            Ok(())
        };
        tokio::try_join!(overtake, work_on)?;
        isolated.write();
        self.stack.heal().await?;
        Ok(isolated.release().await?)
    }

    async fn failover(&self, store: Backend) -> Result<()> {
        // Only Redis answers before its replica has the write.
        if store == Backend::Redis {
            self.stack.stall_replication().await?;
        }
        let mut task = self.driver.task(0, None).await?;
        let mut holder = self.take(&mut task).await?;
        holder.work(Duration::ZERO).await?;
        // Redlock has no leader, so the nearest thing is to lose one of its servers.
        let fault = if store == Backend::Redlock { Fault::StoreRestart } else { Fault::Failover };
        self.stack.inject(fault, 0).await?;
        self.visit(1, Duration::ZERO).await?;
        holder.write();
        holder.release().await?;
        self.stack.heal().await
    }

    /// However short it was asked to be, a run must see work, and see it again after a fault.
    async fn let_the_load_resume(&self) {
        let since_us = self.driver.run.clock().now();
        let resumed = async {
            while self.driver.last_grant_us() <= since_us {
                sleep(POLL).await;
            }
        };
        let _ = timeout(AMPLE, resumed).await;
    }

    /// The first holder of a script, who must get the lock for there to be a story.
    async fn take<'t>(&'t self, task: &'t mut Task) -> Result<Turn<'t>> {
        let mut turn = self.turn(task);
        match turn.acquire(AMPLE).await? {
            Answer::Granted => Ok(turn),
            answer => {
                Err(Error::Setup(format!("a lock that nobody holds was not granted: {answer:?}")))
            }
        }
    }

    /// Another node tries for the lock, and does its work at once if it gets it.
    async fn visit(&self, node: usize, patience: Duration) -> Result<Answer> {
        let mut task = self.driver.task(node, None).await?;
        let mut turn = self.turn(&mut task);
        let deadline = Instant::now() + AMPLE;
        let mut answer = turn.acquire(patience).await?;
        // After a failover, a node takes a moment to find the new leader.
        while answer == Answer::Unavailable && Instant::now() < deadline {
            sleep(POLL).await;
            answer = turn.acquire(patience).await?;
        }
        turn.complete().await?;
        Ok(answer)
    }

    fn turn<'t>(&'t self, task: &'t mut Task) -> Turn<'t> {
        self.driver.turn(task, MISHAP_LOCK, self.driver.run.clock().now())
    }
}
