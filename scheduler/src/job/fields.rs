//! A job as people write it: one flat set of fields for the command line, TOML, JSON and etcd.

use std::collections::BTreeMap;
use std::time::Duration;

use baton_common::cli::parse_duration;
use jiff::Timestamp;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{Action, Command, Cron, HttpRequest, Job, Missed, OnLost, Overlap, Schedule};
use super::{DEFAULT_BACKOFF, DEFAULT_GRACE, DEFAULT_HISTORY};
use crate::{Error, Result};

/// A job. It has one of `cron`, `every` and `at`, and one of `command`, `http` and `function`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[schema(as = Job)]
pub(crate) struct Fields {
    /// The job's name
    pub name: String,

    /// A cron expression: five fields, six with seconds first, or a macro such as @daily
    #[arg(long, value_name = "EXPR", help_heading = "When")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The time zone of the cron expression [default: UTC]
    #[arg(long, value_name = "ZONE", help_heading = "When")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tz: Option<String>,
    /// A fixed interval, such as 30s
    #[arg(long, value_name = "DUR", help_heading = "When")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
    /// The time that the interval counts from [default: when it is saved]
    #[arg(long, value_name = "TIME", help_heading = "When")]
    #[serde(deserialize_with = "time_as_text", skip_serializing_if = "Option::is_none")]
    pub anchor: Option<String>,
    /// One time, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", help_heading = "When")]
    #[serde(deserialize_with = "time_as_text", skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,

    /// A program and its arguments, or one string for /bin/sh
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandLine>,
    /// The command's environment variables
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    /// The command's working directory [default: the node's]
    #[arg(long, value_name = "DIR", help_heading = "What")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// The command's standard input
    #[arg(long, value_name = "TEXT", help_heading = "What")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<String>,
    /// A URL to call
    #[arg(long, value_name = "URL", help_heading = "What")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    /// The request's method [default: POST]
    #[arg(long, help_heading = "What")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The request's headers
    #[arg(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    /// The request's body
    #[arg(long, value_name = "TEXT", help_heading = "What")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// A function of a program that embeds the scheduler
    #[arg(long, value_name = "NAME", help_heading = "What")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,

    /// The longest that one attempt may take [default: none, or 10m for a request]
    #[arg(long, value_name = "DUR", help_heading = "Policies")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// Further attempts after one that fails or times out [default: 0]
    #[arg(long, value_name = "N", help_heading = "Policies")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// The wait before the first retry, which then doubles [default: 1s]
    #[arg(long, value_name = "DUR", help_heading = "Policies")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<String>,
    /// For an occurrence that falls due during an earlier one [default: skip]
    #[arg(long, ignore_case = true, help_heading = "Policies")]
    #[serde(deserialize_with = "in_any_case", skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// For occurrences that no node could start in time [default: latest]
    #[arg(long, ignore_case = true, help_heading = "Policies")]
    #[serde(deserialize_with = "in_any_case", skip_serializing_if = "Option::is_none")]
    pub missed: Option<Missed>,
    /// How late a run may start when missed ones are skipped [default: 5s]
    #[arg(long, value_name = "DUR", help_heading = "Policies")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<String>,
    /// For a run whose node died [default: record]
    #[arg(long, ignore_case = true, help_heading = "Policies")]
    #[serde(alias = "on-lost")]
    #[serde(deserialize_with = "in_any_case", skip_serializing_if = "Option::is_none")]
    pub on_lost: Option<OnLost>,
    /// How many finished runs to keep [default: 100]
    #[arg(long, value_name = "N", help_heading = "Policies")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a command: a list of strings, or one string for the shell")]
pub(crate) enum CommandLine {
    Argv(Vec<String>),
    Shell(String),
}

pub(crate) fn parse_time(text: &str) -> Result<Timestamp> {
    text.trim().parse().map_err(|_| {
        Error::Invalid(format!("{text:?} is not a time with an offset, like 2030-01-31T09:00:00Z"))
    })
}

impl TryFrom<Fields> for Job {
    type Error = Error;

    fn try_from(fields: Fields) -> Result<Self> {
        super::validate_name(&fields.name)?;
        let name = fields.name.clone();
        let job =
            fields.into_job().map_err(|why| Error::Invalid(format!("job {name:?}: {why}")))?;
        job.validate().map(|()| job)
    }
}

impl Fields {
    fn into_job(mut self) -> Result<Job> {
        let (schedule, action) = (self.take_schedule()?, self.take_action()?);
        let strays = [
            (self.tz.is_some(), "tz goes only with cron"),
            (self.anchor.is_some(), "anchor goes only with every"),
            (self.env.is_some(), "env goes only with a command"),
            (self.cwd.or(self.stdin).is_some(), "cwd and stdin go only with a command"),
            (self.headers.is_some(), "headers go only with http"),
            (self.method.or(self.body).is_some(), "method and body go only with http"),
        ];
        if let Some((_, rule)) = strays.into_iter().find(|(stray, _)| *stray) {
            return Err(Error::invalid(rule));
        }
        let optional = |name, text: Option<String>| text.map(|t| duration(name, &t)).transpose();
        Ok(Job {
            name: self.name,
            schedule,
            action,
            timeout: optional("timeout", self.timeout)?,
            retries: self.retries.unwrap_or_default(),
            backoff: optional("backoff", self.backoff)?.unwrap_or(DEFAULT_BACKOFF),
            overlap: self.overlap.unwrap_or_default(),
            missed: self.missed.unwrap_or_default(),
            grace: optional("grace", self.grace)?.unwrap_or(DEFAULT_GRACE),
            on_lost: self.on_lost.unwrap_or_default(),
            history: self.history.unwrap_or(DEFAULT_HISTORY),
        })
    }

    fn take_schedule(&mut self) -> Result<Schedule> {
        match (&self.cron, &self.every, &self.at) {
            (Some(cron), None, None) => {
                Cron::new(cron, self.tz.take().as_deref().unwrap_or("UTC")).map(Schedule::Cron)
            }
            (None, Some(every), None) => Ok(Schedule::Every {
                period: duration("every", every)?,
                anchor: self.anchor.take().as_deref().map(parse_time).transpose()?,
            }),
            (None, None, Some(at)) => parse_time(at).map(Schedule::At),
            _ => Err(Error::invalid("give exactly one of cron, every and at")),
        }
    }

    fn take_action(&mut self) -> Result<Action> {
        match (self.command.take(), self.http.take(), self.function.take()) {
            (Some(command), None, None) => Ok(Action::Command(Command {
                argv: match command {
                    CommandLine::Argv(argv) => argv,
                    CommandLine::Shell(line) => vec!["/bin/sh".to_owned(), "-c".to_owned(), line],
                },
                env: self.env.take().unwrap_or_default(),
                cwd: self.cwd.take(),
                stdin: self.stdin.take(),
            })),
            (None, Some(url), None) => Ok(Action::Http(HttpRequest {
                url,
                method: self.method.take().as_deref().unwrap_or("POST").to_ascii_uppercase(),
                headers: self.headers.take().unwrap_or_default(),
                body: self.body.take(),
            })),
            (None, None, Some(function)) => Ok(Action::Function(function)),
            _ => Err(Error::invalid("give exactly one of a command, http and function")),
        }
    }
}

impl From<Job> for Fields {
    fn from(job: Job) -> Self {
        let text = |duration| humantime::format_duration(duration).to_string();
        let unless_empty = |map: BTreeMap<_, _>| Some(map).filter(|map| !map.is_empty());
        let mut fields = Self {
            name: job.name,
            timeout: job.timeout.map(text),
            retries: Some(job.retries),
            backoff: Some(text(job.backoff)),
            overlap: Some(job.overlap),
            missed: Some(job.missed),
            grace: Some(text(job.grace)),
            on_lost: Some(job.on_lost),
            history: Some(job.history),
            ..Self::default()
        };
        match job.schedule {
            Schedule::Cron(cron) => {
                fields.cron = Some(cron.expression().to_owned());
                fields.tz = Some(cron.zone_name().to_owned());
            }
            Schedule::Every { period, anchor } => {
                fields.every = Some(text(period));
                fields.anchor = anchor.map(|anchor| anchor.to_string());
            }
            Schedule::At(at) => fields.at = Some(at.to_string()),
        }
        match job.action {
            Action::Command(Command { argv, env, cwd, stdin }) => {
                fields.command = Some(CommandLine::Argv(argv));
                (fields.env, fields.cwd, fields.stdin) = (unless_empty(env), cwd, stdin);
            }
            Action::Http(HttpRequest { url, method, headers, body }) => {
                (fields.http, fields.method) = (Some(url), Some(method));
                (fields.headers, fields.body) = (unless_empty(headers), body);
            }
            Action::Function(function) => fields.function = Some(function),
        }
        fields
    }
}

fn duration(field: &str, text: &str) -> Result<Duration> {
    parse_duration(text).map_err(|why| Error::Invalid(format!("{field} {text:?}: {why}")))
}

fn in_any_case<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    let choice = |text: String| T::deserialize(text.to_lowercase().into_deserializer());
    Option::deserialize(input)?.map(choice).transpose()
}

/// TOML has a type of its own for times, so they come with or without quotes.
fn time_as_text<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a time, like 2030-01-31T09:00:00Z")]
    enum Time {
        Quoted(String),
        Bare(toml::value::Datetime),
    }
    Ok(Option::deserialize(input)?.map(|time| match time {
        Time::Quoted(text) => text,
        Time::Bare(time) => time.to_string(),
    }))
}
