//! Why a lock was not had, or not kept.

use std::sync::Arc;

/// Why a call failed. No variant ever holds a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Someone else holds the lock, or is ahead in its queue. Worth retrying.
    #[error("the lock is busy")]
    Busy,
    /// The lock did not come in the time allowed. Worth retrying.
    #[error("timed out waiting for the lock")]
    TimedOut,
    /// The store did not answer, or refused us. Whatever was sent is cleaned up. Worth retrying.
    #[error("the lock store is unavailable: {0}")]
    Unavailable(StoreError),
    /// The lock was held, and is no longer. Work done under it may have overlapped another's.
    #[error(transparent)]
    Lost(#[from] Lost),
    /// So many tasks of this process wait for the name that no more may. Worth retrying.
    #[error("too many tasks are waiting for this lock")]
    TooManyWaiters,
    /// [`shutdown`](crate::Locks::shutdown) was called, or the runtime is gone.
    #[error("the lock client has shut down")]
    Closed,
    /// A URL, name or duration is wrong. Retrying will not help.
    #[error("{0}")]
    Invalid(String),
}

/// How a guard lost its lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Lost {
    /// The deadline came with no renewal.
    #[error("the lock was lost: it was not renewed in time")]
    Expired,
    /// The store no longer names us as the holder.
    #[error("the lock was lost: the store no longer has it")]
    Revoked,
    /// The [longest hold](crate::Locks::with_max_hold) ran out.
    #[error("the lock was lost: it was held for longer than allowed")]
    HeldTooLong,
}

/// What the store or its client said.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(Arc<str>);

impl StoreError {
    pub(crate) fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().into())
    }

    pub(crate) fn silent() -> Self {
        Self::new("no answer in time")
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        Self::Unavailable(cause)
    }
}
