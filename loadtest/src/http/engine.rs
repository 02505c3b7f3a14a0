//! Opens the connections, spreads them over threads, and keeps the pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::{Load, Traffic, connection};
use crate::run::{Clock, Micros, micros};
use crate::{Error, Result};

/// Few enough to fit any server's accept queue.
const CONNECTS_AT_ONCE: usize = 64;
/// The pacer wakes no more often than this, and looks for the end no less often than that.
const PACER_NAP: (Micros, Micros) = (100, 20_000);

/// Connections that are open and ready, so that connecting is no part of what is measured.
pub struct Engine {
    load: Load,
    opened: Vec<Opened>,
}

/// How the sending went.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Driven {
    /// At a fixed rate, how many requests fell due.
    pub planned: u64,
    /// How many of those were never sent, because every connection was busy.
    pub unsent: u64,
    /// How many attempts to connect again failed.
    pub failed_connects: u64,
}

type Opened = (usize, Option<std::net::TcpStream>);

pub(super) struct Shared<T> {
    pub load: Load,
    pub clock: Clock,
    pub traffic: Arc<T>,
    pub failed_connects: AtomicU64,
    began_us: Micros,
    over: AtomicBool,
    /// One permit for each request that is due.
    due: Semaphore,
    released: AtomicU64,
    taken: AtomicU64,
    stopped: CancellationToken,
}

impl Engine {
    /// Opens the connections. Those to a server that is down are tried again during the run.
    pub async fn connect(load: &Load) -> Result<Self> {
        let open = async |number: usize| {
            let target = number % load.targets.len();
            let stream = connection::connect(load.targets[target].addr).await?;
            Ok::<_, Error>((target, stream.map(|stream| stream.into_std()).transpose()?))
        };
        let opening: Vec<_> = (0..load.connections).map(open).collect();
        let opened = stream::iter(opening).buffered(CONNECTS_AT_ONCE).try_collect().await?;
        Ok(Self { load: load.clone(), opened })
    }

    /// Sends until the duration is up, `stop` is cancelled or the traffic runs out; then drains.
    pub async fn drive<T: Traffic>(
        self,
        clock: Clock,
        stop: &CancellationToken,
        traffic: Arc<T>,
    ) -> Result<Driven> {
        let shared = Arc::new(Shared {
            load: self.load,
            clock,
            traffic,
            failed_connects: AtomicU64::new(0),
            began_us: clock.now(),
            over: AtomicBool::new(false),
            due: Semaphore::new(0),
            released: AtomicU64::new(0),
            taken: AtomicU64::new(0),
            stopped: stop.child_token(),
        });
        let _stop_if_dropped = shared.stopped.clone().drop_guard();
        let pacer = Arc::clone(&shared);
        thread::Builder::new().name("pacer".into()).spawn(move || pacer.keep_time())?;

        let workers = deal(self.opened).into_iter().map(|hand| {
            let shared = Arc::clone(&shared);
            async { spawn_blocking(|| work(shared, hand)).await.map_err(Error::setup)? }
        });
        future::try_join_all(workers).await?;

        let planned = shared.released.load(Relaxed);
        Ok(Driven {
            planned,
            unsent: planned.saturating_sub(shared.taken.load(Relaxed)),
            failed_connects: shared.failed_connects.load(Relaxed),
        })
    }
}

impl<T> Shared<T> {
    /// Waits until a request may be sent. Gives its planned time, if there is a plan.
    pub async fn turn(&self) -> Option<Option<Micros>> {
        let Some(rate) = self.load.rate else { return (!self.is_over()).then_some(None) };
        self.due.acquire().await.ok()?.forget();
        Some(Some(self.planned_us(self.taken.fetch_add(1, Relaxed), rate)))
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    /// Lets no further request begin.
    pub fn run_dry(&self) {
        self.over.store(true, Relaxed);
        self.due.close();
    }

    /// Releases requests as they fall due. A thread's sleep is ten times finer than Tokio's timer,
    /// whose error would be counted as the server's latency.
    fn keep_time(&self) {
        let end_us = self.began_us.saturating_add(micros(self.load.duration));
        while !self.is_over() && !self.stopped.is_cancelled() && self.clock.now() < end_us {
            let now = self.clock.now();
            let next_us = self.load.rate.map_or(end_us, |rate| {
                let due = ((now - self.began_us) as f64 / 1e6 * rate) as u64 + 1;
                self.due.add_permits((due - self.released.swap(due, Relaxed)) as usize);
                self.planned_us(due, rate).min(end_us)
            });
            let nap = next_us.saturating_sub(now).clamp(PACER_NAP.0, PACER_NAP.1);
            thread::sleep(Duration::from_micros(nap));
        }
        self.run_dry();
    }

    fn planned_us(&self, number: u64, rate: f64) -> Micros {
        self.began_us.saturating_add((number as f64 / rate * 1e6) as Micros)
    }
}

/// Splits the connections among a quarter of the cores, leaving the rest to the servers.
fn deal(mut opened: Vec<Opened>) -> Vec<Vec<Opened>> {
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
    let each = opened.len().div_ceil(threads);
    let hands = (0..threads).map(|_| opened.split_off(opened.len().saturating_sub(each)));
    hands.filter(|hand| !hand.is_empty()).collect()
}

fn work<T: Traffic>(shared: Arc<Shared<T>>, hand: Vec<Opened>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build();
    let runtime = runtime.map_err(|error| connection::shortage(&error).unwrap_or(error.into()))?;
    runtime.block_on(async {
        let start = |(target, stream)| connection::run(Arc::clone(&shared), target, stream);
        let mut connections: JoinSet<_> = hand.into_iter().map(start).collect();
        while let Some(ended) = connections.join_next().await {
            ended.map_err(Error::setup)??;
        }
        Ok(())
    })
}
