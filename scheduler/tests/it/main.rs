//! The real `scheduler` executable, against real etcd.
#![allow(clippy::unwrap_used)]

mod api;
mod cli;
mod clocks;
mod commands;
mod embedded;
mod etcd_faults;
mod http_jobs;
mod node_faults;
mod quorum;
mod restore;
mod rig;
