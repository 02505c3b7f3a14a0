//! Copies the scheduler's run records into the history before the scheduler prunes them.

use std::collections::HashMap;
use std::time::Duration;

use baton_scheduler::{Client, RunState};
use tokio::time::{Instant, sleep};

use super::history::{Attempt, Plan, RunRecord, State};
use super::witness::Names;
use crate::run::Table;
use crate::{Error, Result};

/// Records are kept for this long, or for this many runs, and read four times as often.
const KEPT_FOR: Duration = Duration::from_secs(60);
const FEWEST_KEPT: u32 = 100;

pub(super) struct Ledger<'a> {
    client: &'a Client,
    names: &'a Names,
    table: Table<RunRecord>,
    /// The last reading. Only what has changed since is written.
    seen: HashMap<Attempt, RunRecord>,
}

/// How many records a job that runs this often must keep.
pub(super) fn records_kept(every: Duration) -> u32 {
    (KEPT_FOR.div_duration_f64(every) as u32).max(FEWEST_KEPT)
}

/// The records that the scheduler has of our jobs now.
pub(super) async fn read(client: &Client, names: &Names) -> Result<Vec<RunRecord>> {
    let mut records = Vec::new();
    for (name, runs) in client.all_runs().await.map_err(Error::setup)? {
        let Some(job) = names.job_number(&name) else { continue };
        records.extend(runs.iter().map(|run| record(names, job, run)));
    }
    Ok(records)
}

impl<'a> Ledger<'a> {
    pub fn new(client: &'a Client, names: &'a Names, table: Table<RunRecord>) -> Self {
        Self { client, names, table, seen: HashMap::new() }
    }

    /// Reads until dropped. A reading that a fault spoils is made up for by the next.
    pub async fn follow(&mut self, every: Duration) {
        loop {
            sleep(every * records_kept(every) / 4).await;
            if let Err(error) = self.read().await {
                tracing::debug!(%error, "cannot read the run records");
            }
        }
    }

    /// Reads until every planned occurrence has its final record. A scheduler that is behind is
    /// waited for while it gains. After `patience` with no gain, the checks say what is missing.
    pub async fn settle(mut self, plan: &Plan, patience: Duration) -> Result<()> {
        let (mut fewest_open, mut deadline) = (u64::MAX, Instant::now() + patience);
        loop {
            let read = self.read().await;
            let open = self.open_occurrences(plan);
            if open < fewest_open {
                (fewest_open, deadline) = (open, Instant::now() + patience);
            }
            if (read.is_ok() && open == 0) || Instant::now() >= deadline {
                return read.and(self.table.finish());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn read(&mut self) -> Result<()> {
        let mut reading = HashMap::new();
        for record in read(self.client, self.names).await? {
            if self.seen.get(&record.attempt()) != Some(&record) {
                self.table.push(&record);
            }
            reading.insert(record.attempt(), record);
        }
        self.seen = reading;
        Ok(())
    }

    /// How many planned occurrences are running, or have no record yet.
    fn open_occurrences(&self, plan: &Plan) -> u64 {
        let (mut running, mut next_due) = (0, plan.first_due_unix_us.clone());
        for record in self.seen.values() {
            let is_planned = record.due_unix_us <= plan.last_due_unix_us;
            running += u64::from(is_planned && record.state == State::Running);
            if let Some(next) = next_due.get_mut(record.job) {
                *next = (record.through_unix_us + plan.every_us).max(*next);
            }
        }
        let unrecorded = |next: i64| (plan.last_due_unix_us - next).div_euclid(plan.every_us) + 1;
        running + next_due.into_iter().map(|next| unrecorded(next).max(0) as u64).sum::<u64>()
    }
}

fn record(names: &Names, job: usize, run: &baton_scheduler::Run) -> RunRecord {
    RunRecord {
        job,
        due_unix_us: run.scheduled_at.as_microsecond(),
        through_unix_us: run.skipped_through.unwrap_or(run.scheduled_at).as_microsecond(),
        attempt: run.attempt,
        node: names.node_number(&run.node),
        token: run.token.unwrap_or_default(),
        state: match run.state {
            RunState::Running => State::Running,
            RunState::Succeeded => State::Succeeded,
            RunState::Failed => State::Failed,
            RunState::TimedOut => State::TimedOut,
            RunState::Lost => State::Lost,
            RunState::Skipped => State::Skipped,
        },
    }
}
