//! What a suite says: a case, its targets, and the figures of one run.

use serde::Serialize;

use crate::text;

/// One comparison.
pub struct Case {
    pub(super) name: String,
    pub(super) title: String,
    pub(super) targets: Vec<Target>,
    pub(super) once: bool,
    pub(super) on_request: bool,
}

/// A bound on one contender's median, alone or as a ratio to another's.
pub struct Target {
    metric: String,
    ours: String,
    peer: Option<String>,
    least: Option<f64>,
    most: Option<f64>,
}

/// The figures of one run of one contender, as metric and value.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Sample(pub(super) Vec<(String, f64)>);

/// A target, held against what was measured.
#[derive(Debug, Serialize)]
pub struct Judged {
    /// The metric, and whose.
    pub what: String,
    /// The bound, in words.
    pub wanted: String,
    /// The figure or ratio.
    pub measured: f64,
    /// The same, as text.
    #[serde(skip)]
    pub shown: String,
    /// Whether it is within the bound.
    pub met: bool,
}

impl Case {
    /// A case with a short name for `--case`, and a title for people.
    pub fn new(name: impl Into<String>, title: impl Into<String>) -> Self {
        let (name, title) = (name.into(), title.into());
        Self { name, title, targets: Vec::new(), once: false, on_request: false }
    }

    /// Adds a target.
    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    /// Runs one round, whatever `--rounds` says.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    /// Runs only when `--case` names it, because it is long.
    pub fn on_request(self) -> Self {
        Self { on_request: true, ..self }
    }
}

impl Target {
    /// `ours` has at least `ratio` times the figure of `peer`.
    pub fn at_least(metric: &str, ours: &str, ratio: f64, peer: &str) -> Self {
        Self { peer: Some(peer.to_owned()), ..Self::over(metric, ours, ratio) }
    }

    /// `ours` has at most `ratio` times the figure of `peer`.
    pub fn at_most(metric: &str, ours: &str, ratio: f64, peer: &str) -> Self {
        Self { peer: Some(peer.to_owned()), ..Self::under(metric, ours, ratio) }
    }

    /// The figure of `ours` differs from that of `peer` by at most this fraction.
    pub fn within(metric: &str, ours: &str, fraction: f64, peer: &str) -> Self {
        Self { most: Some(1.0 + fraction), ..Self::at_least(metric, ours, 1.0 - fraction, peer) }
    }

    /// The figure of `ours` is at least `bound`.
    pub fn over(metric: &str, ours: &str, bound: f64) -> Self {
        Self {
            metric: metric.to_owned(),
            ours: ours.to_owned(),
            peer: None,
            least: Some(bound),
            most: None,
        }
    }

    /// The figure of `ours` is at most `bound`.
    pub fn under(metric: &str, ours: &str, bound: f64) -> Self {
        Self { least: None, most: Some(bound), ..Self::over(metric, ours, bound) }
    }

    /// The contenders that must have run for this to be judged.
    pub(super) fn needs(&self) -> impl Iterator<Item = &String> {
        [&self.ours].into_iter().chain(&self.peer)
    }

    /// A figure that was never reported misses its target.
    pub(super) fn judge(&self, median: impl Fn(&str, &str) -> Option<f64>) -> Judged {
        let Self { metric, ours, peer, least, most } = self;
        let of = |contender: &str| median(contender, metric).unwrap_or(f64::NAN);
        let (what, measured, unit) = match peer {
            Some(peer) => (format!("{metric}, {ours} / {peer}"), of(ours) / of(peer), "x"),
            None => (format!("{metric}, {ours}"), of(ours), ""),
        };
        let bounds = [("≥", least), ("≤", most)].into_iter();
        let wanted = bounds.filter_map(|(sign, bound)| Some(format!("{sign} {}{unit}", (*bound)?)));
        Judged {
            what,
            wanted: wanted.collect::<Vec<_>>().join(", "),
            measured,
            shown: format!("{}{unit}", text::number(measured)),
            met: least.is_none_or(|least| measured >= least)
                && most.is_none_or(|most| measured <= most),
        }
    }
}

impl Sample {
    /// No figures yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a figure. The metric's name, unit included, heads its column.
    pub fn with(mut self, metric: impl Into<String>, value: f64) -> Self {
        self.0.push((metric.into(), value));
        self
    }

    pub(super) fn get(&self, metric: &str) -> Option<f64> {
        self.0.iter().find(|(name, _)| name == metric).map(|&(_, value)| value)
    }
}

impl Judged {
    pub(super) fn word(&self) -> &'static str {
        if self.met { "met" } else { "missed" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_only_by_a_figure_within_its_bound() {
        let median = |contender: &str, metric: &str| {
            (metric == "rate").then_some(if contender == "ours" { 30.0 } else { 20.0 })
        };
        let met = |target: Target| target.judge(median).met;
        assert!(met(Target::at_least("rate", "ours", 1.5, "peer")));
        assert!(!met(Target::at_least("rate", "ours", 1.6, "peer")));
        assert!(!met(Target::at_most("rate", "ours", 1.4, "peer")));
        assert!(met(Target::within("rate", "ours", 0.5, "peer")));
        assert!(!met(Target::within("rate", "peer", 0.25, "ours")));
        assert!(met(Target::under("rate", "ours", 30.0)));
        assert!(!met(Target::under("never reported", "ours", 30.0)));
    }
}
