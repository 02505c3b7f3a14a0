//! One watchdog and one temporary folder for everything that this process starts.

use std::io;
use std::path::PathBuf;
use std::sync::LazyLock;

use baton_common::watchdog::Watchdog;
use tempfile::TempDir;

/// A folder that is removed when dropped, or else when this process ends, however it ends.
pub fn temp_dir() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("").tempdir_in(&sandbox()?.root)
}

pub(crate) fn watchdog() -> io::Result<&'static Watchdog> {
    Ok(&sandbox()?.watchdog)
}

struct Sandbox {
    root: PathBuf,
    watchdog: Watchdog,
}

fn sandbox() -> io::Result<&'static Sandbox> {
    static SANDBOX: LazyLock<io::Result<Sandbox>> = LazyLock::new(|| {
        let root = tempfile::Builder::new().prefix("baton-").tempdir()?;
        let watchdog = Watchdog::start_removing(&[root.path()])?;
        Ok(Sandbox { root: root.keep(), watchdog })
    });
    SANDBOX.as_ref().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot set up the testbed: {error}"))
    })
}
