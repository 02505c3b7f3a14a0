//! What the load generator and a lock node say to each other: one JSON line each way, in turn.
//!
//! A connection is one task of the node and has at most one guard, which goes when it closes.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::history::Answer;
use crate::run::Micros;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Order {
    /// With no patience, tries once.
    Acquire {
        name: String,
        patience_us: Micros,
    },
    /// Stops early if the guard says that the lock is lost.
    Work {
        for_us: Micros,
    },
    Release,
}

/// The answer to every order.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// How the last acquire ended.
    pub answer: Answer,
    pub token: Option<u64>,
    pub at_us: Micros,
    /// The deadline that the guard gave at `at_us`, unless it was lost by then.
    pub valid_until_us: Option<Micros>,
    /// Whether the guard has told its holder to stop.
    pub lost: bool,
}

pub(super) struct Wire {
    stream: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Wire {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::with_capacity(512, stream), line: Vec::new() })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, message)?;
        self.line.push(b'\n');
        self.stream.write_all(&self.line).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.line.clear();
        self.stream.read_until(b'\n', &mut self.line).await?;
        Ok(serde_json::from_slice(&self.line)?)
    }
}
