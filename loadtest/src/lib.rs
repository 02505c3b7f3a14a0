//! A load generator that checks what it measures.
//!
//! A workload is prepare, run, verify. It starts a [`Stack`] of real processes, and applies load
//! while a script injects each [`Fault`]. Every operation goes into a history on disk. Only then is
//! that read back and judged, which gives a [`Summary`].

mod bench;
pub mod cli;
mod demo;
mod doctor;
mod error;
mod faults;
mod http;
pub mod jobs;
mod judge;
mod lesson;
pub mod locks;
mod measures;
mod report;
mod room;
mod run;
pub mod sale;
mod scratch;
mod stack;
mod summary;
mod text;
mod timeline;
mod trap;
mod verdict;

pub use self::error::{Error, Result};
pub use self::faults::Fault;
pub use self::run::Options;
pub use self::stack::{Backend, Stack};
pub use self::summary::Summary;
pub use self::verdict::{Check, Status, Verdict};
