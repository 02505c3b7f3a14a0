//! The `scheduler` command, as a function, so that other programs can be it.

mod args;
mod node;
mod tables;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use baton_common::cli::Exit;
use baton_common::url::StoreUrl;
use clap::Parser;
use serde::Serialize;

use self::args::{Cli, Command};
use crate::api::Triggered;
use crate::files::{LARGEST_FILE, as_text, crontab, parse_toml};
use crate::{Client, Error, Functions, Plan, RunState};

/// Runs the command line in `args`, which start with the program's name, on a runtime of its own.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    main_with(args, Functions::new())
}

/// Like [`main`], but a node can also run `functions`.
pub fn main_with(args: impl IntoIterator<Item = OsString>, functions: Functions) -> ExitCode {
    let Cli { etcd, json, command, logs } = Cli::parse_from(args);
    logs.init(if matches!(command, Command::Node(_)) { "info" } else { "warn" });
    let shell = Shell { etcd, json };
    let outcome = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| runtime.block_on(shell.run(command, functions)));
    let exit = outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        if let Some(Error::Invalid(_)) = error.downcast_ref() { Exit::Usage } else { Exit::Failed }
    });
    exit.into()
}

struct Shell {
    etcd: Option<StoreUrl>,
    json: bool,
}

impl Shell {
    async fn run(&self, command: Command, functions: Functions) -> anyhow::Result<Exit> {
        match command {
            Command::Node(args) => node::run(self.url()?, args, functions).await?,
            Command::Add(args) => self.add(args.replace, args.into_job()?).await?,
            Command::List => {
                self.print(self.client().await?.list().await?, |jobs| tables::jobs(jobs))?
            }
            Command::Show { name } => {
                self.print(self.client().await?.show(&name).await?, tables::job)?
            }
            Command::Runs { name, last, output } => self.runs(&name, last, output).await?,
            Command::Pause { name } => self.set_paused(&name, true).await?,
            Command::Resume { name } => self.set_paused(&name, false).await?,
            Command::Trigger { name, wait } => return self.trigger(&name, wait).await,
            Command::Remove { name } => {
                self.client().await?.remove(&name).await?;
                self.print(serde_json::json!({ "removed": name }), |_| format!("removed {name}"))?;
            }
            Command::Nodes => {
                self.print(self.client().await?.nodes().await?, |all| tables::nodes(all))?
            }
            Command::FastForward => {
                let jobs = self.client().await?.fast_forward().await?;
                self.print(serde_json::json!({ "jobs": jobs }), |_| {
                    format!("jobs moved on to now: {jobs}")
                })?;
            }
            Command::Apply { file, prune, dry_run } => {
                let jobs = parse_file(&file, parse_toml)?;
                self.apply(Plan { jobs, prune: prune.then(String::new), dry_run }).await?;
            }
            Command::Import { file, options } => self.import(&file, options).await?,
            Command::Next(preview) => self.print(preview.times()?, |times| times.join("\n"))?,
        }
        Ok(Exit::Done)
    }

    async fn add(&self, replace: bool, job: crate::Job) -> anyhow::Result<()> {
        let (client, name) = (self.client().await?, job.name.clone());
        let saved = if replace {
            client.save(vec![job]).await.map(drop)
        } else {
            client.add(job).await.map(drop)
        };
        if let Err(error @ Error::Exists(_)) = saved {
            anyhow::bail!("{error}; give --replace to change it");
        }
        saved?;
        self.print(client.show(&name).await?, |status| tables::next_run(&name, status.next_run))
    }

    async fn runs(&self, name: &str, last: Option<usize>, output: bool) -> anyhow::Result<()> {
        let runs = self.client().await?.latest_runs(name, last.unwrap_or(usize::MAX)).await?;
        self.print(runs, |runs| match output {
            true => runs.iter().map(tables::run_with_output).collect(),
            false => tables::runs(runs),
        })
    }

    async fn set_paused(&self, name: &str, paused: bool) -> anyhow::Result<()> {
        let client = self.client().await?;
        client.set_paused(name, paused).await?;
        self.print(client.show(name).await?, |status| match paused {
            true => format!("{name}: paused"),
            false => tables::next_run(name, status.next_run),
        })
    }

    async fn trigger(&self, name: &str, wait: bool) -> anyhow::Result<Exit> {
        let client = self.client().await?;
        let scheduled_at = client.trigger(name).await?;
        if client.nodes().await.is_ok_and(|nodes| nodes.is_empty()) {
            eprintln!("note: no node is alive; the run will start when one is");
        }
        if !wait {
            self.print(Triggered { scheduled_at }, |_| {
                format!("{name}: triggered at {scheduled_at}")
            })?;
            return Ok(Exit::Done);
        }
        let run = client.wait_for(name, scheduled_at).await?;
        self.print(&run, |run| tables::run_with_output(run))?;
        Ok(if run.state == RunState::Succeeded { Exit::Done } else { Exit::Failed })
    }

    async fn import(&self, file: &Path, mut options: crontab::Options) -> anyhow::Result<()> {
        let file_name = file.file_name().filter(|name| *name != "-");
        options.group = options.group.or(file_name.map(|name| name.to_string_lossy().into_owned()));
        let mut import = parse_file(file, |text| crontab::parse(text, &options))?;
        if self.etcd.is_some() {
            import.note_leftovers(&self.client().await?).await?;
        }
        import.notes.iter().for_each(|note| eprintln!("note: {note}"));
        self.apply(import.plan).await
    }

    async fn apply(&self, plan: Plan) -> anyhow::Result<()> {
        let dry_run = plan.dry_run;
        let changes = if dry_run && self.etcd.is_none() {
            plan.preview()?
        } else {
            self.client().await?.apply(plan).await?
        };
        self.print(changes, |changes| tables::changes(changes, dry_run))
    }

    fn url(&self) -> crate::Result<&StoreUrl> {
        self.etcd.as_ref().ok_or_else(|| Error::invalid("give --etcd URL, or set BATON_ETCD"))
    }

    async fn client(&self) -> crate::Result<Client> {
        Client::connect(self.url()?).await
    }

    fn print<T: Serialize>(
        &self,
        value: T,
        for_people: impl Fn(&T) -> String,
    ) -> anyhow::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let written = match self.json {
            true => serde_json::to_writer_pretty(&mut out, &value).map_err(io::Error::from),
            false => out.write_all(for_people(&value).trim_end().as_bytes()),
        };
        match written.and_then(|()| writeln!(out)).and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn parse_file<T>(path: &Path, parse: impl Fn(&str) -> crate::Result<T>) -> anyhow::Result<T> {
    let read = || {
        let file = match path == "-" {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false => File::open(path)?,
        };
        let mut bytes = Vec::new();
        bytes.reserve_exact(file.metadata()?.len().min(LARGEST_FILE as u64 + 1) as usize);
        if file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)? > LARGEST_FILE {
            return Err(Error::Invalid(format!("the file is over {} MiB", LARGEST_FILE >> 20)));
        }
        parse(as_text(&bytes)?)
    };
    read().with_context(|| path.display().to_string())
}
