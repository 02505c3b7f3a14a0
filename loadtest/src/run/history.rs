//! The run folder: what happened, saved before anything is judged.
//!
//! Each table is a CSV file under `history/`, so a spreadsheet or `awk` can read it too. The
//! manifest is written last: a folder without one is a run that did not finish, and is refused.

use std::fs::{self, File};
use std::io::Read;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Micros, Workload};
use crate::timeline::MOST_NODES;
use crate::{Error, Result, faults, text};

/// The version of the run folder's layout.
pub const FORMAT: u32 = 1;

/// The longest load, and as much again for what comes before and after it.
pub(crate) const LONGEST_US: Micros = 2 * super::LONGEST_RUN.as_micros() as Micros;

const BUFFER_BYTES: usize = 256 * 1024;
/// Without a bound, one stray quote would pull the rest of a file into memory.
const LONGEST_ROW: u64 = 4 << 20;

/// A run folder.
#[derive(Clone, Debug)]
pub struct History {
    path: PathBuf,
}

/// What was asked of a run, and when its load ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the folder's layout.
    pub format: u32,
    /// Which checkers apply.
    pub workload: Workload,
    /// The command that repeats the run.
    pub command: String,
    /// What the schedule and the traffic were drawn from.
    pub seed: u64,
    /// How many nodes were asked for.
    pub nodes: usize,
    /// The TTL of locks and leases.
    pub ttl_us: Micros,
    /// The wall-clock time at which the run's clock read zero.
    pub origin_unix_us: i64,
    /// When the load began.
    pub began_us: Micros,
    /// When the load ended.
    pub ended_us: Micros,
    /// The run fails if its 99th percentile is above this.
    pub max_p99_us: Option<Micros>,
    /// The run fails if it gets fewer true answers a second than this.
    pub min_rate: Option<f64>,
    /// The nodes that died with no fault to explain it, and their last words.
    pub crashes: Vec<String>,
}

/// A table being written. Clones share one buffer.
pub struct Table<Row> {
    writer: Arc<Mutex<Writer>>,
    row: PhantomData<fn(&Row)>,
}

struct Writer {
    csv: csv::Writer<File>,
    first_error: Option<csv::Error>,
}

impl History {
    /// Makes a run folder. A finished run is never overwritten.
    pub fn create(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let tables = path.join("history");
        if tables.join("manifest.json").exists() {
            let path = path.display();
            return Err(Error::Usage(format!("{path} already holds a run; choose another --out")));
        }
        fs::create_dir_all(&tables).map_err(|cause| unusable(&tables, cause))?;
        Ok(Self { path })
    }

    /// Opens the folder of a finished run.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let history = Self { path: path.into() };
        if !history.file("manifest", "json").exists() {
            let path = history.path.display();
            return Err(Error::Usage(format!(
                "{path} is not the folder of a finished run: it has no history/manifest.json"
            )));
        }
        Ok(history)
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Starts a table whose rows are flat structs.
    pub fn table<Row: Serialize>(&self, name: &str) -> Result<Table<Row>> {
        let path = self.file(name, "csv");
        let csv = csv::WriterBuilder::new().buffer_capacity(BUFFER_BYTES).from_path(&path);
        let csv = csv.map_err(|cause| unusable(&path, cause))?;
        let writer = Arc::new(Mutex::new(Writer { csv, first_error: None }));
        Ok(Table { writer, row: PhantomData })
    }

    /// Writes a whole table.
    pub fn save<Row: Serialize>(&self, name: &str, rows: &[Row]) -> Result<()> {
        let table = self.table(name)?;
        rows.iter().for_each(|row| table.push(row));
        table.finish()
    }

    /// Reads a table a row at a time.
    pub fn rows<Row: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<impl Iterator<Item = Result<Row>> + use<Row>> {
        let path = self.file(name, "csv");
        let file = File::open(&path).map_err(|cause| unusable(&path, cause))?.take(LONGEST_ROW);
        let reader = csv::ReaderBuilder::new().buffer_capacity(BUFFER_BYTES).from_reader(file);
        let mut rows = reader.into_deserialize();
        Ok(std::iter::from_fn(move || {
            let (row, file) = (rows.next(), rows.reader_mut().get_mut());
            if file.limit() == 0 {
                return Some(Err(unusable(&path, "it has a row of over 4 MiB")));
            }
            file.set_limit(LONGEST_ROW);
            Some(row?.map_err(|cause| unusable(&path, cause)))
        }))
    }

    /// Reads a whole table.
    pub fn load<Row: DeserializeOwned>(&self, name: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.rows(name)?.try_for_each(|row| keep(&mut rows, row?))?;
        Ok(rows)
    }

    /// Saves a small document beside the tables.
    pub fn save_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.file(name, "json");
        fs::write(&path, serde_json::to_vec_pretty(value)?).map_err(|cause| unusable(&path, cause))
    }

    /// Reads a document saved by [`History::save_json`].
    pub fn load_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.file(name, "json");
        let bytes = fs::read(&path).map_err(|cause| unusable(&path, cause))?;
        serde_json::from_slice(&bytes).map_err(|cause| unusable(&path, cause))
    }

    /// What was asked of the run.
    pub fn manifest(&self) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Version { format } = self.load_json("manifest")?;
        if format != FORMAT {
            let cause = format!("it has format {format}, and this version reads format {FORMAT}");
            return Err(unusable(&self.path, cause));
        }
        let manifest: Manifest = self.load_json("manifest")?;
        let in_order = manifest.began_us <= manifest.ended_us;
        self.require(
            in_order && manifest.ended_us <= LONGEST_US,
            "its start and end are impossible",
        )?;
        Ok(manifest)
    }

    /// Refuses a figure that no run could have saved, before anything is sized by it.
    pub(crate) fn require(&self, holds: bool, cause: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(unusable(&self.path, cause)) }
    }

    /// The faults that were injected, in order.
    pub fn faults(&self) -> Result<Vec<faults::Record>> {
        let faults: Vec<faults::Record> = self.load("faults")?;
        let is_possible = |fault: &faults::Record| fault.node.is_none_or(|node| node < MOST_NODES);
        self.require(faults.iter().all(is_possible), "a fault struck an impossible node")?;
        Ok(faults)
    }

    fn file(&self, name: &str, extension: &str) -> PathBuf {
        self.path.join("history").join(format!("{name}.{extension}"))
    }
}

impl<Row: Serialize> Table<Row> {
    /// Adds a row. A failure is kept for [`Table::finish`], so the hot path need not handle it.
    pub fn push(&self, row: &Row) {
        let mut writer = self.writer.lock();
        if let Err(error) = writer.csv.serialize(row) {
            writer.first_error.get_or_insert(error);
        }
    }

    /// Flushes the table, and fails if any row was lost.
    pub fn finish(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        let flushed = writer.csv.flush().map_err(csv::Error::from);
        let written = writer.first_error.take().map_or(flushed, Err);
        written.map_err(|cause| Error::History(format!("cannot save the history: {cause}")))
    }
}

impl<Row> Clone for Table<Row> {
    fn clone(&self) -> Self {
        Self { writer: Arc::clone(&self.writer), row: PhantomData }
    }
}

/// Adds a row to a list. A history too large for memory is then an error, where `push` would abort.
pub fn keep<Row>(rows: &mut Vec<Row>, row: Row) -> Result<()> {
    if rows.len() == rows.capacity() {
        // By a quarter, since doubling could leave half of a very large list unused.
        rows.try_reserve_exact(rows.len() / 4 + 64).map_err(|_| {
            let read = text::count(rows.len() as u64);
            Error::Exhausted(format!("memory after {read} rows of the history"))
        })?;
    }
    rows.push(row);
    Ok(())
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::History(format!("cannot use {}: {cause}", path.display()))
}
