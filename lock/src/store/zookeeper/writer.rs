//! Batching: the requests of every place in one session, as one multi-write with one multi-read
//! sent straight behind it.
//!
//! A multi-write fails as a whole, as when a name has no folder yet. Its requests are then made
//! one by one, side by side.

use std::sync::Arc;

use baton_common::batch::{Batches, Call};
use futures_util::future::{join, join_all, try_join};
use prometheus_client::metrics::counter::Counter;
use zookeeper_client::{
    Acls, Client, CreateMode, Error as ZkError, MultiReadResult, MultiWriteError, MultiWriteResult,
};

use super::{latest_children, or_empty};
use crate::store::ordered::{fly, in_groups};

/// So many of the longest paths still fit in the megabyte that ZooKeeper takes.
const REQUESTS_PER_MULTI: usize = 64;
const MULTIS_IN_FLIGHT: usize = 16;

pub struct Request {
    pub folder: Arc<str>,
    pub step: Step,
}

pub enum Step {
    /// Creates a node whose name starts like this, and lists the folder.
    Create(String),
    /// Looks for a node whose name starts like this.
    Find(String),
    List,
    Delete(String),
}

/// Each step fills in its own part.
#[derive(Default)]
pub struct Done {
    pub created: Option<Created>,
    pub children: Vec<String>,
    pub deleted: bool,
}

pub struct Created {
    pub name: String,
    pub czxid: i64,
}

pub type Outcome = Result<Done, ZkError>;

pub struct Writer {
    pub client: Client,
    pub acls: Acls<'static>,
    /// A node that each multi-write touches. Its creates come back without their `czxid`, which is
    /// this node's new `mzxid`.
    pub stamp: String,
    pub round_trips: Counter,
}

impl Writer {
    pub async fn run(self, requests: Batches<Request, Outcome>) {
        // A search must wait for the create that it is in doubt about.
        let is_search = |request: &Request| matches!(request.step, Step::Find(_));
        let send = |calls, _after_failure| self.send(calls);
        fly(requests, REQUESTS_PER_MULTI * MULTIS_IN_FLIGHT, is_search, send).await;
    }

    async fn send(&self, calls: Vec<Call<Request, Outcome>>) -> bool {
        let groups = in_groups(calls, REQUESTS_PER_MULTI, compete);
        let multis = groups.into_iter().map(|calls| self.answer(calls));
        join_all(multis).await.into_iter().all(|went_well| went_well)
    }

    /// Answers every call, and says whether all succeeded.
    async fn answer(&self, calls: Vec<Call<Request, Outcome>>) -> bool {
        self.round_trips.inc();
        let (requests, replies): (Vec<_>, Vec<_>) =
            calls.into_iter().map(|call| (call.request, call.reply)).unzip();
        let together = if requests.len() > 1 { self.together(&requests).await } else { Ok(None) };
        let outcomes = match together {
            Ok(Some(outcomes)) => outcomes,
            Ok(None) => join_all(requests.iter().map(|request| self.alone(request))).await,
            Err(error) => requests.iter().map(|_| Err(error.clone())).collect(),
        };
        let went_well = outcomes.iter().all(Result::is_ok);
        replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| reply.send(outcome));
        went_well
    }

    /// `None` if they cannot go together or one was refused, so that none applied.
    async fn together(&self, requests: &[Request]) -> Result<Option<Vec<Outcome>>, ZkError> {
        let (mut writes, mut reads) =
            (self.client.new_multi_writer(), self.client.new_multi_reader());
        let ephemeral = CreateMode::EphemeralSequential.with_acls(self.acls);
        for Request { folder, step } in requests {
            let added = match step {
                Step::Create(stem) => writes
                    .add_create(&format!("{folder}/{stem}"), &[], &ephemeral)
                    .and_then(|()| reads.add_get_children(folder)),
                Step::Delete(name) => writes.add_delete(&format!("{folder}/{name}"), None),
                Step::List => reads.add_get_children(folder),
                Step::Find(_) => return Ok(None),
            };
            if added.is_err() {
                return Ok(None);
            }
        }
        if requests.iter().any(|request| matches!(request.step, Step::Create(_))) {
            writes.add_set_data(&self.stamp, &[], None)?;
        }
        match tokio::join!(writes.commit(), reads.commit()) {
            (Err(MultiWriteError::OperationFailed { .. }), _) => Ok(None),
            (written, read) => Ok(Some(share_out(requests, written?, read?))),
        }
    }

    async fn alone(&self, Request { folder, step }: &Request) -> Outcome {
        let client = &self.client;
        let mut done = Done::default();
        match step {
            Step::Create(stem) => return self.create(folder, stem).await,
            Step::List => done.children = or_empty(client.list_children(folder).await)?,
            Step::Find(stem) => {
                // We may have reconnected to a server that has yet to hear of the create.
                let children = latest_children(client, folder).await?;
                if let Some(name) = children.into_iter().find(|name| name.starts_with(stem)) {
                    let stat = client.check_stat(&format!("{folder}/{name}")).await?;
                    done.created = stat.map(|stat| Created { name, czxid: stat.czxid });
                }
            }
            Step::Delete(name) => match client.delete(&format!("{folder}/{name}"), None).await {
                Err(ZkError::NoNode) => {}
                deleted => done.deleted = deleted.map(|()| true)?,
            },
        }
        Ok(done)
    }

    async fn create(&self, folder: &str, stem: &str) -> Outcome {
        let path = format!("{folder}/{stem}");
        let ephemeral = CreateMode::EphemeralSequential.with_acls(self.acls);
        let create = || {
            try_join(self.client.create(&path, &[], &ephemeral), self.client.list_children(folder))
        };
        let ((stat, sequence), children) = match create().await {
            Err(ZkError::NoNode) => {
                // ZooKeeper removes a container by itself once it is empty.
                let container = CreateMode::Container.with_acls(self.acls);
                // The client sends a request as it is called, so these share a round trip.
                match join(self.client.create(folder, &[], &container), create()).await {
                    (_, Err(ZkError::NoNode)) => {
                        self.client.mkdir(folder, &container).await?;
                        create().await?
                    }
                    (_, created) => created?,
                }
            }
            created => created?,
        };
        let created = Created { name: format!("{stem}{sequence}"), czxid: stat.czxid };
        Ok(Done { created: Some(created), children, deleted: false })
    }
}

fn compete(one: &Request, other: &Request) -> bool {
    matches!((&one.step, &other.step), (Step::Create(_), Step::Create(_)))
        && one.folder == other.folder
}

/// Gives each request its part of the two replies.
fn share_out(
    requests: &[Request],
    written: Vec<MultiWriteResult>,
    read: Vec<MultiReadResult>,
) -> Vec<Outcome> {
    let czxid = match written.last() {
        Some(MultiWriteResult::SetData { stat }) => stat.mzxid,
        _ => 0,
    };
    let mut nodes = written.into_iter().filter_map(|result| match result {
        MultiWriteResult::Create { path, .. } => Some(path.rsplit_once('/')?.1.to_owned()),
        _ => None,
    });
    let mut lists = read.into_iter();
    let outcome = |request: &Request| {
        let created = match request.step {
            Step::Delete(_) => return Ok(Done { deleted: true, ..Done::default() }),
            Step::Create(_) => nodes.next().map(|name| Created { name, czxid }),
            Step::List | Step::Find(_) => None,
        };
        let children = match lists.next() {
            Some(MultiReadResult::Children { children }) => children,
            Some(MultiReadResult::Error { err }) => or_empty(Err(err))?,
            _ => return Err(ZkError::RuntimeInconsistent),
        };
        Ok(Done { created, children, deleted: false })
    };
    requests.iter().map(outcome).collect()
}
