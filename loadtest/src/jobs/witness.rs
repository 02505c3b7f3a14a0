//! The HTTP server that every job calls, so that runs are counted by someone other than the
//! scheduler. A request is a run: it starts on arrival and ends with the reply or a hang-up.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::check::RAN;
use super::history::Start;
use crate::run::Run;
use crate::trap::Trap;

pub(super) struct Witness {
    pub run: Run,
    /// Given each run as it ends.
    pub record: Box<dyn Fn(&Start) + Send + Sync>,
    pub names: Names,
    pub work: Duration,
    pub trap: Trap,
}

/// Turns the names of jobs and nodes into the numbers that the history keeps.
pub(super) struct Names {
    job_prefix: String,
    nodes: Mutex<Vec<String>>,
}

impl Witness {
    pub async fn serve(self: Arc<Self>, listener: TcpListener, shutdown: CancellationToken) {
        let routes = Router::new().fallback(observe).with_state(self);
        baton_common::http::serve(listener, routes, shutdown).await;
    }

    fn read(&self, headers: &HeaderMap) -> Option<Start> {
        let (began_us, now) = (self.run.clock().now(), Timestamp::now());
        let due: Timestamp = header(headers, "baton-scheduled-at")?;
        Some(Start {
            job: self.names.job_number(&header::<String>(headers, "baton-job")?)?,
            due_unix_us: due.as_microsecond(),
            attempt: header(headers, "baton-attempt")?,
            node: self.names.node_number(&header::<String>(headers, "baton-node")?),
            token: header(headers, "baton-token"),
            late_us: now.as_microsecond() - due.as_microsecond(),
            began_us,
            ended_us: began_us,
            answered: false,
        })
    }
}

impl Names {
    pub fn new(run_name: &str, nodes: Vec<String>) -> Self {
        Self { job_prefix: format!("{run_name}-"), nodes: Mutex::new(nodes) }
    }

    pub fn job(&self, number: usize) -> String {
        format!("{}{number}", self.job_prefix)
    }

    /// `None` for a job that is not one of ours.
    pub fn job_number(&self, name: &str) -> Option<usize> {
        name.strip_prefix(&self.job_prefix)?.parse().ok()
    }

    /// A node that joins during the run gets the next number.
    pub fn node_number(&self, name: &str) -> usize {
        let mut nodes = self.nodes.lock();
        nodes.iter().position(|known| known == name).unwrap_or_else(|| {
            nodes.push(name.to_owned());
            nodes.len() - 1
        })
    }

    pub fn nodes(&self) -> Vec<String> {
        self.nodes.lock().clone()
    }
}

async fn observe(State(witness): State<Arc<Witness>>, headers: HeaderMap) -> StatusCode {
    let Some(start) = witness.read(&headers) else { return StatusCode::BAD_REQUEST };
    witness.run.count(RAN);
    let mut seen = Seen { witness: &witness, start };
    witness.trap.pass(seen.start.node).await;
    if !witness.work.is_zero() {
        tokio::time::sleep(witness.work).await;
    }
    seen.start.answered = true;
    StatusCode::NO_CONTENT
}

/// Records a run when dropped, since a hang-up cancels the handler.
struct Seen<'a> {
    witness: &'a Witness,
    start: Start,
}

impl Drop for Seen<'_> {
    fn drop(&mut self) {
        self.start.ended_us = self.witness.run.clock().now();
        (self.witness.record)(&self.start);
    }
}

fn header<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()?.parse().ok()
}
