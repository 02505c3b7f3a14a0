//! Reading jobs, runs and nodes.

use std::collections::{BTreeMap, HashMap, HashSet};

use etcd_client::KeyValue;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::Client;
use crate::job::{Definition, Fields};
use crate::node::partition::{Member, share_of};
use crate::progress::{Progress, SessionId};
use crate::store::{Folder, decode};
use crate::{Error, Job, Result, Run, RunState};

type Live = HashSet<SessionId>;

/// A job, and how it stands.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
#[non_exhaustive]
pub struct JobStatus {
    pub name: String,
    /// Absent if the job cannot be read.
    #[schema(value_type = Option<Fields>)]
    pub job: Option<Job>,
    /// Why the job is set aside, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub paused: bool,
    /// When the schedule was last changed or resumed. Nothing earlier is due.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    /// The time that an interval counts from.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub anchor: Option<Timestamp>,
    /// The latest occurrence that is accounted for.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub cursor: Option<Timestamp>,
    /// The first that is not. If it is long past, no live node can run the job.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_run: Option<Timestamp>,
    pub running: usize,
    /// Attempts that are queued, or backing off.
    pub waiting: usize,
    /// How the last attempt ended.
    pub last_state: Option<RunState>,
}

/// A live node.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[non_exhaustive]
pub struct NodeStatus {
    pub name: String,
    /// Its share of the 64 partitions of command and HTTP jobs.
    pub partitions: usize,
    pub draining: bool,
    pub functions: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub joined_at: Timestamp,
}

impl Client {
    /// Every job, in order of name.
    pub async fn list(&self) -> Result<Vec<JobStatus>> {
        let (jobs, progress) =
            tokio::try_join!(self.folder(Folder::Jobs), self.folder(Folder::Progress))?;
        let (mut progress, live): (HashMap<String, KeyValue>, _) =
            (progress.collect(), self.live().await?);
        let status = |(name, job): (String, KeyValue)| {
            let progress = progress.remove(&name);
            JobStatus::new(name, &job, progress.as_ref(), &live)
        };
        let mut jobs: Vec<JobStatus> = jobs.map(status).collect();
        // Escapes put a few keys out of order.
        jobs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(jobs)
    }

    /// One job.
    pub async fn show(&self, name: &str) -> Result<JobStatus> {
        let (job, progress) = self.job_and_progress(name).await?;
        Ok(JobStatus::new(name.to_owned(), &job, progress.as_ref(), &self.live().await?))
    }

    /// A job's runs, oldest first: its history, and those in progress.
    pub async fn runs(&self, name: &str) -> Result<Vec<Run>> {
        self.latest_runs(name, usize::MAX).await
    }

    /// The last `count` of [`runs`](Self::runs). Of a long history, it reads only the end.
    pub async fn latest_runs(&self, name: &str, count: usize) -> Result<Vec<Run>> {
        // Progress is read first. A run that ends in between is then seen twice, never not at all.
        let (job, progress) = self.job_and_progress(name).await?;
        let (progress, live) = (Progress::decode(progress.as_ref())?.value, self.live().await?);
        let (keys, job) = (&self.store.keys, decode::<Definition>(&job).ok());
        let history = match job.and_then(|job| progress.latest_slots(count, &job.value)) {
            Some(slots) => {
                let records = slots.into_iter().map(|slot| keys.record(name, slot)).collect();
                self.store.get_all(records).await?.into_iter().flatten().collect()
            }
            None => self.store.list(&keys.history(name)).await?.entries,
        };
        let mut runs = merge(history, progress, &live)?;
        runs.drain(..runs.len().saturating_sub(count));
        Ok(runs)
    }

    /// The runs of every job that has any.
    pub async fn all_runs(&self) -> Result<BTreeMap<String, Vec<Run>>> {
        let progress = self.folder(Folder::Progress).await?;
        let live = self.live().await?;
        let mut histories: HashMap<String, Vec<KeyValue>> = HashMap::new();
        for (name, record) in self.folder(Folder::Runs).await? {
            histories.entry(name).or_default().push(record);
        }
        let runs = |(name, progress): (String, KeyValue)| {
            let history = histories.remove(&name).unwrap_or_default();
            Ok((name, merge(history, Progress::decode(Some(&progress))?.value, &live)?))
        };
        progress.map(runs).collect()
    }

    /// The live nodes, in order of name.
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>> {
        let member =
            |(_, entry): (String, KeyValue)| Ok((entry.create_revision(), decode(&entry)?.value));
        let members: Vec<(i64, Member)> =
            self.folder(Folder::Nodes).await?.map(member).collect::<Result<_>>()?;
        let status = |(id, member): &(i64, Member)| NodeStatus {
            name: member.name.clone(),
            partitions: share_of(*id, None, members.iter().map(|(id, m)| (*id, m))).len(),
            draining: member.draining,
            functions: member.functions.clone(),
            joined_at: member.joined_at,
        };
        let mut nodes: Vec<NodeStatus> = members.iter().map(status).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    pub(super) async fn job_and_progress(
        &self,
        name: &str,
    ) -> Result<(KeyValue, Option<KeyValue>)> {
        let keys = [Folder::Jobs, Folder::Progress].map(|folder| self.store.keys.key(folder, name));
        let mut entries = self.store.get(keys).await?.into_iter();
        let job = entries.next().flatten().ok_or_else(|| Error::NotFound(name.to_owned()))?;
        Ok((job, entries.next().flatten()))
    }

    /// The live sessions. Read this after the progress that it is to judge.
    async fn live(&self) -> Result<Live> {
        Ok(self.folder(Folder::Nodes).await?.map(|(_, node)| node.create_revision()).collect())
    }

    async fn folder(&self, folder: Folder) -> Result<impl Iterator<Item = (String, KeyValue)>> {
        let keys = &self.store.keys;
        let entries = self.store.list(&keys.folder(folder)).await?.entries;
        Ok(entries.into_iter().map(|entry| (keys.name_in(entry.key()), entry)))
    }
}

impl JobStatus {
    fn new(name: String, job: &KeyValue, progress: Option<&KeyValue>, live: &Live) -> Self {
        let read = || -> Result<(Definition, Progress)> {
            Ok((decode(job)?.value, Progress::decode(progress)?.value))
        };
        match read() {
            Err(error) => Self { name, error: Some(error.to_string()), ..Self::default() },
            Ok((definition, progress)) => Self {
                name,
                error: None,
                paused: definition.paused,
                since: Some(definition.since),
                anchor: definition.anchor(),
                cursor: progress.cursor,
                next_run: definition.next_after(progress.cursor),
                running: progress.running.iter().filter(|run| live.contains(&run.session)).count(),
                waiting: progress.waiting.len(),
                last_state: progress.last_state,
                job: Some(definition.job),
            },
        }
    }
}

fn merge(history: Vec<KeyValue>, mut progress: Progress, live: &Live) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> =
        history.into_iter().map(|record| Ok(decode(&record)?.value)).collect::<Result<_>>()?;
    // No live node may be able to run the job, and so to record the loss.
    for claim in progress.running.iter_mut().filter(|claim| !live.contains(&claim.session)) {
        claim.run.state = RunState::Lost;
    }
    runs.extend(progress.into_open_runs());
    // The sort is stable, so of two views of one run, the history's is kept.
    runs.sort_by_key(Run::identity);
    runs.dedup_by_key(|run| run.identity());
    Ok(runs)
}
