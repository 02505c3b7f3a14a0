//! Drives the real `loadtest` executable, against real servers.

#![allow(clippy::unwrap_used)]

mod cli;
mod demo;
mod docs;
mod doctor;
mod generator;
mod jobs;
mod lessons;
mod locks;
mod room;
mod sale;
mod stub;
mod support;
