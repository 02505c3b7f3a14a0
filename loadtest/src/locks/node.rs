//! A lock node: a process that takes, holds and releases locks as the load generator tells it.
//!
//! It decides nothing, so a script can stop it between any two steps, and it records nothing, so
//! killing it loses no history.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use baton_common::cli::{Exit, LogArgs, parse_duration, raise_file_limit};
use baton_common::http;
use baton_common::url::StoreUrl;
use clap::Parser;
use futures_util::FutureExt;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::Strategy;
use super::history::Answer;
use super::subject::{self, Failure, Held, Lock};
use super::wire::{Order, Report, Wire};
use crate::run::{Clock, micros};

#[derive(Parser)]
struct Args {
    #[arg(long, env = "BATON_LOCK")]
    url: StoreUrl,
    #[arg(long)]
    strategy: Strategy,
    #[arg(long, value_parser = parse_duration)]
    ttl: Duration,
    #[arg(long)]
    listen: SocketAddr,
    /// Where the load generator waits for this node's tasks
    #[arg(long)]
    driver: SocketAddr,
    #[arg(long)]
    clock: Clock,
    #[command(flatten)]
    log: LogArgs,
}

/// Runs a node until the load generator goes away. `args` start with the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Args::parse_from(args);
    args.log.init("info");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Failure::from).and_then(|runtime| runtime.block_on(serve(args))) {
        Ok(()) => Exit::Done.into(),
        Err(error) => {
            tracing::error!("{}", baton_common::causes(&*error));
            Exit::Failed.into()
        }
    }
}

async fn serve(args: Args) -> Result<(), Failure> {
    raise_file_limit()?;
    let lock: Arc<dyn Lock> = subject::connect(args.strategy, &args.url, args.ttl).await?.into();
    let ready = Router::new().route("/readyz", get("ready\n"));
    tokio::spawn(http::serve(http::listen(args.listen)?, ready, CancellationToken::new()));
    loop {
        // One idle connection is always on offer, so the generator gets as many tasks as it takes.
        let mut wire = Wire::new(TcpStream::connect(args.driver).await?)?;
        let Ok(first) = wire.receive().await else { return Ok(()) };
        let task = Task {
            lock: Arc::clone(&lock),
            clock: args.clock,
            answer: Answer::Unknown,
            held: None,
        };
        tokio::spawn(task.obey(wire, first));
    }
}

struct Task {
    lock: Arc<dyn Lock>,
    clock: Clock,
    answer: Answer,
    held: Option<Box<dyn Held>>,
}

impl Task {
    async fn obey(mut self, mut wire: Wire, mut order: Order) -> io::Result<()> {
        loop {
            let report = match order {
                Order::Acquire { name, patience_us } => {
                    self.acquire(&name, Duration::from_micros(patience_us)).await
                }
                Order::Work { for_us } => self.work(Duration::from_micros(for_us)).await,
                Order::Release => self.release().await,
            };
            wire.send(&report).await?;
            order = wire.receive().await?;
        }
    }

    async fn acquire(&mut self, name: &str, patience: Duration) -> Report {
        let acquiring = if patience.is_zero() {
            self.lock.try_acquire(name)
        } else {
            self.lock.acquire(name, patience)
        };
        (self.answer, self.held) = match acquiring.await {
            Ok(Some(held)) => (Answer::Granted, Some(held)),
            Ok(None) => (Answer::Busy, None),
            Err(error) => {
                tracing::warn!(%error, name, "cannot acquire");
                (Answer::Unavailable, None)
            }
        };
        self.report()
    }

    async fn work(&self, lasts: Duration) -> Report {
        if let Some(held) = self.held.as_ref().filter(|_| !lasts.is_zero()) {
            let _ = tokio::time::timeout(lasts, held.lost()).await;
        }
        self.report()
    }

    async fn release(&mut self) -> Report {
        let report = self.report();
        if let Some(held) = self.held.take()
            && let Err(error) = held.release().await
        {
            tracing::debug!(%error, "cannot release");
        }
        report
    }

    fn report(&self) -> Report {
        // The clock is read first, so that a freeze between the two readings can only shorten the claim.
        let at_us = self.clock.now();
        let Some(held) = &self.held else {
            return Report { answer: self.answer, at_us, ..Report::default() };
        };
        let left_us = micros(held.time_left());
        Report {
            answer: self.answer,
            token: held.token(),
            at_us,
            valid_until_us: (left_us > 0).then(|| at_us.saturating_add(left_us)),
            lost: held.lost().now_or_never().is_some(),
        }
    }
}
