//! etcd, compacting often enough that a scheduler at full rate stays within the default quota.

use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;

use baton_common::etcd::Etcd as Client;
use etcd_client::Permission;

use crate::port::Port;
use crate::quorum::{MEMBERS, Quorum, Voter};
use crate::security::USER;
use crate::server::{QUERY_TIMEOUT, Ready, Server};
use crate::{Login, Process, Result, Secrets, Security, Transport, find_program, temp_dir};

const COMPACTION: [&str; 2] =
    ["--auto-compaction-mode=periodic", "--auto-compaction-retention=20s"];
/// In batches of its usual 1,000, compaction can fall behind that scheduler. This is a variable since
/// an etcd that has renamed the setting ignores it, where it would refuse a flag.
const COMPACTION_PACE: (&str, &str) = ("ETCD_EXPERIMENTAL_COMPACTION_BATCH_LIMIT", "10000");
/// A lone member waits out one election before it serves, and has no peer to miss a heartbeat.
const QUICK_START: [&str; 2] = ["--heartbeat-interval=10", "--election-timeout=50"];

/// One etcd server. See [`Server`] for its address and its faults.
#[derive(Debug)]
pub struct Etcd(Server);

/// Three etcd members, with etcd's usual election timeout of a second.
pub type EtcdCluster = Quorum<Etcd>;

impl Etcd {
    /// Starts a cluster of one member.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// Starts one with further flags, such as `--quota-backend-bytes=1000000`.
    pub async fn start_with(flags: &[&str]) -> Result<Self> {
        Self::start_secured(Security::default(), flags).await
    }

    /// Starts one that asks for a password or speaks TLS.
    pub async fn start_secured(security: Security, flags: &[&str]) -> Result<Self> {
        let etcd = launch(1, security, &[&QUICK_START, flags].concat())?.remove(0);
        etcd.wait_until_ready().await?;
        etcd.require_login().await?;
        Ok(etcd)
    }

    /// A new connection to this member alone.
    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.store_url()?).await?)
    }

    async fn require_login(&self) -> Result<()> {
        if self.secrets.security.login == Login::Open {
            return Ok(());
        }
        let mut anonymous = self.store_url()?;
        (anonymous.user, anonymous.password) = (None, None);
        let password = self.secrets.password();
        let set_up = |mut client: etcd_client::Client| async move {
            for name in ["root", USER] {
                client.user_add(name, password, None).await?;
                client.role_add(name).await?;
                client.user_grant_role(name, name).await?;
            }
            client.role_grant_permission(USER, Permission::read_write("").with_all_keys()).await?;
            client.auth_enable().await.map(drop)
        };
        let client = Client::connect(&anonymous).await?;
        Ok(client.with_timeout(QUERY_TIMEOUT).call(set_up).await?)
    }
}

impl EtcdCluster {
    /// Starts the members, and waits until all serve.
    pub async fn start() -> Result<Self> {
        // Without a pre-vote, a member that thaws deposes a healthy leader.
        Self::of(launch(MEMBERS, Security::default(), &["--pre-vote"])?).await
    }
}

impl Voter for Etcd {
    async fn leads(&self) -> Result<bool> {
        let status =
            self.client().await?.call(|mut client| async move { client.status().await }).await?;
        Ok(status.header().is_some_and(|header| header.member_id() == status.leader()))
    }
}

impl Deref for Etcd {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

fn launch(members: usize, security: Security, flags: &[&str]) -> Result<Vec<Etcd>> {
    let (program, secrets) = (find_program("etcd")?, Secrets::new(security)?);
    let scheme = if secrets.use_tls() { "https" } else { "http" };
    let peers = Port::reserve_many(members)?;
    let cluster: Vec<_> =
        peers.iter().map(|peer| format!("member{}=http://{}", peer.number(), peer.addr)).collect();
    let launch_one = |peer: Port| {
        let (folder, port) = (temp_dir()?, Port::reserve()?);
        let mut command = Command::new(&program);
        command
            .current_dir(&folder)
            .args(["--data-dir=data", "--bcrypt-cost=4"])
            .arg(format!("--name=member{}", peer.number()))
            .arg(format!("--listen-client-urls={scheme}://{}", port.addr))
            .arg(format!("--advertise-client-urls={scheme}://{}", port.addr))
            .arg(format!("--listen-peer-urls=http://{}", peer.addr))
            .arg(format!("--initial-advertise-peer-urls=http://{}", peer.addr))
            .arg(format!("--initial-cluster={}", cluster.join(",")))
            .args(COMPACTION)
            .envs([COMPACTION_PACE])
            .args(tls_flags(&secrets))
            .args(flags);
        Ok(Etcd(Server {
            process: Process::start_in(folder, &command)?,
            scheme: "etcd",
            secrets: Arc::clone(&secrets),
            ready: Ready::Logs("ready to serve client requests"),
            port,
            _other_ports: vec![peer],
        }))
    };
    peers.into_iter().map(launch_one).collect()
}

fn tls_flags(secrets: &Secrets) -> Vec<String> {
    let file = |flag, name| format!("--{flag}={}", secrets.file(name).display());
    let server = [file("cert-file", "server.pem"), file("key-file", "server.key")];
    let clients = [file("trusted-ca-file", "ca.pem"), "--client-cert-auth".to_owned()];
    match secrets.security.transport {
        Transport::Plain => Vec::new(),
        Transport::Tls => server.into(),
        Transport::MutualTls => [server, clients].concat(),
    }
}
