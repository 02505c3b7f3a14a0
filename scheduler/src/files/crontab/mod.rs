//! Crontabs, as Vixie cron and cronie read them.
//!
//! A line is either turned into a job that does the same, or named as one that cannot be.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use nix::unistd::{Uid, User};
use serde::Deserialize;
use utoipa::IntoParams;
use xxhash_rust::xxh3::xxh3_64;

use super::{MOST_JOBS, check_count};
use crate::job::{LARGEST_JOB, time_zone};
use crate::{Action, Client, Command, Cron, Error, Job, Missed, Overlap, Plan, Result, Schedule};

/// Past this many bad lines, the file is hardly a crontab.
const MOST_REFUSALS: usize = 1000;
/// Each job gets its own copy of the variables above it. This bounds the memory of all the copies.
const MOST_COPIED_BYTES: usize = 128 << 20;
/// About what a variable takes in memory besides its text.
const VARIABLE_OVERHEAD: usize = 100;

/// How to read a crontab, and what to do with its jobs.
#[derive(Debug, Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Options {
    /// Lines have a user column, as in /etc/crontab and /etc/cron.d
    #[arg(long)]
    pub system: bool,
    /// The user that the nodes run as, whose lines can be imported [default: you]
    #[arg(long, requires = "system")]
    pub user: Option<String>,
    /// The time zone of the machine that ran the crontab [default: UTC]
    #[arg(long, value_name = "ZONE")]
    pub tz: Option<String>,
    /// What the jobs' names start with [default: the file's name]
    #[arg(long)]
    pub group: Option<String>,
    /// Leave out the lines that cannot be honoured, and import the rest
    #[arg(long, visible_alias = "skip")]
    pub skip_unsupported: bool,
    /// Remove the group's jobs whose lines are gone or changed
    #[arg(long)]
    pub prune: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Options {
    /// Pruning goes by the start of a name, so one group must never pass for another.
    fn checked_group(&self) -> Result<&str> {
        match self.group.as_deref() {
            Some(group) if group.contains(':') => Err(Error::Invalid(format!(
                "the group {group:?} has a colon; give another --group"
            ))),
            None if self.prune => {
                Err(Error::invalid("this crontab has no file name, so --prune needs --group"))
            }
            group => Ok(group.unwrap_or("crontab")),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Import {
    pub plan: Plan,
    /// How the jobs will differ from what cron did.
    pub notes: Vec<String>,
    /// What the names of the group's jobs start with.
    prefix: String,
}

struct Reader<'a> {
    options: &'a Options,
    group: &'a str,
    user: String,
    default_zone: &'a str,
    zone: String,
    env: BTreeMap<String, String>,
    /// How often each name has been given, since a crontab may repeat a line.
    names: HashMap<String, u32>,
}

pub(crate) fn parse(text: &str, options: &Options) -> Result<Import> {
    let default_zone = options.tz.as_deref().unwrap_or("UTC");
    time_zone(default_zone)?;
    let me = || User::from_uid(Uid::effective()).ok().flatten().map(|user| user.name);
    let mut reader = Reader {
        options,
        group: options.checked_group()?,
        user: options.user.clone().or_else(me).unwrap_or_default(),
        default_zone,
        zone: default_zone.to_owned(),
        env: BTreeMap::new(),
        names: HashMap::new(),
    };
    let (mut jobs, mut notes, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
    let (mut variable_bytes, mut copied_bytes) = (0, 0);
    check_count(lines(text).take(MOST_JOBS + 1).count(), "jobs and variables")?;
    for (number, line) in lines(text) {
        let stop = |why: &str| Err(Error::Invalid(format!("line {number}: {why}")));
        if line.len() > LARGEST_JOB {
            return stop(&format!("it is over {LARGEST_JOB} bytes"));
        }
        if let Some((name, value)) = variable(line) {
            let size = |value: &str| name.len() + value.len() + VARIABLE_OVERHEAD;
            variable_bytes -= reader.env.get(name).map_or(0, |old| size(old));
            notes.extend(reader.set(name, value).map(|note| format!("line {number}: {note}")));
            variable_bytes += reader.env.get(name).map_or(0, |new| size(new));
            continue;
        }
        copied_bytes += variable_bytes;
        if copied_bytes > MOST_COPIED_BYTES {
            return stop("the jobs' copies of the variables come to over 128 MiB; split the file");
        }
        match reader.job(line) {
            Ok(job) => jobs.push(job),
            Err(why) => refusals.push(format!("line {number}: {why}")),
        }
        if refusals.len() > MOST_REFUSALS {
            let limit = format!("over {MOST_REFUSALS} lines cannot be imported");
            return Err(Error::Invalid(format!("{limit}; the first is {}", refusals[0])));
        }
    }
    if !refusals.is_empty() && !options.skip_unsupported {
        let advice = "nothing was imported; mend these lines, or give --skip-unsupported";
        return Err(Error::Invalid(format!("{advice}\n{}", refusals.join("\n"))));
    }
    if jobs.is_empty() {
        return Err(Error::invalid("the crontab has no job that can be imported"));
    }
    notes.extend(refusals.into_iter().map(|refusal| format!("skipped {refusal}")));
    notes.push("any node may run these commands, as the node's user".to_owned());
    if options.tz.is_none() {
        notes
            .push("times are UTC unless CRON_TZ is set; if cron used local time, give --tz".into());
    }
    let prefix = format!("{}:", reader.group);
    let prune = options.prune.then(|| prefix.clone());
    Ok(Import { plan: Plan { jobs, prune, dry_run: options.dry_run }, notes, prefix })
}

impl Import {
    /// Notes the group's jobs that would run on beside these, as an edited line's old job would.
    pub async fn note_leftovers(&mut self, client: &Client) -> Result<()> {
        if self.plan.prune.is_none() {
            let advice = "is no longer in the file, and runs on unless you give --prune";
            let others = client.others(&self.prefix, &self.plan.jobs).await?;
            self.notes.extend(others.iter().map(|name| format!("{name} {advice}")));
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// Sets a variable for the lines that follow. Returns a note if cron would have done more.
    fn set(&mut self, name: &str, value: &str) -> Option<&'static str> {
        if name == "CRON_TZ" {
            self.zone = if value.is_empty() { self.default_zone } else { value }.to_owned();
            return None;
        }
        self.env.insert(name.to_owned(), value.to_owned());
        match name {
            "MAILTO" if !value.is_empty() => Some("no mail is sent; output is kept with each run"),
            "RANDOM_DELAY" => Some("runs start on time, with no random delay"),
            "TZ" => Some("TZ is passed to commands, but only CRON_TZ moves the schedule"),
            _ => None,
        }
    }

    fn job(&mut self, line: &str) -> Result<Job> {
        // In cronie, a leading dash only keeps the job out of the system log.
        let mut rest = line.trim_start_matches('-');
        let fields = if rest.starts_with('@') { 1 } else { 5 };
        let expression = (0..fields).map(|_| word(&mut rest)).collect::<Vec<_>>().join(" ");
        if expression.eq_ignore_ascii_case("@reboot") {
            return Err(Error::invalid("@reboot has no meaning in a cluster"));
        }
        let user = self.options.system.then(|| word(&mut rest));
        // cronie's `-n` only spares the mail of a run that succeeds.
        if word(&mut { rest }) == "-n" {
            word(&mut rest);
        }
        let program = word(&mut { rest });
        if rest.is_empty() {
            return Err(Error::invalid("expected a variable, or a schedule and a command"));
        }
        let cron = Cron::new(&expression, &self.zone)?;
        if !cron.ever_fires() {
            return Err(Error::Invalid(format!("the schedule {expression} never fires")));
        }
        if let Some(user) = user.filter(|user| *user != self.user) {
            let ours = &self.user;
            return Err(Error::Invalid(format!(
                "it runs as {user}, but jobs run as {ours} (see --user)"
            )));
        }
        if user.is_none() && program == "root" {
            return Err(Error::invalid("it seems to have a user column; give --system"));
        }
        if program.chars().all(|c| c.is_ascii_digit() || "*?/,-".contains(c)) {
            return Err(Error::invalid("a crontab has five time fields, and this has more"));
        }

        let (script, stdin) = split_input(rest);
        if script.trim_end().strip_suffix('&').is_some_and(|before| !before.ends_with('\\')) {
            return Err(Error::invalid(
                "it ends in &, but a job's background processes end with it",
            ));
        }
        let shell = self.env.get("SHELL").map_or("/bin/sh", String::as_str);
        let (env, cwd) = (self.env.clone(), Some("~".to_owned()));
        let command = Command { env, cwd, stdin, ..Command::new([shell, "-c", &script]) };
        let name = self.name(program, &format!("{} {rest}", expression.to_lowercase()));
        let job = Job::new(name, Schedule::Cron(cron), Action::Command(command));
        // Like cron, but with the grace to ride out the death of a node.
        let job = Job {
            overlap: Overlap::Allow,
            missed: Missed::Skip,
            grace: Duration::from_mins(1),
            ..job
        };
        job.validate().map(|()| job)
    }

    /// A name that depends on the line and not on its place, so that importing again adds nothing.
    fn name(&mut self, program: &str, line: &str) -> String {
        let program = program.rsplit('/').next().unwrap_or_default().chars();
        let program: String =
            program.filter(|c| c.is_alphanumeric() || "-_.".contains(*c)).take(24).collect();
        let name = format!("{}:{program}-{:08x}", self.group, xxh3_64(line.as_bytes()) >> 32);
        match self.names.entry(name.clone()).and_modify(|times| *times += 1).or_insert(1) {
            1 => name,
            times => format!("{name}-{times}"),
        }
    }
}

/// The lines that say something, each with its number.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines.map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// Reads `NAME = value`. Quotes around either are dropped, and nothing is expanded.
fn variable(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = unquote(name);
    (!name.is_empty() && !name.contains(char::is_whitespace)).then(|| (name, unquote(value)))
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

fn word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    *text = rest.trim_start();
    word
}

/// A `%` ends the command, and each later one ends a line of its input. `\%` is a plain `%`.
fn split_input(text: &str) -> (String, Option<String>) {
    let (mut whole, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' => whole.push('\n'),
            '\\' => match characters.next() {
                Some('%') => whole.push('%'),
                other => whole.extend(std::iter::once('\\').chain(other)),
            },
            plain => whole.push(plain),
        }
    }
    match whole.split_once('\n') {
        Some((command, input)) => {
            let ending = if input.is_empty() || input.ends_with('\n') { "" } else { "\n" };
            (command.to_owned(), Some(format!("{input}{ending}")))
        }
        None => (whole, None),
    }
}
