//! What can go wrong, and whether trying again will help.

use baton_common::etcd::EtcdError;

/// A request to the scheduler that was not carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A job, file or setting is wrong, and nothing was changed. Retrying will not help.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no job named {0:?}")]
    NotFound(String),
    #[error("a different job named {0:?} already exists")]
    Exists(String),
    /// Others were changing the job, or its queue is full. Worth retrying.
    #[error("{0}")]
    Busy(String),
    /// Stored data is damaged, or comes from a later version.
    #[error("cannot read {key}: {reason}")]
    Unreadable { key: String, reason: String },
    /// A change may or may not have been made. Every change but a trigger is safe to repeat.
    #[error(transparent)]
    Etcd(#[from] EtcdError),
    #[error(transparent)]
    Lock(#[from] baton_lock::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid(reason.into())
    }
}
