//! Finding the server programs.

use std::env;
use std::path::PathBuf;

use crate::{Error, Result};

/// Looks on `PATH`, then in `$BATON_TOOLS`, then in each `.tools/bin` above this executable.
/// The error says how to install what is missing.
pub fn find_program(name: &str) -> Result<PathBuf> {
    let executable = env::current_exe()?;
    let folders = env::var_os("BATON_TOOLS")
        .map(PathBuf::from)
        .into_iter()
        .chain(executable.ancestors().skip(1).map(|folder| folder.join(".tools/bin")));
    std::iter::once(PathBuf::from(name))
        .chain(folders.map(|folder| folder.join(name)))
        .find_map(|candidate| which::which(candidate).ok())
        .ok_or_else(|| Error::Missing { program: name.to_owned(), advice: advice(name) })
}

fn advice(name: &str) -> String {
    let setup = format!("with no root, run `scripts/setup {name}` in Baton's folder");
    let (debian, homebrew) = match name {
        "redis-server" | "redis-cli" => ("redis-server", "redis"),
        "etcd" => ("etcd-server", "etcd"),
        "etcdctl" => ("etcd-client", "etcd"),
        "wrk" => ("wrk", "wrk"),
        _ => return setup,
    };
    if cfg!(target_os = "macos") {
        format!("run `brew install {homebrew}`")
    } else {
        format!("run `sudo apt-get install {debian}` or, {setup}")
    }
}
