//! Why a request could not be served. A refused purchase is not an error: see `Outcome`.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Certainly nothing was changed. Try again.
    #[error("{0}")]
    Unavailable(String),
    /// The change may have been made. Try again with the same idempotency key.
    #[error("{0}; the change may have been made")]
    InDoubt(String),
    /// The request is malformed or past a limit.
    #[error("{0}")]
    Invalid(String),
    /// The request is sound, but the item's state forbids it.
    #[error("{0}")]
    Conflict(&'static str),
    /// What Redis holds was damaged, or written by another version.
    #[error("the stored item cannot be read: {0}")]
    Unreadable(String),
    #[error("there is no such item")]
    NoSuchItem,
    #[error("there is no such order")]
    NoSuchOrder,
    #[error("this Idempotency-Key was used for a different request")]
    KeyReused,
    #[error("this item is not anonymous: buy it with POST and a buyer")]
    NeedsBuyer,
}

impl Error {
    pub const SOLD_BY_TEXTBOOK: Self = Self::Conflict(
        "this item is sold by the textbook or unlocked strategy, which keeps its stock elsewhere",
    );

    /// Once something may have been stored, no later failure can say that nothing was.
    pub fn after_change(self) -> Self {
        match self {
            Self::Unavailable(why) => Self::InDoubt(why),
            other => other,
        }
    }

    pub fn unanswered_copy() -> Self {
        Self::InDoubt("an earlier copy of the write went unanswered".to_owned())
    }

    pub fn out_of_time() -> Self {
        Self::Unavailable("the request's time ran out before its turn came".to_owned())
    }
}

/// Only for reads. A failed write is in doubt, and the store's writer says so.
impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        Self::Unavailable(format!("Redis: {error}"))
    }
}

impl From<redis::ParsingError> for Error {
    fn from(error: redis::ParsingError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<baton_lock::Error> for Error {
    fn from(error: baton_lock::Error) -> Self {
        Self::Unavailable(format!("the lock: {}", baton_common::causes(&error)))
    }
}
