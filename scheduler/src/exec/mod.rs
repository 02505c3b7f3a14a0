//! Carries out one attempt: a command, an HTTP request or a function.
//!
//! Nothing here is ever repeated, and dropping the future stops the work.

mod command;
mod function;
mod http;
mod tail;

use std::sync::LazyLock;

use baton_common::watchdog::Watchdog;
use jiff::Timestamp;

pub use self::function::Functions;
use crate::clock::Clock;
use crate::{Action, Job, Run, RunState};

const LONGEST_REASON: usize = 1024;

/// What an attempt is told about itself.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Invocation {
    pub job: String,
    pub scheduled_at: Timestamp,
    /// Counts from 1.
    pub attempt: u32,
    /// A fencing token, higher than that of every earlier run of this job.
    pub token: u64,
    pub node: String,
}

pub(crate) struct Executor {
    pub watchdog: Watchdog,
    pub functions: Functions,
    pub clock: Clock,
    http: LazyLock<baton_common::http::Client>,
}

impl Executor {
    pub fn new(functions: Functions, clock: Clock) -> std::io::Result<Self> {
        let http = LazyLock::new(baton_common::http::client as fn() -> _);
        Ok(Self { watchdog: Watchdog::start()?, functions, clock, http })
    }

    /// Makes the attempt that `run` describes, and returns its finished record.
    pub async fn execute(&self, job: &Job, mut run: Run) -> Run {
        let call = Invocation {
            job: job.name.clone(),
            scheduled_at: run.scheduled_at,
            attempt: run.attempt,
            token: run.token.unwrap_or_default(),
            node: run.node.clone(),
        };
        run.started_at = Some(self.clock.now());
        // Boxed, so that the task of a function job stays small.
        let outcome = match &job.action {
            Action::Command(command) => {
                Box::pin(command::run(&self.watchdog, command, call, job.timeout, &mut run)).await
            }
            Action::Http(request) => {
                Box::pin(http::run(&self.http, request, call, job.timeout, &mut run)).await
            }
            Action::Function(name) => self.functions.run(name, call, job.timeout).await,
        };
        (run.state, run.reason) = match outcome {
            Ok(()) => (RunState::Succeeded, None),
            Err(Failure::Failed(mut reason)) => {
                reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
                (RunState::Failed, Some(reason))
            }
            Err(Failure::TimedOut) => {
                (RunState::TimedOut, Some("stopped at its timeout".to_owned()))
            }
        };
        run.finished_at = Some(self.clock.now());
        run
    }
}

enum Failure {
    Failed(String),
    TimedOut,
}

impl Failure {
    fn from_error(error: impl std::error::Error + 'static) -> Self {
        Self::Failed(baton_common::causes(&error))
    }
}

/// Awaits `work` for as long as `limit` allows.
async fn within<T>(
    limit: Option<std::time::Duration>,
    work: impl Future<Output = T>,
) -> Result<T, Failure> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, work).await.map_err(|_| Failure::TimedOut),
        None => Ok(work.await),
    }
}
