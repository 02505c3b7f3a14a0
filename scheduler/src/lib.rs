//! A distributed cron on etcd.
//!
//! Each attempt at an occurrence starts at most once, there is one attempt unless the job asks for
//! more, and every due occurrence is accounted for. A node can die between claiming a run and
//! launching it, so a run of a dead node is recorded as [lost](RunState::Lost): it started once or
//! not at all.
//!
//! A [`Client`] manages jobs and a [`Node`] runs them:
//!
//! ```no_run
//! use baton_scheduler::{Action, Cron, Functions, Job, Node, Schedule, Settings};
//!
//! # async fn example(shutdown: baton_scheduler::CancellationToken) -> anyhow::Result<()> {
//! let functions = Functions::new().with("report", async |run| {
//!     println!("the report for {}", run.scheduled_at);
//!     std::io::Result::Ok(())
//! });
//! let settings = Settings { functions, ..Settings::default() };
//! let node = Node::connect(&"etcd://127.0.0.1:2379".parse()?, settings).await?;
//!
//! let mornings = Schedule::Cron(Cron::new("0 9 * * mon-fri", "Europe/Paris")?);
//! node.client().add(Job::new("report", mornings, Action::Function("report".into()))).await?;
//! node.run(shutdown).await?;
//! # Ok(()) }
//! ```

mod api;
pub mod cli;
mod client;
mod clock;
mod error;
mod exec;
mod files;
mod job;
mod node;
mod progress;
mod run;
mod store;
mod textbook;

pub use baton_common::url::StoreUrl;
pub use tokio_util::sync::CancellationToken;

pub use self::client::{Change, ChangeKind, Client, JobStatus, NodeStatus, Plan};
pub use self::error::{Error, Result};
pub use self::exec::{Functions, Invocation};
pub use self::job::{Action, Command, Cron, HttpRequest, Job, Missed, OnLost, Overlap, Schedule};
pub use self::node::{Node, Settings};
pub use self::run::{Run, RunState};
