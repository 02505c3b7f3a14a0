//! etcd, compacting often enough that a scheduler at full rate stays within the default quota.

use std::ops::Deref;
use std::process::Command;

use crate::port::Port;
use crate::server::{Ready, Server};
use crate::{Process, Result, find_program, temp_dir};

const COMPACTION: [&str; 2] =
    ["--auto-compaction-mode=periodic", "--auto-compaction-retention=20s"];
/// A lone member waits out one election before it serves, and has no peer to miss a heartbeat.
const QUICK_START: [&str; 2] = ["--heartbeat-interval=10", "--election-timeout=50"];

/// One etcd server. See [`Server`] for its address and its faults.
#[derive(Debug)]
pub struct Etcd(Server);

impl Etcd {
    /// Starts a cluster of one member.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts one with further flags, such as `--quota-backend-bytes=1000000`.
    pub async fn start_with(flags: &[&str]) -> Result<Self> {
        let (folder, port, peer) = (temp_dir()?, Port::reserve()?, Port::reserve()?);
        let mut command = Command::new(find_program("etcd")?);
        command
            .current_dir(&folder)
            .args(["--name=only", "--data-dir=data"])
            .arg(format!("--listen-client-urls=http://{}", port.addr))
            .arg(format!("--advertise-client-urls=http://{}", port.addr))
            .arg(format!("--listen-peer-urls=http://{}", peer.addr))
            .arg(format!("--initial-advertise-peer-urls=http://{}", peer.addr))
            .arg(format!("--initial-cluster=only=http://{}", peer.addr))
            .args(COMPACTION)
            .args(QUICK_START)
            .args(flags);
        let process = Process::start_in(folder, &command)?;
        let ready = Ready::Logs("ready to serve client requests");
        let server = Server { process, scheme: "etcd", ready, port, _other_ports: vec![peer] };
        server.wait_until_ready().await?;
        Ok(Self(server))
    }
}

impl Deref for Etcd {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}
