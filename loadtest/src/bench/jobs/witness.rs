//! The benchmark's jobs: functions inside each node that do nothing, or only note that they began.
//!
//! Both designs call the same functions, so neither is judged by its own records.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use baton_scheduler::{Functions, Invocation};
use jiff::Timestamp;
use parking_lot::Mutex;

/// The function that notes each start.
pub(super) const NOTE: &str = "note";
/// The function that does nothing at all, for runs that are too long to note.
pub(super) const NOTHING: &str = "nothing";
/// Notes reach their file this often, so a killed node takes few with it.
pub(super) const FLUSH_EVERY: Duration = Duration::from_millis(50);

static NOTES: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// One start of a job. Times are microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Start {
    pub job: i64,
    pub due_us: i64,
    pub began_us: i64,
}

/// `loadtest node bench-scheduler FILE ARGS...`: a scheduler that notes its starts in `FILE`.
pub fn node(mut args: Vec<OsString>) -> ExitCode {
    let file = PathBuf::from(if args.len() > 1 { args.remove(1) } else { OsString::new() });
    let Ok(file) = File::options().create(true).append(true).open(file) else {
        eprintln!("error: cannot open the file for notes");
        return ExitCode::FAILURE;
    };
    let flush = || (&file).write_all(&std::mem::take(&mut *NOTES.lock()));
    let functions =
        Functions::new().with(NOTE, note).with(NOTHING, async |_| Ok::<_, Infallible>(()));
    std::thread::scope(|scope| {
        let node = scope.spawn(|| baton_scheduler::cli::main_with(args, functions));
        loop {
            let has_ended = node.is_finished();
            if let Err(error) = flush() {
                eprintln!("error: cannot write notes: {error}");
            }
            if has_ended {
                return node.join().unwrap_or(ExitCode::FAILURE);
            }
            std::thread::sleep(FLUSH_EVERY);
        }
    })
}

pub(super) fn read(file: &Path) -> io::Result<Vec<Start>> {
    let bytes = fs::read(file)?;
    let start = |words: &[[u8; 8]; 3]| {
        let [job, due_us, began_us] = words.map(i64::from_le_bytes);
        Start { job, due_us, began_us }
    };
    Ok(bytes.as_chunks().0.as_chunks().0.iter().map(start).collect())
}

async fn note(run: Invocation) -> Result<(), std::num::ParseIntError> {
    let words =
        [run.job.parse()?, run.scheduled_at.as_microsecond(), Timestamp::now().as_microsecond()];
    NOTES.lock().extend(words.map(i64::to_le_bytes).as_flattened());
    Ok(())
}
