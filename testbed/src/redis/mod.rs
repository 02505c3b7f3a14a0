//! Redis, by default as a sale needs it: every write is on disk before its reply, and nothing is
//! evicted. `BATON_REDIS_SERVER` names another program to run, such as `valkey-server`.

use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use redis::{AsyncConnectionConfig, FromRedisValue};

use crate::port::Port;
use crate::server::{Ready, Server};
use crate::{Process, Result, find_program, temp_dir};

const DURABLE: [(&str, &str); 4] = [
    ("appendonly", "yes"),
    ("appendfsync", "always"),
    ("maxmemory-policy", "noeviction"),
    ("save", "\"\""),
];
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// One Redis server. See [`Server`] for its address and its faults.
#[derive(Debug)]
pub struct Redis(Server);

impl Redis {
    /// Starts a durable server.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts a server that keeps nothing on disk, and so restarts empty.
    pub async fn start_volatile() -> Result<Self> {
        Self::start_with(&[("appendonly", "no")]).await
    }

    /// Starts a server with further lines of `redis.conf`, which win over the defaults.
    pub async fn start_with(settings: &[(&str, &str)]) -> Result<Self> {
        let (folder, port) = (temp_dir()?, Port::reserve()?);
        let number = port.number().to_string();
        let listen = [("bind", "127.0.0.1"), ("port", &number), ("tcp-backlog", "4096")];
        let lines = listen
            .iter()
            .chain(&DURABLE)
            .chain(settings)
            .map(|(name, value)| format!("{name} {value}\n"));
        std::fs::write(folder.path().join("redis.conf"), lines.collect::<String>())?;

        let program = std::env::var("BATON_REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let mut command = Command::new(find_program(&program)?);
        command.arg("./redis.conf").current_dir(&folder);
        let process = Process::start_in(folder, &command)?;
        let ready = Ready::Logs("Ready to accept connections");
        let server = Server { process, scheme: "redis", ready, port, _other_ports: Vec::new() };
        server.wait_until_ready().await?;
        Ok(Self(server))
    }

    /// Runs one command on a connection of its own, as `redis-cli` would.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        let patient = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(QUERY_TIMEOUT))
            .set_response_timeout(Some(QUERY_TIMEOUT));
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(redis::Cmd::new().arg(words).query_async(&mut connection).await?)
    }
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
