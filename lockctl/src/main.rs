//! `lockctl`: run a command under a distributed lock, or see who holds one.

mod run;
mod show;
mod signals;
mod terminal;

use std::process::ExitCode;

use baton_common::cli::{Exit, LogArgs};
use baton_lock::StoreUrl;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

/// Run a command under a distributed lock, or see who holds one
#[derive(Parser)]
#[command(name = "lockctl", version)]
struct Cli {
    /// The store: redis://, redis+sentinel://, redis+cluster://, redlock://, etcd:// or zk://
    #[arg(long, global = true, env = "BATON_URL", hide_env_values = true)]
    url: Option<StoreUrl>,
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    logs: LogArgs,
}

#[derive(Subcommand)]
enum Action {
    Run(run::Args),
    Show(show::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logs.init("error");
    // clap cannot require a flag that may stand on either side of the subcommand.
    let Some(url) = cli.url else {
        let message = "name the store with --url or BATON_URL";
        Cli::command().error(ErrorKind::MissingRequiredArgument, message).exit()
    };
    let outcome = match cli.action {
        Action::Run(args) => run::run(&url, args).await,
        Action::Show(args) => show::show(&url, args).await,
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("lockctl: {error:#}");
        match error.downcast_ref() {
            Some(baton_lock::Error::Invalid(_)) => Exit::Usage.into(),
            _ => Exit::Failed.into(),
        }
    })
}
