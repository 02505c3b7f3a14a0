//! What the page shows, and the till that is open. Every list on it has a bound.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use hdrhistogram::Histogram;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;

use super::door::Invitation;
use super::locks::Lock;
use super::session::{JOBS, Session, Terms};
use crate::faults::Fault;
use crate::jobs::live::Mark;
use crate::measures::{self, Kind};
use crate::run::{Micros, micros};
use crate::sale::live::{Receipt, Till};
use crate::verdict::{Check, Verdict};

const SECONDS_KEPT: usize = 60;
const BUYERS_KEPT: usize = 8;
const LONGEST_NAME: usize = 20;

pub struct Board {
    till: Mutex<Arc<Till>>,
    view: Mutex<View>,
    meter: Mutex<Meter>,
    last_reset: Mutex<Instant>,
}

#[derive(Clone, Serialize)]
pub struct View {
    pub invitation: Invitation,
    /// Counts the presses of "Start", and `round` the items of this one.
    pub session: u32,
    pub round: u32,
    pub terms: Terms,
    pub crowd: u32,
    pub total: u64,
    /// As a node last reported it. Below zero, it is oversold.
    pub stock: i64,
    pub seconds: VecDeque<Second>,
    /// The latest buyers who gave a name and got a unit.
    pub buyers: VecDeque<String>,
    pub nodes: Vec<Node>,
    /// None while Redis has not said.
    pub locks: Option<Vec<Lock>>,
    pub jobs: u32,
    pub marks: Vec<Mark>,
    pub sale: Judged,
    pub scheduler: Judged,
    /// The last thing that happened.
    pub news: String,
}

#[derive(Clone, Default, Serialize)]
pub struct Node {
    pub fault: Option<Fault>,
    pub ready: bool,
    /// How many of the scheduler's partition locks it says it holds, if it answers.
    pub partitions: Option<f64>,
}

/// Rates are for a second, and latencies are of every answer given in it.
#[derive(Clone, Serialize)]
pub struct Second {
    sold: f64,
    refused: f64,
    failed: f64,
    p50_us: Micros,
    p99_us: Micros,
}

#[derive(Clone, Serialize)]
pub struct Judged {
    verdict: Verdict,
    checks: Vec<Check>,
}

struct Meter {
    since: Instant,
    /// By [`Kind`].
    counts: [u64; 3],
    latencies: Histogram<u64>,
}

impl Board {
    pub fn new(session: &Session, till: &Arc<Till>, invitation: Invitation) -> Self {
        let view = Mutex::new(View::new(session, invitation));
        let (meter, last_reset) = (Mutex::new(Meter::new()), Mutex::new(Instant::now()));
        Self { till: Mutex::new(Arc::clone(till)), view, meter, last_reset }
    }

    /// Wipes the board for a new session, and sends buyers there.
    pub fn reset(&self, session: &Session, till: Arc<Till>) {
        *self.last_reset.lock() = Instant::now();
        self.open(till);
        let mut view = self.view();
        let fresh = View::new(session, view.invitation.clone());
        *view = View { session: view.session + 1, crowd: view.crowd, ..fresh };
    }

    pub fn open(&self, till: Arc<Till>) {
        *self.till.lock() = till;
    }

    pub fn till(&self) -> Arc<Till> {
        Arc::clone(&self.till.lock())
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock()
    }

    pub fn tell(&self, news: impl Into<String>) {
        self.view().news = news.into();
    }

    /// Leaves out a purchase that was asked of an earlier session.
    pub fn count(&self, receipt: &Receipt, buyer: Option<&str>) {
        if receipt.latency_us > micros(self.last_reset.lock().elapsed()) {
            return;
        }
        let mut meter = self.meter.lock();
        meter.counts[receipt.outcome.kind as usize] += 1;
        measures::record(&mut meter.latencies, receipt.latency_us);
        drop(meter);
        if let Some(name) = buyer.filter(|_| receipt.outcome.kind == Kind::Work) {
            let buyers = &mut self.view().buyers;
            buyers.push_front(name.chars().take(LONGEST_NAME).collect());
            buyers.truncate(BUYERS_KEPT);
        }
    }

    /// Ends the second that is being counted.
    pub fn tick(&self) {
        let Meter { since, counts, latencies } =
            std::mem::replace(&mut *self.meter.lock(), Meter::new());
        let [sold, refused, failed] = counts.map(|n| n as f64 / since.elapsed().as_secs_f64());
        let [p50_us, p99_us] = [0.5, 0.99].map(|quantile| latencies.value_at_quantile(quantile));
        let seconds = &mut self.view().seconds;
        seconds.push_front(Second { sold, refused, failed, p50_us, p99_us });
        seconds.truncate(SECONDS_KEPT);
    }
}

impl View {
    fn new(session: &Session, invitation: Invitation) -> Self {
        let total = session.terms.total();
        Self {
            invitation,
            session: 1,
            round: 1,
            terms: session.terms,
            crowd: 0,
            total,
            stock: total.cast_signed(),
            seconds: VecDeque::new(),
            buyers: VecDeque::new(),
            nodes: vec![Node { ready: true, ..Node::default() }; session.nodes()],
            locks: None,
            jobs: JOBS,
            marks: Vec::new(),
            sale: Judged::new(),
            scheduler: Judged::new(),
            news: String::new(),
        }
    }
}

impl Judged {
    fn new() -> Self {
        Self { verdict: Verdict::Inconclusive, checks: Vec::new() }
    }

    /// A violation stays until the next session, even once its evidence has been let go.
    pub fn update(&mut self, mut checks: Vec<Check>) {
        for earlier in self.checks.drain(..).filter(|check| check.violations > 0) {
            match checks.iter_mut().find(|check| check.name == earlier.name) {
                Some(check) if check.violations == 0 => *check = earlier,
                Some(_) => {}
                None => checks.push(earlier),
            }
        }
        *self = Self { verdict: Verdict::of(&checks), checks };
    }
}

impl Meter {
    fn new() -> Self {
        Self { since: Instant::now(), counts: [0; 3], latencies: measures::histogram() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Counterexample;

    #[test]
    fn a_violation_outlives_its_evidence() {
        let (mut judged, mut broken) = (Judged::new(), Check::new("once"));
        broken.violated(|| Counterexample::new("twice"));
        judged.update(vec![broken]);
        for later in [Check::new("once"), Check::unmade("other", "unreadable")] {
            judged.update(vec![later]);
            assert_eq!(judged.verdict, Verdict::Fail);
        }
    }
}
