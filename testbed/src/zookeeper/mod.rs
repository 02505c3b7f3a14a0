//! ZooKeeper, with a tick short enough for sessions from 200 ms to ten minutes.

use std::ops::Deref;
use std::process::Command;

use crate::port::Port;
use crate::quorum::{MEMBERS, Quorum, Voter};
use crate::server::{QUERY_TIMEOUT, Ready, Server, ask};
use crate::{Process, Result, Secrets, Security, find_program, temp_dir};

/// One ZooKeeper server. See [`Server`] for its address and its faults.
#[derive(Debug)]
pub struct ZooKeeper(Server);

/// Three ZooKeeper servers, which give up on a silent leader after two seconds.
pub type ZooKeeperEnsemble = Quorum<ZooKeeper>;

impl ZooKeeper {
    /// Starts a standalone server.
    pub async fn start() -> Result<Self> {
        let zookeeper = Self::launch(1, "", Vec::new())?;
        zookeeper.wait_until_ready().await?;
        Ok(zookeeper)
    }

    /// The answer to a four-letter command, such as `mntr` or `dump`.
    pub async fn ask(&self, command: &str) -> Result<String> {
        Ok(ask(self.addr(), command, QUERY_TIMEOUT).await?)
    }

    fn launch(id: usize, ensemble: &str, peer_ports: Vec<Port>) -> Result<Self> {
        let (folder, port) = (temp_dir()?, Port::reserve()?);
        let config = folder.path().join("zoo.cfg");
        let own = format!("dataDir={}\nclientPort={}\n", folder.path().display(), port.number());
        std::fs::write(&config, own + ensemble + include_str!("zoo.cfg"))?;
        std::fs::write(folder.path().join("myid"), id.to_string())?;

        let mut command = Command::new(find_program("zkServer")?);
        command.arg("start-foreground").arg(config).current_dir(&folder);
        // Empty container nodes would linger for a minute, and a killed JVM's counters for ever.
        command.env("JAVA_TOOL_OPTIONS", "-Dznode.container.checkIntervalMs=500 -XX:-UsePerfData");
        Ok(Self(Server {
            process: Process::start_in(folder, &command)?,
            scheme: "zk",
            secrets: Secrets::new(Security::default())?,
            ready: Ready::Answers { question: "srvr", with: "Mode: " },
            port,
            _other_ports: peer_ports,
        }))
    }
}

impl ZooKeeperEnsemble {
    /// Starts the servers, and waits until all serve.
    pub async fn start() -> Result<Self> {
        let (mut ensemble, mut peers) = (String::new(), Vec::new());
        for id in 1..=MEMBERS {
            let (followers, elections) = (Port::reserve()?, Port::reserve()?);
            ensemble += &format!("server.{id}={}:{}\n", followers.addr, elections.number());
            peers.push((id, vec![followers, elections]));
        }
        let members = peers.into_iter().map(|(id, ports)| ZooKeeper::launch(id, &ensemble, ports));
        let members = members.collect::<Result<_>>()?;
        Self::of(members).await
    }
}

impl Voter for ZooKeeper {
    async fn leads(&self) -> Result<bool> {
        Ok(self.ask("srvr").await?.contains("Mode: leader"))
    }
}

impl Deref for ZooKeeper {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
