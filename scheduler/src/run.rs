//! The record of one attempt at one occurrence of a job.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One attempt, or one stretch of skipped occurrences.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Run {
    /// When the occurrence fell due, or was triggered.
    #[schema(value_type = String, format = DateTime)]
    pub scheduled_at: Timestamp,
    /// Counts from 1.
    pub attempt: u32,
    /// The node that ran it, or that recorded the skip.
    pub node: String,
    pub state: RunState,
    /// Whether a trigger caused it, rather than the schedule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub manual: bool,
    /// A fencing token, higher than that of every earlier run of this job. A skip has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Timestamp>,
    /// The last occurrence of a skipped stretch, which begins at `scheduled_at`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub skipped_through: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_status: Option<u16>,
    /// Why it did not succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The last 4 KiB of a command's output, or of an HTTP reply.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// How a run stands, or how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Succeeded,
    Failed,
    TimedOut,
    /// Its node died after claiming it. It started once or not at all.
    Lost,
    Skipped,
}

impl Run {
    pub(crate) fn new(scheduled_at: Timestamp, node: &str, state: RunState) -> Self {
        Self {
            scheduled_at,
            attempt: 1,
            node: node.to_owned(),
            state,
            manual: false,
            token: None,
            started_at: None,
            finished_at: None,
            skipped_through: None,
            exit_code: None,
            http_status: None,
            reason: None,
            output: String::new(),
        }
    }

    pub(crate) fn skipped(scheduled_at: Timestamp, node: &str, reason: &str) -> Self {
        let (skipped_through, reason) = (Some(scheduled_at), Some(reason.to_owned()));
        Self { skipped_through, reason, ..Self::new(scheduled_at, node, RunState::Skipped) }
    }

    /// What tells this record from the job's others, in the order that they are listed.
    pub(crate) fn identity(&self) -> (Timestamp, bool, u32) {
        (self.scheduled_at, self.manual, self.attempt)
    }
}

impl RunState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Lost => "lost",
            Self::Skipped => "skipped",
        }
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
