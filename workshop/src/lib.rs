//! The judges of the workshop's exercises. Each runs a student's function against a real server.
//!
//! A judge looks only at behaviour, so a Lua script passes as well as a transaction does. Races are
//! not left to chance: a rival acts before the student's first request, then before the second, and
//! so on until every gap has been tried.

pub mod batching;
pub mod fenced_write;
pub mod idempotent_purchase;
pub mod occurrence_claim;
mod redis;
pub mod renewal;
pub mod safe_release;
mod verdict;

pub use self::redis::Redis;
