//! The command line's grammar.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use baton_common::cli::{LogArgs, parse_duration};
use baton_common::url::StoreUrl;
use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::SignedDuration;

use crate::files::crontab;
use crate::job::{CommandLine, Fields, Preview};
use crate::{Job, Result, Settings};

/// A distributed cron on etcd that starts each run at most once
#[derive(Parser)]
#[command(name = "scheduler", version)]
pub(super) struct Cli {
    /// etcd://H1,H2[/PREFIX], or http(s)://HOST
    #[arg(long, global = true, env = "BATON_ETCD", hide_env_values = true, value_name = "URL")]
    pub etcd: Option<StoreUrl>,
    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub logs: LogArgs,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run jobs, sharing them with the other nodes
    Node(NodeArgs),
    /// Add a job
    Add(Box<AddArgs>),
    /// List the jobs
    List,
    /// Show a job
    Show { name: String },
    /// List a job's runs, oldest first
    Runs {
        name: String,
        /// Only the latest N
        #[arg(long, value_name = "N")]
        last: Option<usize>,
        /// Print each run's output
        #[arg(long)]
        output: bool,
    },
    /// Stop a job's schedule
    Pause { name: String },
    /// Start a job's schedule again, with no backlog
    Resume { name: String },
    /// Run a job once, now
    Trigger {
        name: String,
        /// Wait for the run, print its output, and fail if it did
        #[arg(long)]
        wait: bool,
    },
    /// Remove a job and its history. A run in progress finishes, unrecorded
    Remove { name: String },
    /// List the live nodes
    Nodes,
    /// After restoring etcd, and before starting nodes: give up all that may have run since the backup
    FastForward,
    /// Save the jobs of a TOML file, and show what changed
    Apply {
        /// A file of job tables, or - for standard input
        #[arg(value_name = "JOBS.toml")]
        file: PathBuf,
        /// Remove every job that the file does not name
        #[arg(long)]
        prune: bool,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Save the jobs of a crontab. Any node may run them, as the node's user
    Import {
        /// A crontab, or - for standard input
        #[arg(value_name = "CRONTAB")]
        file: PathBuf,
        #[command(flatten)]
        options: crontab::Options,
    },
    /// Print the next times of a cron expression. Needs no etcd
    Next(Preview),
}

#[derive(Args)]
pub(super) struct NodeArgs {
    /// The name in this node's run records [default: the host's name]
    #[arg(long, env = "BATON_NODE_NAME")]
    pub name: Option<String>,
    /// Serve health, metrics and the admin API here
    #[arg(long, env = "BATON_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// How long after its last sign of life the node counts as dead
    #[arg(long, env = "BATON_LEASE_TTL", value_name = "DUR", default_value = "10s", value_parser = parse_duration)]
    pub lease_ttl: Duration,
    /// The bearer token of the admin API, which is off without one
    #[arg(long, env = "BATON_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: Option<String>,
    /// The most commands that run at once
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_commands)]
    pub max_commands: NonZeroU16,
    /// The most HTTP requests and functions that run at once
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_tasks)]
    pub max_tasks: NonZeroU16,
    /// The design to run
    #[arg(long, default_value = "batched", help_heading = "Experiments")]
    pub strategy: Strategy,
    /// Allow a design that is broken on purpose
    #[arg(long, help_heading = "Experiments")]
    pub allow_unsafe: bool,
    /// Skew this node's clock, such as by -1s
    #[arg(
        long,
        value_name = "DUR",
        default_value = "0s",
        allow_hyphen_values = true,
        help_heading = "Experiments"
    )]
    pub clock_offset: SignedDuration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Strategy {
    /// Claim each occurrence, in batches
    Batched,
    /// Lock by job name, run, unlock. A late node runs the job again
    Textbook,
}

#[derive(Args)]
pub(super) struct AddArgs {
    /// Replace a job of the same name, keeping its history
    #[arg(long)]
    pub replace: bool,
    #[command(flatten)]
    fields: Fields,
    /// A variable for the command; may be repeated
    #[arg(long, value_name = "K=V", value_parser = variable, help_heading = "What")]
    env: Vec<(String, String)>,
    /// A header for the request; may be repeated
    #[arg(long, value_name = "K: V", value_parser = header, help_heading = "What")]
    header: Vec<(String, String)>,
    /// The program to run and its arguments. There is no shell unless you name one
    #[arg(last = true, value_name = "CMD", help_heading = "What")]
    command: Vec<String>,
}

impl AddArgs {
    pub fn into_job(self) -> Result<Job> {
        let map = |pairs: Vec<_>| (!pairs.is_empty()).then(|| pairs.into_iter().collect());
        let command = (!self.command.is_empty()).then_some(CommandLine::Argv(self.command));
        Fields { command, env: map(self.env), headers: map(self.header), ..self.fields }.try_into()
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=value")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once([':', '=']).ok_or("write it as 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
