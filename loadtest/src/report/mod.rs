//! A judged run as people and tools read it: in a terminal, in a browser, and as files.

mod charts;
mod page;
pub mod terminal;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::judge::Findings;
use crate::measures::Measures;
use crate::run::Manifest;
use crate::summary::Summary;
use crate::{Error, Result};

/// Writes `summary.json`, `latency.hlog` and `report.html` into the run's folder.
pub(crate) fn write(summary: &Summary, findings: &Findings, manifest: &Manifest) -> Result<()> {
    write_pair(&summary.folder, summary, &page::Page::new(summary, findings)?)?;
    write_latency_log(&summary.folder, &findings.measures, manifest)
}

/// Writes one result twice: as `summary.json` and as `report.html`.
pub(crate) fn write_pair(
    folder: &Path,
    summary: &impl serde::Serialize,
    page: &impl askama::Template,
) -> Result<()> {
    let (json, html) = (serde_json::to_string_pretty(summary)?, page.render());
    let html = html.map_err(Error::setup)?;
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(folder.join("summary.json"), json + "\n"))
        .and_then(|()| fs::write(folder.join("report.html"), html))
        .map_err(|cause| Error::History(format!("cannot write in {}: {cause}", folder.display())))
}

/// One untagged histogram for each interval, which every HdrHistogram tool reads by default, and
/// one tagged with each outcome.
fn write_latency_log(folder: &Path, measures: &Measures, manifest: &Manifest) -> Result<()> {
    let origin = Duration::from_micros(manifest.origin_unix_us.try_into().unwrap_or_default());
    let mut file = BufWriter::new(File::create(folder.join("latency.hlog"))?);
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("Values are in microseconds")
        .with_start_time(SystemTime::UNIX_EPOCH + origin)
        .with_base_time(SystemTime::UNIX_EPOCH + origin)
        .with_max_value_divisor(1_000.0)
        .begin_log_with(&mut file, &mut serializer)?;
    for (index, when) in measures.intervals().enumerate() {
        let (start, length) = (when.start, when.end - when.start);
        let all = measures.during(index);
        let each = measures.series.iter().map(|s| (&s.intervals[index], Tag::new(s.outcome.name)));
        for (histogram, tag) in [(&all, None)].into_iter().chain(each) {
            let (start, length) = (Duration::from_micros(start), Duration::from_micros(length));
            log.write_histogram(histogram, start, length, tag).map_err(Error::setup)?;
        }
    }
    Ok(file.flush()?)
}
