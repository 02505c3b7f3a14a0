//! The testbed itself, and `baton-common`'s watchdog and connections against what it starts.

#![allow(clippy::unwrap_used)]

mod proxy;
mod servers;
mod watchdog;
