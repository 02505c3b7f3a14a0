//! Adding, changing, pausing and removing jobs. Each is safe to repeat.

use std::collections::{BTreeSet, HashSet};

use super::edit::{Current, Edit};
use super::{Change, ChangeKind, Client};
use crate::clock::Clock;
use crate::job::{Definition, LARGEST_JOB};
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
    /// What the plan would do where there are no jobs yet. It needs no etcd.
    pub(crate) fn preview(&self) -> Result<Vec<Change>> {
        self.check()?;
        let added = |job: &Job| {
            saving(job, Current::Absent)?;
            Ok(Change { name: job.name.clone(), kind: ChangeKind::Added, fields: Vec::new() })
        };
        self.jobs.iter().map(added).collect()
    }

    fn check(&self) -> Result<()> {
        let mut names = HashSet::new();
        for job in &self.jobs {
            job.validate()?;
            if !names.insert(job.name.as_str()) {
                return Err(Error::Invalid(format!("two jobs are named {:?}", job.name)));
            }
        }
        Ok(())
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
        plan.check()?;
        let Plan { jobs, prune, dry_run } = &plan;
        let others = match prune {
            Some(prefix) => self.others(prefix, jobs).await?,
            None => Vec::new(),
        };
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
        // etcd refuses a transaction that writes one key twice.
        let distinct: BTreeSet<&str> = names.iter().map(AsRef::as_ref).collect();
        self.edit(&Vec::from_iter(distinct), false, |_, _| Ok(Edit::Remove)).await.map(drop)
    }

    /// Stops a job's schedule. A run in progress finishes, and triggers still work.
    pub async fn pause(&self, name: &str) -> Result<()> {
        self.set_paused(name, true).await
    }

    /// Starts a job's schedule again from now, with no backlog.
    pub async fn resume(&self, name: &str) -> Result<()> {
        self.set_paused(name, false).await
    }

    pub(crate) async fn set_paused(&self, name: &str, paused: bool) -> Result<()> {
        let edit = |_, current: Current| {
            let old = current.required(name)?;
            let since = if paused { old.since } else { Clock::default().now().max(old.since) };
            Ok(if old.paused == paused {
                Edit::Keep
            } else {
                Edit::Put(Definition { paused, since, ..old })
            })
        };
        self.edit(&[name], false, edit).await.map(drop)
    }

    /// The stored names that start with `prefix`, but for those of `jobs`.
    pub(crate) async fn others(&self, prefix: &str, jobs: &[Job]) -> Result<Vec<String>> {
        let keys = &self.store.keys;
        let known: HashSet<&str> = jobs.iter().map(|job| job.name.as_str()).collect();
        let stored = self.store.list(&keys.key(Folder::Jobs, prefix)).await?.entries;
        let names = stored.into_iter().map(|entry| keys.name_in(entry.key()));
        Ok(names.filter(|name| !known.contains(name.as_str())).collect())
    }
}

fn saving(job: &Job, current: Current) -> Result<Edit> {
    let old = match current {
        Current::Job(old) if old.job == *job => return Ok(Edit::Keep),
        Current::Job(old) => Some(old),
        Current::Absent | Current::Unreadable(_) => None,
    };
    // The job is measured alone, so that a pause or a trigger can never push it over.
    if serde_json::to_vec(job).is_ok_and(|json| json.len() > LARGEST_JOB) {
        return Err(Error::Invalid(format!("job {:?} is over {LARGEST_JOB} bytes", job.name)));
    }
    Definition::replacing(old.as_ref(), job.clone(), Clock::default().now()).map(Edit::Put)
}
