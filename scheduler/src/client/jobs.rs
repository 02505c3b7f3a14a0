//! Adding, changing, pausing and removing jobs. Each is safe to repeat.

use std::collections::HashSet;

use super::edit::{Current, Edit};
use super::{Change, ChangeKind, Client};
use crate::clock::Clock;
use crate::job::Definition;
use crate::store::Folder;
use crate::{Error, Job, Result};

/// A set of jobs that should exist, for [`Client::apply`].
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub jobs: Vec<Job>,
    /// Also removes every other job whose name starts with this. An empty string matches all.
    pub prune: Option<String>,
    /// Says what would change, and changes nothing.
    pub dry_run: bool,
}

impl Plan {
    /// Checks all that can be checked without etcd, and returns the jobs' names.
    pub(crate) fn check(&self) -> Result<HashSet<&str>> {
        let mut names = HashSet::new();
        for job in &self.jobs {
            job.validate()?;
            if !names.insert(job.name.as_str()) {
                return Err(Error::Invalid(format!("two jobs are named {:?}", job.name)));
            }
        }
        Ok(names)
    }
}

impl Client {
    /// Adds a job. It is an error if a different one has its name.
    pub async fn add(&self, job: Job) -> Result<Change> {
        job.validate()?;
        let add = |_, current| match current {
            Current::Absent => saving(&job, current),
            Current::Job(old) if old.job == job => Ok(Edit::Keep),
            Current::Job(_) | Current::Unreadable(_) => Err(Error::Exists(job.name.clone())),
        };
        Ok(self.edit(&[&job.name], false, add).await?.remove(0))
    }

    /// Adds jobs, or replaces those of the same names, which keep their history and their pause.
    pub async fn save(&self, jobs: Vec<Job>) -> Result<Vec<Change>> {
        self.apply(Plan { jobs, ..Plan::default() }).await
    }

    /// Makes the stored jobs match `plan`. If any job is invalid, nothing is changed.
    pub async fn apply(&self, plan: Plan) -> Result<Vec<Change>> {
        let (wanted, Plan { jobs, prune, dry_run }) = (plan.check()?, &plan);
        let mut others = Vec::new();
        if let Some(prefix) = prune {
            let keys = &self.store.keys;
            let stored = self.store.list(&keys.key(Folder::Jobs, prefix)).await?.entries;
            others.extend(stored.iter().map(|entry| keys.name_in(entry.key())));
            others.retain(|name| !wanted.contains(name.as_str()));
        }
        let names: Vec<&str> =
            jobs.iter().map(|job| &job.name).chain(&others).map(String::as_str).collect();
        self.edit(&names, *dry_run, |index, current| {
            jobs.get(index).map_or(Ok(Edit::Remove), |job| saving(job, current))
        })
        .await
    }

    /// Removes a job and its history. A run in progress is left to finish, unrecorded.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let changes = self.edit(&[name], false, |_, _| Ok(Edit::Remove)).await?;
        let existed = changes.iter().any(|change| change.kind == ChangeKind::Removed);
        if existed { Ok(()) } else { Err(Error::NotFound(name.to_owned())) }
    }

    /// Removes those of the jobs that exist.
    pub async fn remove_all(&self, names: &[impl AsRef<str>]) -> Result<()> {
        self.edit(&distinct(names), false, |_, _| Ok(Edit::Remove)).await.map(drop)
    }

    /// Stops a job's schedule. A run in progress finishes, and triggers still work.
    pub async fn pause(&self, name: &str) -> Result<()> {
        self.set_paused_all(&[name], true).await
    }

    /// Starts a job's schedule again from now, with no backlog.
    pub async fn resume(&self, name: &str) -> Result<()> {
        self.set_paused_all(&[name], false).await
    }

    /// Pauses or resumes many jobs at once.
    pub async fn set_paused_all(&self, names: &[impl AsRef<str>], paused: bool) -> Result<()> {
        let names = distinct(names);
        let edit = |index: usize, current: Current| {
            let old = current.required(names[index])?;
            let since = if paused { old.since } else { Clock::default().now().max(old.since) };
            Ok(if old.paused == paused {
                Edit::Keep
            } else {
                Edit::Put(Definition { paused, since, ..old })
            })
        };
        self.edit(&names, false, edit).await.map(drop)
    }
}

/// etcd refuses a transaction that writes one key twice.
fn distinct(names: &[impl AsRef<str>]) -> Vec<&str> {
    names.iter().map(AsRef::as_ref).collect::<HashSet<_>>().into_iter().collect()
}

fn saving(job: &Job, current: Current) -> Result<Edit> {
    let old = match current {
        Current::Job(old) if old.job == *job => return Ok(Edit::Keep),
        Current::Job(old) => Some(old),
        Current::Absent | Current::Unreadable(_) => None,
    };
    Definition::replacing(old.as_ref(), job.clone(), Clock::default().now()).map(Edit::Put)
}
