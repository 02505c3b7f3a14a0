//! Why a server or process could not be brought to the state that was asked for.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

/// The result of a testbed operation.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong. None of these mends itself on a retry.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A program is not installed.
    #[error("{program} is not installed; {advice}")]
    Missing {
        /// Its name.
        program: String,
        /// How to install it.
        advice: String,
    },
    /// A process ended while we waited for it to do something else.
    #[error("{program} ended with {status}; its log ends:\n{log}")]
    Exited {
        /// Its name.
        program: String,
        /// How it ended.
        status: ExitStatus,
        /// Its last lines.
        log: String,
    },
    /// A condition did not come true.
    #[error("waited {waited:?} in vain for {what}")]
    TimedOut {
        /// The condition.
        what: String,
        /// For how long.
        waited: Duration,
    },
    /// Redis refused a command, or could not be reached.
    #[error(transparent)]
    Redis(#[from] redis::RedisError),
    /// etcd refused a request, or could not be reached.
    #[error(transparent)]
    Etcd(#[from] baton_common::etcd::EtcdError),
    /// The system refused a file, a socket or a process.
    #[error(transparent)]
    Io(#[from] io::Error),
}
