//! Why a run could not be made or judged. A system that misbehaves is a verdict, never an error.

use std::fmt::Display;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Something that stopped the load generator itself.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The flags contradict each other or are out of range.
    #[error("{0}")]
    Usage(String),
    /// A server could not be started, prepared or read.
    #[error("{0}")]
    Setup(String),
    /// A run folder is missing, damaged or of another format.
    #[error("{0}")]
    History(String),
    /// This machine ran out of something, so the run says nothing about the server.
    #[error("the load generator, not the server, ran out of {0}")]
    Exhausted(String),
    /// A file or socket failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// A row could not be read or written.
    #[error(transparent)]
    Csv(#[from] csv::Error),
    /// A document could not be read or written.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// A private server failed.
    #[error(transparent)]
    Testbed(#[from] baton_testbed::Error),
}

impl Error {
    /// Wraps any error met while starting, preparing or reading a server.
    pub(crate) fn setup(cause: impl Display) -> Self {
        Self::Setup(cause.to_string())
    }
}
