//! A fresh etcd, with its default limits and compaction on, and scheduler nodes of one design.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use baton_scheduler::{Action, Client, Job, Schedule};
use baton_testbed::{Etcd, Process, Usage, free_addr, temp_dir};
use jiff::Timestamp;
use tempfile::TempDir;

use super::witness::{self, Start};
use crate::{Error, Result, http, stack};

/// Three sets of 64: one for commands and requests, and one for each of the two functions.
const PARTITIONS: f64 = 3.0 * 64.0;
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Cluster<Store = Etcd> {
    pub nodes: Vec<Node>,
    pub etcd: Store,
    pub client: Client,
    url: String,
    folder: TempDir,
    strategy: String,
    lease_ttl: Duration,
}

pub(super) struct Node {
    pub process: Process,
    addr: SocketAddr,
    http: http::Client,
}

/// Jobs of one period, spread evenly over it, so that occurrences arrive at a steady rate.
pub(super) struct Load {
    pub jobs: u32,
    pub period: Duration,
    /// When the first job is first due.
    pub begins: Timestamp,
}

impl Cluster {
    pub async fn start(strategy: &str, nodes: usize, lease_ttl: Duration) -> Result<Self> {
        let etcd = Etcd::start().await?;
        Self::on(etcd.url(), etcd, strategy, nodes, lease_ttl).await
    }

    /// What the nodes have used between them, and what etcd has.
    pub fn usage(&self) -> [Usage; 2] {
        let mut nodes = Usage::default();
        for node in self.nodes.iter().filter_map(|node| node.process.usage()) {
            nodes.cpu += node.cpu;
            nodes.resident_bytes += node.resident_bytes;
        }
        [nodes, self.etcd.usage().unwrap_or_default()]
    }
}

impl<Store> Cluster<Store> {
    /// Starts nodes on any etcd, at `url`.
    pub async fn on(
        url: String,
        etcd: Store,
        strategy: &str,
        nodes: usize,
        lease_ttl: Duration,
    ) -> Result<Self> {
        let client =
            Client::connect(&url.parse().map_err(Error::setup)?).await.map_err(Error::setup)?;
        let (strategy, folder) = (strategy.to_owned(), temp_dir().map_err(Error::setup)?);
        let mut cluster =
            Self { nodes: Vec::new(), etcd, client, url, folder, strategy, lease_ttl };
        for index in 0..nodes {
            cluster.nodes.push(cluster.launch(index).await?);
        }
        cluster.settled().await?;
        Ok(cluster)
    }

    pub async fn launch(&self, index: usize) -> Result<Node> {
        let addr = free_addr();
        let args = [
            "bench-scheduler".to_owned(),
            self.notes(index).display().to_string(),
            format!("--etcd={}", self.url),
            "node".to_owned(),
            format!("--name={}", stack::node_name(index)),
            format!("--listen={addr}"),
            format!("--lease-ttl={}s", self.lease_ttl.as_secs()),
            format!("--strategy={}", self.strategy),
            "--allow-unsafe".to_owned(),
        ];
        Ok(Node { process: stack::launch(args, addr).await?, addr, http: http::Client::new(None) })
    }

    /// Waits until each node owns its even share of the partitions.
    pub async fn settled(&self) -> Result<()> {
        if self.strategy == super::TEXTBOOK {
            return Ok(());
        }
        let (since, share) = (std::time::Instant::now(), PARTITIONS / self.nodes.len() as f64);
        for node in &self.nodes {
            while (node.metric("scheduler_partitions_owned").await? - share).abs() >= 3.0 {
                if since.elapsed() > PATIENCE {
                    return Err(Error::Setup("the nodes did not share out the partitions".into()));
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        Ok(())
    }

    /// Saves a load that begins once the nodes have had time to take it in.
    pub async fn load(&self, jobs: u32, period: Duration, function: &str) -> Result<Load> {
        let lead = Duration::from_millis(300) + Duration::from_micros(100) * jobs;
        let begins = Timestamp::from_millisecond((Timestamp::now() + lead).as_millisecond());
        let load = Load { jobs, period, begins: begins.map_err(Error::setup)? };
        let job = |job: u32| {
            let schedule = Schedule::Every { period, anchor: Some(load.first_due(job)) };
            Job::new(job.to_string(), schedule, Action::Function(function.to_owned()))
        };
        self.client.save((0..jobs).map(job).collect()).await.map_err(Error::setup)?;
        Ok(load)
    }

    /// The starts on one node so far, through all its restarts.
    pub fn starts_on(&self, index: usize) -> Result<Vec<Start>> {
        witness::read(&self.notes(index)).map_err(Error::setup)
    }

    /// Every start so far, in order of job, occurrence and time.
    pub async fn starts(&self) -> Result<Vec<Start>> {
        tokio::time::sleep(2 * witness::FLUSH_EVERY).await;
        let each = (0..self.nodes.len()).map(|index| self.starts_on(index));
        let mut starts = each.collect::<Result<Vec<_>>>()?.concat();
        starts.sort_unstable();
        Ok(starts)
    }

    fn notes(&self, index: usize) -> PathBuf {
        self.folder.path().join(format!("starts-{index}"))
    }
}

impl Node {
    pub async fn metric(&self, name: &str) -> Result<f64> {
        stack::metric_at(&self.http, self.addr, name).await
    }
}

impl Load {
    /// How many occurrences fall due from `from` until just before `to`.
    pub fn due_between(&self, from: Timestamp, to: Timestamp) -> usize {
        let before = |time: Timestamp, job| {
            let since_first = time.duration_since(self.first_due(job)).as_micros().max(0);
            since_first.unsigned_abs().div_ceil(self.period.as_micros()) as usize
        };
        (0..self.jobs).map(|job| before(to, job) - before(from, job)).sum()
    }

    fn first_due(&self, job: u32) -> Timestamp {
        self.begins + Duration::from_millis((self.period * job / self.jobs).as_millis() as u64)
    }
}

pub(super) async fn sleep_until(time: Timestamp) {
    tokio::time::sleep(time.duration_since(Timestamp::now()).try_into().unwrap_or_default()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_steady_from_its_beginning() {
        let at = |ms| Timestamp::from_millisecond(ms).unwrap();
        let load = Load { jobs: 100, period: Duration::from_secs(1), begins: at(5000) };
        assert_eq!(load.due_between(at(0), at(5000)), 0);
        assert_eq!(load.due_between(at(0), at(5001)), 1);
        assert_eq!(load.due_between(at(5500), at(8000)), 250);
    }
}
