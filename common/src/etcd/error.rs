//! What a failed etcd request means for its caller.

use std::time::Duration;

use tonic::Code;

use crate::causes;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EtcdError {
    /// No usable answer. A write may have applied, or may yet. Worth retrying.
    #[error("etcd is unavailable: {0}")]
    Unavailable(String),
    /// The quota is reached. Worth retrying once an operator has made room.
    #[error("etcd is full: compact it, defragment it and disarm its alarm")]
    Full,
    /// The revision asked for is gone. Read again from the present.
    #[error("etcd has compacted that revision")]
    Compacted,
    /// The lease has expired or was revoked, and the request did not apply.
    #[error("the etcd lease is gone")]
    LeaseGone,
    /// The request, its credentials or the settings are wrong. Retrying will not help.
    #[error("etcd refused: {0}")]
    Refused(String),
}

impl EtcdError {
    pub(super) fn silent(timeout: Duration) -> Self {
        Self::Unavailable(format!("no answer within {timeout:?}"))
    }
}

impl From<etcd_client::Error> for EtcdError {
    fn from(error: etcd_client::Error) -> Self {
        use etcd_client::Error::{GRpcStatus, InvalidArgs, InvalidUri, TransportError};
        let status = match error {
            GRpcStatus(status) => status,
            InvalidArgs(_) | InvalidUri(_) => return Self::Refused(error.to_string()),
            TransportError(error) => return Self::Unavailable(causes(&error)),
            _ => return Self::Unavailable(error.to_string()),
        };
        let message = status.message();
        match status.code() {
            Code::ResourceExhausted if message.contains("space exceeded") => Self::Full,
            Code::OutOfRange if message.contains("compacted") => Self::Compacted,
            Code::NotFound if message.contains("lease") => Self::LeaseGone,
            Code::ResourceExhausted if message.contains("larger than max") => {
                Self::Refused(message.to_owned())
            }
            // Any change to etcd's users or roles outdates a JWT, and `etcd-client` does not renew
            // it for that. The next connection logs in afresh.
            Code::InvalidArgument if message.contains("auth store is old") => {
                Self::Unavailable(message.to_owned())
            }
            Code::InvalidArgument
            | Code::PermissionDenied
            | Code::FailedPrecondition
            | Code::OutOfRange => Self::Refused(message.to_owned()),
            _ => Self::Unavailable(
                std::error::Error::source(&status).map_or_else(|| message.to_owned(), causes),
            ),
        }
    }
}
