//! The `seckill` command.

mod item;
mod serve;

use std::ffi::OsString;
use std::process::ExitCode;

use baton_common::cli::{Exit, LogArgs};
use clap::Parser;

use crate::error::Error;

/// A flash-sale server that never oversells
#[derive(Parser)]
#[command(name = "seckill", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve the sale over HTTP
    Serve(Box<serve::Args>),
    /// Create, inspect and remove items, with no server running
    Item(Box<item::Args>),
}

/// Runs the command. `args` start with the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let Err(error) = run(Cli::parse_from(args)) else { return Exit::Done.into() };
    eprintln!("error: {}", baton_common::causes(error.as_ref()));
    match error.downcast_ref() {
        Some(Error::Invalid(_)) => Exit::Usage.into(),
        _ => Exit::Failed.into(),
    }
}

fn run(Cli { command, logs }: Cli) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    match command {
        Command::Serve(args) => {
            logs.init("info");
            // Spawned, so that the accept loop runs on the same workers as the connections.
            runtime.block_on(runtime.spawn(serve::run(*args)))?
        }
        Command::Item(args) => {
            logs.init("error");
            runtime.block_on(item::run(*args))
        }
    }
}
