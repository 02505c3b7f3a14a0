//! A load generator that checks what it measures.
//!
//! A workload is prepare, run, verify. It begins a [`run::Run`], starts a [`stack::Stack`] of real
//! processes, and applies load while a script injects [`faults`]. Every operation goes into a
//! [`run::History`] on disk. Only then does the [`judge`] read it back and reach a verdict.

pub mod bench;
pub mod cli;
pub mod demo;
mod doctor;
mod error;
pub mod faults;
pub mod http;
pub mod jobs;
pub mod judge;
pub mod lesson;
pub mod locks;
pub mod measures;
pub mod report;
mod room;
pub mod run;
pub mod sale;
mod scratch;
pub mod stack;
pub mod summary;
pub mod text;
pub mod trap;
pub mod verdict;

pub use self::error::{Error, Result};
