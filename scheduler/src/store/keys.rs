//! Where everything lives in etcd, under `/PREFIX/scheduler/`.
//!
//! | Key | Value | Written by |
//! |---|---|---|
//! | `jobs/NAME` | the job's definition | clients |
//! | `progress/NAME` | its cursor, and its waiting and running attempts | nodes |
//! | `runs/NAME/SLOT` | a finished run, in a ring of slots | nodes |
//! | `nodes/ID` | a live node, on its lease | that node |
//! | `locks/...` | partition and session locks | the lock crate |
//! | `pulse` | nothing | every batch of writes |

use std::sync::Arc;

use percent_encoding::percent_decode;

const DEFAULT_PREFIX: &str = "baton";

#[derive(Debug, Clone)]
pub(crate) struct Keys {
    root: Arc<str>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Folder {
    Jobs,
    Progress,
    Runs,
    Nodes,
    Locks,
}

impl Keys {
    pub fn new(prefix: &str) -> Self {
        let prefix = if prefix.is_empty() { DEFAULT_PREFIX } else { prefix };
        Self { root: format!("/{prefix}/scheduler/").into() }
    }

    pub fn folder(&self, folder: Folder) -> String {
        let folder = match folder {
            Folder::Jobs => "jobs/",
            Folder::Progress => "progress/",
            Folder::Runs => "runs/",
            Folder::Nodes => "nodes/",
            Folder::Locks => "locks/",
        };
        [&self.root, folder].concat()
    }

    /// With `/` escaped, no job's records lie under another job's prefix.
    pub fn key(&self, folder: Folder, name: &str) -> String {
        let mut key = self.folder(folder);
        for character in name.chars() {
            match character {
                '/' => key.push_str("%2F"),
                '%' => key.push_str("%25"),
                plain => key.push(plain),
            }
        }
        key
    }

    /// The prefix of all of a job's records.
    pub fn history(&self, job: &str) -> String {
        self.key(Folder::Runs, job) + "/"
    }

    pub fn record(&self, job: &str, slot: u32) -> String {
        format!("{}{slot:06}", self.history(job))
    }

    /// A key that every batch of writes touches. Nothing reads it.
    pub fn pulse(&self) -> String {
        [&self.root, "pulse"].concat()
    }

    /// The name in a key of any folder.
    pub fn name_in(&self, key: &[u8]) -> String {
        let mut parts = key.get(self.root.len()..).unwrap_or_default().split(|byte| *byte == b'/');
        percent_decode(parts.nth(1).unwrap_or_default()).decode_utf8_lossy().into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_comes_back_and_has_a_history_of_its_own() {
        let keys = Keys::new("team/a");
        for name in ["a/b", "a%2Fb", "a/000001", "清理 日志"] {
            assert_eq!(keys.name_in(keys.record(name, 7).as_bytes()), name);
            assert!(!keys.record(name, 1).starts_with(&keys.history("a")));
        }
    }
}
