//! ZooKeeper, with a tick short enough for sessions from 200 ms to ten minutes.

use std::ops::Deref;
use std::process::Command;

use crate::port::Port;
use crate::server::{Ready, Server, ask};
use crate::{Process, Result, find_program, temp_dir};

/// One ZooKeeper server. See [`Server`] for its address and its faults.
#[derive(Debug)]
pub struct ZooKeeper(Server);

impl ZooKeeper {
    /// Starts a standalone server.
    pub async fn start() -> Result<Self> {
        let (folder, port) = (temp_dir()?, Port::reserve()?);
        let config = folder.path().join("zoo.cfg");
        let own = format!("dataDir={}\nclientPort={}\n", folder.path().display(), port.number());
        std::fs::write(&config, own + include_str!("zoo.cfg"))?;

        let mut command = Command::new(find_program("zkServer")?);
        command.arg("start-foreground").arg(config).current_dir(&folder);
        // Empty container nodes would otherwise linger for a minute.
        command.env("JAVA_TOOL_OPTIONS", "-Dznode.container.checkIntervalMs=500 -XX:-UsePerfData");
        let process = Process::start_in(folder, &command)?;
        let ready = Ready::Answers { question: "srvr", with: "Mode: " };
        let server = Server { process, scheme: "zk", ready, port, _other_ports: Vec::new() };
        server.wait_until_ready().await?;
        Ok(Self(server))
    }

    /// The answer to a four-letter command, such as `mntr` or `dump`.
    pub async fn ask(&self, command: &str) -> Result<String> {
        Ok(ask(self.addr(), command).await?)
    }
}

impl Deref for ZooKeeper {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
