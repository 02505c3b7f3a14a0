//! Jobs with no end, judged as they run by the same witness and the same checks.
//!
//! Only the last [`WINDOW_PERIODS`] occurrences of each job are kept, so a run that is repeated
//! later than that goes unnoticed. Occurrences are judged as far as the scheduler's records reach:
//! one that has stopped altogether shows as a timeline that stops, not as a violation.

use std::sync::Arc;
use std::time::Duration;

use baton_scheduler::Client;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::history::{Plan, RunRecord, Saved, Start, State};
use super::witness::{Names, Witness};
use super::{Config, check, ledger, setup};
use crate::faults::Fault;
use crate::run::{Options, Run, Workload};
use crate::scratch::Scratch;
use crate::stack::Stack;
use crate::trap::Trap;
use crate::verdict::Check;
use crate::{Error, Result, judge};

/// Fewer than the scheduler keeps records of.
const WINDOW_PERIODS: i64 = 90;

/// etcd, the scheduler nodes, and their jobs.
pub struct Live {
    pub stack: Stack,
    client: Client,
    witness: Arc<Witness>,
    plan: Plan,
    starts: Arc<Mutex<Vec<Start>>>,
    _serving: DropGuard,
}

/// One mark on the timeline.
#[derive(Clone, Serialize)]
pub struct Mark {
    pub job: usize,
    pub node: usize,
    pub token: Option<u64>,
    pub from_unix_ms: i64,
    pub to_unix_ms: i64,
    /// `ran`, `repeated`, `lost` or `skipped`.
    pub outcome: &'static str,
}

impl Live {
    /// Any node can be killed, paused or cut off afterwards.
    pub async fn start(config: Config) -> Result<Self> {
        config.validate()?;
        let options = Options { scripted: vec![Fault::Partition], ..config.options.clone() };
        let run = Run::begin(Workload::Jobs, &options, &Fault::ALL, config.flags())?;
        run.clear_progress();
        let (stack, url) = setup::stack(&run, &config, &mut Scratch::new()).await?;
        let client = Client::connect(&url).await.map_err(Error::setup)?;

        let (listener, witness_url) = setup::witness_address(&config)?;
        let starts = Arc::<Mutex<Vec<Start>>>::default();
        let seen = Arc::clone(&starts);
        let witness = Arc::new(Witness {
            run: run.clone(),
            record: Box::new(move |start| seen.lock().push(start.clone())),
            names: Names::new("job", setup::node_names(&config, &client).await?),
            work: config.work,
            trap: Trap::default(),
        });
        let shutdown = CancellationToken::new();
        tokio::spawn(Arc::clone(&witness).serve(listener, shutdown.clone()));
        let _serving = shutdown.drop_guard();
        let plan = setup::add_jobs(&run, &config, &client, &witness.names, &witness_url).await?;
        Ok(Self { stack, client, witness, plan, starts, _serving })
    }

    /// Judges the recent past, and says what happened in it.
    pub async fn examine(&self) -> Result<(Vec<Check>, Vec<Mark>)> {
        let now_us = Timestamp::now().as_microsecond();
        let since_us = window_start(&self.plan, now_us);
        self.starts.lock().retain(|start| start.due_unix_us >= since_us);
        // Records first: the witness notes a run before the scheduler can record its success.
        let mut records = ledger::read(&self.client, &self.witness.names).await?;
        records.retain(|record| record.through_unix_us >= since_us);
        let mut starts = self.starts.lock().clone();
        starts.retain(|start| start.due_unix_us >= since_us);

        let (plan, faults) = (self.plan.clone(), self.stack.faults_so_far());
        let mut saved = Saved { plan, starts, records, faults };
        let mut checks = checks_so_far(&mut saved, now_us, self.stack.run().options().ttl);
        judge::add_faults(&mut checks, &saved.faults);
        Ok((checks, marks(saved)))
    }
}

fn window_start(plan: &Plan, now_us: i64) -> i64 {
    now_us - WINDOW_PERIODS * plan.every_us
}

/// Narrows the plan to what is in the window and has settled, and judges that.
fn checks_so_far(saved: &mut Saved, now_us: i64, ttl: Duration) -> Vec<Check> {
    let Saved { plan, records, .. } = saved;
    let (since_us, every_us) = (window_start(plan, now_us), plan.every_us);
    let all_begun_us = plan.first_due_unix_us.iter().copied().max().unwrap_or(now_us);
    for first in &mut plan.first_due_unix_us {
        *first = (since_us + (*first - since_us).rem_euclid(every_us)).max(*first);
    }
    plan.last_due_unix_us = (now_us - 2 * every_us).min(settled_through(plan, records));
    // One stuck job holds the horizon back for all, and then nothing new is being judged.
    let patience_us = 2 * every_us + 3 * ttl.as_micros() as i64;
    let is_stuck = plan.last_due_unix_us.max(all_begun_us) < now_us - patience_us;
    let stuck = || Check::unmade("the records are up to date", "a job has no recent result");
    check::checks(saved).into_iter().chain(is_stuck.then(stuck)).collect()
}

/// The latest instant up to which the records of every job are final.
fn settled_through(plan: &Plan, records: &[RunRecord]) -> i64 {
    let of_job = |job: usize| {
        let records = || records.iter().filter(move |record| record.job == job);
        let running = records().filter(|record| record.state == State::Running);
        let latest = records().map(|record| record.through_unix_us).max().unwrap_or(i64::MIN);
        running.map(|record| record.due_unix_us - 1).fold(latest, i64::min)
    };
    let jobs = (0..plan.first_due_unix_us.len()).filter(|_| !plan.textbook);
    jobs.map(of_job).min().unwrap_or(i64::MAX)
}

fn marks(Saved { mut starts, records, .. }: Saved) -> Vec<Mark> {
    let mut marks = Vec::new();
    starts.sort_by_key(|start| (start.attempt(), start.began_us));
    for repeats in starts.chunk_by(|a, b| a.attempt() == b.attempt()) {
        marks.extend(repeats.iter().enumerate().map(|(nth, start)| {
            let from_us = start.due_unix_us + start.late_us;
            Mark {
                job: start.job,
                node: start.node,
                token: start.token,
                from_unix_ms: from_us / 1000,
                to_unix_ms: from_us.saturating_add_unsigned(start.ended_us - start.began_us) / 1000,
                outcome: if nth == 0 { "ran" } else { "repeated" },
            }
        }));
    }
    let unrun =
        records.iter().filter(|record| matches!(record.state, State::Lost | State::Skipped));
    marks.extend(unrun.map(|record| Mark {
        job: record.job,
        node: record.node,
        token: None,
        from_unix_ms: record.due_unix_us / 1000,
        to_unix_ms: record.through_unix_us / 1000,
        outcome: record.state.in_words(),
    }));
    marks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::check::tests::{SECOND, faultless};
    use crate::verdict::Verdict::{self, Inconclusive, Pass};

    /// The job's last result is that of second 3, and the TTL is 2 s.
    fn verdict_at(second: i64, change: fn(&mut Saved)) -> Verdict {
        let mut saved = faultless();
        change(&mut saved);
        Verdict::of(&checks_so_far(&mut saved, second * SECOND, Duration::from_secs(2)))
    }

    #[test]
    fn a_job_with_no_result_for_three_ttls_makes_the_verdict_inconclusive() {
        let gone_quiet = |_: &mut Saved| {};
        assert_eq!([11, 12].map(|now| verdict_at(now, gone_quiet)), [Pass, Inconclusive]);
        let never_ends = |run: &mut Saved| run.records[1].state = State::Running;
        assert_eq!([9, 10].map(|now| verdict_at(now, never_ends)), [Pass, Inconclusive]);
        let another_never_ran = |run: &mut Saved| run.plan.first_due_unix_us.push(SECOND);
        assert_eq!([9, 10].map(|now| verdict_at(now, another_never_ran)), [Pass, Inconclusive]);
    }
}
