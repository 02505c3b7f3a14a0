//! The rates, latencies and charts of a sale, gathered in one pass over its requests.

use hdrhistogram::Histogram;

use crate::judge::{Findings, Level};
use crate::measures::{self, Measures, Outcome};
use crate::run::{Manifest, Micros};
use crate::sale::history::{Answer, Setup, Try};
use crate::summary::Tally;
use crate::timeline::Timeline;
use crate::{Result, text};

/// A second "sold" for one key sells nothing, so it must not count as a sale.
pub const REPLAYED: Outcome = Outcome::refusal("replayed");
/// The chart of stock tells apart this many instants of a run.
const POINTS: Micros = 1_000;

pub struct Figures<'a> {
    setup: &'a Setup,
    measures: Measures,
    grain_us: Micros,
    service_times: Histogram<u64>,
    /// When the first buyer heard "sold out".
    sold_out_us: Option<Micros>,
    /// The latencies of requests sent before then and after, and when the last of the first ended.
    phases: [Histogram<u64>; 2],
    first_phase_end_us: Micros,
    stock: Vec<(Micros, f64)>,
    timeline: Timeline,
    rejected_with: Option<u16>,
}

impl<'a> Figures<'a> {
    pub fn new(setup: &'a Setup, manifest: &Manifest) -> Self {
        let measures = Measures::new(manifest);
        Self {
            setup,
            grain_us: (measures.load.end - measures.load.start) / POINTS + 1,
            service_times: measures::histogram(),
            sold_out_us: None,
            phases: [measures::histogram(), measures::histogram()],
            first_phase_end_us: 0,
            stock: vec![(0, setup.all_items().map(|item| setup.stock_of(item) as f64).sum())],
            timeline: Timeline::new(measures.load.clone()),
            rejected_with: None,
            measures,
        }
    }

    /// Requests must come in the order in which they ended, as the history has them.
    pub fn add(&mut self, row: &Try, is_replay: bool) -> Result<()> {
        let outcome = if is_replay { REPLAYED } else { row.answer.outcome() };
        let latency_us = row.done_us.saturating_sub(row.planned_us);
        self.measures.record(outcome, row.done_us, latency_us);
        measures::record(&mut self.service_times, row.done_us.saturating_sub(row.sent_us));
        self.timeline.mark(row.node.into(), outcome, row.done_us..=row.done_us)?;

        let is_after = self.sold_out_us.is_some_and(|at| row.sent_us >= at);
        measures::record(&mut self.phases[usize::from(is_after)], latency_us);
        if !is_after {
            self.first_phase_end_us = row.done_us;
        }
        match row.answer {
            Answer::Sold if !is_replay => self.take_stock(row.done_us, row.quantity),
            Answer::SoldOut => self.sold_out_us = self.sold_out_us.or(Some(row.done_us)),
            Answer::Rejected => self.rejected_with = Some(row.status),
            _ => {}
        }
        Ok(())
    }

    pub fn into_findings(self) -> Findings {
        let (load, seconds) = (self.measures.load.clone(), self.measures.seconds());
        let between = |from: Micros, to: Micros| to.saturating_sub(from) as f64 / 1e6;
        let (phases, facts) = match self.sold_out_us {
            Some(at) if self.setup.all_items() == (1..=1) && !self.phases[1].is_empty() => (
                vec![
                    Tally::new(
                        "before sell-out",
                        &self.phases[0],
                        between(load.start, self.first_phase_end_us),
                    ),
                    Tally::new("after sell-out", &self.phases[1], between(at, load.end)),
                ],
                vec![("sold out after".to_owned(), text::span(at.saturating_sub(load.start)))],
            ),
            _ => Default::default(),
        };
        let warnings = self.warnings();
        Findings {
            phases,
            facts,
            warnings,
            service_time: self
                .setup
                .rate
                .map(|_| Tally::new("service time", &self.service_times, seconds)),
            levels: vec![Level {
                name: "stock, as buyers were told".to_owned(),
                points: self.stock,
            }],
            timeline: self.timeline,
            ..Findings::new(&self.setup.title, "latency", self.measures)
        }
    }

    fn warnings(&self) -> Vec<String> {
        let driven = self.setup.driven;
        // The few that fell due just as time ran out are no miss.
        let missed = self.setup.rate.filter(|_| driven.unsent > driven.planned / 100 + 1).map(|rate| {
            format!(
                "the rate of {} a second was missed: {} of {} planned requests were never sent, \
                 as every connection was waiting",
                text::number(rate),
                text::count(driven.unsent),
                text::count(driven.planned),
            )
        });
        let rejected = self
            .rejected_with
            .map(|status| format!("the server rejected requests with status {status}"));
        missed.into_iter().chain(rejected).collect()
    }

    fn take_stock(&mut self, at_us: Micros, quantity: u16) {
        let Some(last) = self.stock.last_mut() else { return };
        let left = last.1 - f64::from(quantity);
        if at_us < last.0 + self.grain_us {
            last.1 = left;
        } else {
            self.stock.push((at_us, left));
        }
    }
}
