//! The `loadtest` command.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use baton_common::cli::{Exit, LogArgs, raise_file_limit, shutdown_signal};
use clap::Parser;
use serde::Serialize;

use crate::run::History;
use crate::summary::Summary;
use crate::verdict::Verdict;
use crate::{Error, Result, bench, demo, doctor, jobs, judge, lesson, locks, room, sale};

/// A load generator that checks what it measures
#[derive(Parser)]
#[command(name = "loadtest", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    #[command(flatten)]
    logs: LogArgs,
}

const EXIT_CODES: &str = "Exit codes: 0 passed, 1 failed, 2 wrong usage, 3 inconclusive.";

#[derive(clap::Subcommand)]
enum Command {
    /// Run both scenarios, and catch the textbook designs failing
    Demo(demo::Config),
    /// Load the flash sale, and check that nothing is oversold
    Sale(Box<sale::Config>),
    /// Run the scheduler, and check that no job starts twice
    Jobs(Box<jobs::Config>),
    /// Take locks from several processes, and check that they exclude each other
    Locks(Box<locks::Config>),
    /// Start the whole stack and the control room, until Ctrl-C
    Up(room::Config),
    /// Judge a saved run again
    Check {
        /// The run folder
        dir: PathBuf,
    },
    /// Check the programs, ports and limits that runs need, and say how to mend each
    Doctor,
    /// Measure Baton beside its peers
    Bench(bench::Config),
    /// List the lessons, or play one
    Lesson(lesson::Config),
}

/// Runs the command. `args` start with the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args: Vec<_> = args.into_iter().collect();
    if let [_, first, rest @ ..] = &args[..]
        && first == "node"
    {
        return node(rest.to_vec());
    }
    let cli = Cli::parse_from(args);
    cli.logs.init("error");
    // If the limit stays low, the run that meets it says so.
    let _ = raise_file_limit();
    // The control room has no other end, so for it Ctrl-C cuts nothing short.
    let if_interrupted =
        if matches!(cli.command, Command::Up(_)) { Exit::Done } else { Exit::Inconclusive };
    let exit = until_interrupted(execute(cli.command, cli.json), if_interrupted);
    let exit = exit.unwrap_or_else(|error| {
        eprintln!("error: {}", baton_common::causes(&error));
        match error {
            Error::Usage(_) => Exit::Usage,
            Error::Exhausted(_) => Exit::Inconclusive,
            _ => Exit::Failed,
        }
    });
    exit.into()
}

/// A set of flags with none given, so that each default is written once.
pub(crate) fn defaults<Flags: clap::Args>() -> Flags {
    with_flags("")
}

/// Flags that are written in this program, and so are known to be right.
pub(crate) fn with_flags<Flags: clap::Args>(flags: &str) -> Flags {
    // A library caller who names no server must not get one from the environment.
    let command = Flags::augment_args(clap::Command::new("loadtest"));
    let words = ["loadtest"].into_iter().chain(flags.split_whitespace());
    let matches = command.mut_args(|flag| flag.env(None)).get_matches_from(words);
    Flags::from_arg_matches(&matches).expect("every flag is optional or has a default")
}

/// Prints a line. A reader that has gone, such as `head`, is no reason to stop a run.
pub(crate) fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// `loadtest node PROGRAM ARGS...`: becomes one of the programs under test.
fn node(args: Vec<OsString>) -> ExitCode {
    match args.first().and_then(|program| program.to_str()) {
        Some("bench-scheduler") => bench::jobs::node(args),
        Some("seckill") => baton_seckill::cli::main(args),
        Some("lock-bench") => bench::locks::worker::main(&args),
        Some("scheduler") => baton_scheduler::cli::main(args),
        Some("locker") => locks::node::main(args),
        _ => {
            eprintln!("error: `loadtest node` is for loadtest's own use");
            Exit::Usage.into()
        }
    }
}

async fn execute(command: Command, json: bool) -> Result<Exit> {
    // Text that is shown along the way must not get into the JSON document.
    let show: fn(&str) = if json { |text| eprintln!("{text}") } else { say };
    match command {
        Command::Demo(config) => {
            let demo = demo::run(&config, show).await?;
            if json {
                say(&serde_json::to_string_pretty(&demo)?);
            }
            Ok(exit_for(demo.verdict))
        }
        Command::Sale(config) => conclude(&sale::run(&config).await?, json),
        Command::Jobs(config) => conclude(&jobs::run(&config).await?, json),
        Command::Locks(config) => conclude(&locks::run(&config).await?, json),
        Command::Lesson(config) => teach(&config, json, show).await,
        Command::Up(config) => match room::run(&config, json).await? {},
        Command::Check { dir } => {
            conclude(&judge::check_in_background(History::open(dir)?).await?, json)
        }
        Command::Doctor => {
            let diagnosis = doctor::examine().await;
            print(&diagnosis, json)?;
            Ok(if diagnosis.ready { Exit::Done } else { Exit::Failed })
        }
        Command::Bench(config) => {
            let results = bench::run(&config, show).await?;
            if json {
                say(&serde_json::to_string_pretty(&results)?);
            } else if !config.list {
                let page = results.folder.join("report.html");
                say(&format!(
                    "{} on {}\nReport: {}",
                    results.score(),
                    results.machine,
                    page.display()
                ));
            }
            Ok(Exit::Done)
        }
    }
}

async fn teach(config: &lesson::Config, json: bool, show: fn(&str)) -> Result<Exit> {
    let Some(number) = config.number else {
        say(&if json { serde_json::to_string_pretty(&lesson::LESSONS)? } else { lesson::list() });
        return Ok(Exit::Done);
    };
    let played = lesson::play(number, config, show).await?;
    if json {
        say(&serde_json::to_string_pretty(&played)?);
    }
    Ok(exit_for(played.verdict))
}

fn conclude(summary: &Summary, json: bool) -> Result<Exit> {
    print(summary, json)?;
    Ok(exit_for(summary.verdict))
}

fn print(result: &(impl Serialize + Display), json: bool) -> Result<()> {
    say(&if json { serde_json::to_string_pretty(result)? } else { result.to_string() });
    Ok(())
}

fn exit_for(verdict: Verdict) -> Exit {
    match verdict {
        Verdict::Pass => Exit::Done,
        Verdict::Fail => Exit::Failed,
        Verdict::Inconclusive => Exit::Inconclusive,
    }
}

/// Ctrl-C drops the work, and with it every server that the work started.
fn until_interrupted(work: impl Future<Output = Result<Exit>>, exit: Exit) -> Result<Exit> {
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(async {
        shutdown_signal()?.run_until_cancelled_owned(work).await.unwrap_or_else(|| {
            eprintln!("interrupted");
            Ok(exit)
        })
    });
    runtime.shutdown_background();
    exit
}
