//! What each node did when, at the grain of a chart. Its size does not depend on how much was done.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use crate::measures::Outcome;
use crate::run::Micros;
use crate::{Error, Result};

/// How many instants of a run are told apart.
const CELLS: usize = 500;
/// No run has so many, so a history that says so is damaged.
pub const MOST_NODES: usize = 1024;

pub struct Timeline {
    load: Range<Micros>,
    /// For each outcome and node, whether it was seen in each cell.
    rows: BTreeMap<(Outcome, usize), [bool; CELLS]>,
}

impl Timeline {
    /// `load` must not be empty.
    pub fn new(load: Range<Micros>) -> Self {
        Self { load, rows: BTreeMap::new() }
    }

    /// Notes a run, a hold or an answer. What falls outside the load is shown at its edge.
    pub fn mark(
        &mut self,
        node: usize,
        outcome: Outcome,
        when: RangeInclusive<Micros>,
    ) -> Result<()> {
        if node >= MOST_NODES {
            return Err(Error::History(format!("no run has a node numbered {node}")));
        }
        let (first, last) = (self.cell(*when.start()), self.cell(*when.end()));
        let row = self.rows.entry((outcome, node)).or_insert([false; CELLS]);
        row[first..=last.max(first)].fill(true);
        Ok(())
    }

    /// Each unbroken stretch of one outcome on one node, in order of outcome.
    pub fn stretches(&self) -> Vec<(Outcome, usize, Range<Micros>)> {
        let mut stretches = Vec::new();
        for (&(outcome, node), row) in &self.rows {
            let mut next = 0;
            for alike in row.chunk_by(bool::eq) {
                let when = self.start_of(next)..self.start_of(next + alike.len());
                stretches.extend(alike[0].then_some((outcome, node, when)));
                next += alike.len();
            }
        }
        stretches
    }

    fn cell(&self, at_us: Micros) -> usize {
        let Range { start, end } = self.load;
        ((at_us.clamp(start, end - 1) - start) * CELLS as Micros / (end - start)) as usize
    }

    fn start_of(&self, cell: usize) -> Micros {
        self.load.start + (self.load.end - self.load.start) * cell as Micros / CELLS as Micros
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_that_touch_are_joined_and_a_rare_outcome_is_kept_apart() {
        let (ran, lost) = (Outcome::work("ran"), Outcome::failure("lost"));
        let mut timeline = Timeline::new(1_000..6_000);
        for (outcome, when) in [(lost, 1_500..=1_500), (ran, 0..=1_999), (ran, 2_000..=2_499)] {
            timeline.mark(0, outcome, when).unwrap();
        }
        timeline.mark(0, ran, 9_000..=9_500).unwrap();
        let expected = [(ran, 0, 1_000..2_500), (ran, 0, 5_990..6_000), (lost, 0, 1_500..1_510)];
        assert_eq!(timeline.stretches(), expected);
    }
}
