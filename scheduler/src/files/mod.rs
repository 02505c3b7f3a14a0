//! Jobs from files: TOML for `apply`, and crontabs for `import`.

pub(crate) mod crontab;
mod job_file;

pub(crate) use self::job_file::parse_toml;
use crate::{Error, Result};

/// The largest file or request body that is read. 100,000 jobs take about 15 MiB.
pub(crate) const LARGEST_FILE: usize = 64 << 20;
/// A job takes far more memory than the shortest line that makes one.
const MOST_JOBS: usize = 250_000;

pub(crate) fn as_text(file: &[u8]) -> Result<&str> {
    str::from_utf8(file).map_err(|error| Error::Invalid(format!("the file is not UTF-8: {error}")))
}

fn check_count(count: usize, what: &str) -> Result<()> {
    if count > MOST_JOBS {
        return Err(Error::Invalid(format!("the file has over {MOST_JOBS} {what}; split it")));
    }
    Ok(())
}
