//! The live line on a terminal. It draws nothing when standard error is not one.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

use crate::measures::{Kind, Outcome};
use crate::text;

pub(super) struct Progress {
    bar: ProgressBar,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    work_name: OnceLock<&'static str>,
    work: AtomicU64,
    refused: AtomicU64,
    failed: AtomicU64,
}

impl Progress {
    pub fn start(workload: &'static str) -> Self {
        let counts = Arc::new(Counts::default());
        let shown = Arc::clone(&counts);
        let style =
            ProgressStyle::with_template("{spinner} {prefix} {elapsed:>3}  {counts}{wide_msg}")
                .expect("the template is valid")
                .with_key("counts", move |_: &ProgressState, line: &mut dyn Write| {
                    shown.write(line)
                });
        let bar = ProgressBar::new_spinner()
            .with_style(style)
            .with_prefix(workload)
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(125));
        }
        Self { bar, counts }
    }

    pub fn count(&self, outcome: Outcome) {
        let counter = match outcome.kind {
            Kind::Work => {
                self.counts.work_name.get_or_init(|| outcome.name);
                &self.counts.work
            }
            Kind::Refusal => &self.counts.refused,
            Kind::Failure => &self.counts.failed,
        };
        counter.fetch_add(1, Relaxed);
    }

    pub fn answers(&self) -> u64 {
        self.counts.work.load(Relaxed) + self.counts.refused.load(Relaxed)
    }

    pub fn stage(&self, what: String) {
        self.bar.set_message(what);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

impl Counts {
    fn write(&self, line: &mut dyn Write) {
        let work = self.work_name.get().copied().unwrap_or_default();
        let counters = [(&self.work, work), (&self.refused, "refused"), (&self.failed, "failed")];
        for (counter, name) in counters {
            let count = counter.load(Relaxed);
            if count > 0 {
                let _ = write!(line, "{} {name}  ", text::count(count));
            }
        }
    }
}
