//! Writes a `redis.conf` and runs a server or a sentinel on it.

use std::fmt::Display;
use std::process::Command;
use std::sync::Arc;

use super::Redis;
use crate::port::Port;
use crate::security::USER;
use crate::server::{Ready, Server};
use crate::{Login, Process, Result, Secrets, Transport, find_program, temp_dir};

/// Replicas and sentinels log in as this user, so that they can be shut out while clients are not.
pub(super) const PEER: &str = "peer";

pub(super) struct Launch {
    port: Port,
    other_ports: Vec<Port>,
    secrets: Arc<Secrets>,
    config: String,
    sentinel: bool,
}

impl Launch {
    pub fn server(secrets: &Arc<Secrets>) -> Result<Self> {
        let mut launch = Self::new(secrets, Port::reserve()?, false);
        launch.config += include_str!("server.conf");
        Ok(launch.set("masteruser", PEER).set("masterauth", secrets.password()))
    }

    pub fn sentinel(secrets: &Arc<Secrets>, port: Port) -> Self {
        Self::new(secrets, port, true)
    }

    /// Later settings win over earlier ones.
    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        self.config += &format!("{name} {value}\n");
        self
    }

    pub fn set_all(self, settings: &[(&str, &str)]) -> Self {
        settings.iter().fold(self, |launch, (name, value)| launch.set(name, value))
    }

    pub fn set_port(mut self, name: &str, port: Port) -> Self {
        let number = port.number();
        self.other_ports.push(port);
        self.set(name, number)
    }

    pub async fn start(self) -> Result<Redis> {
        let folder = temp_dir()?;
        std::fs::write(folder.path().join("redis.conf"), self.config)?;
        let program = std::env::var("BATON_REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let mut command = Command::new(find_program(&program)?);
        command
            .arg("./redis.conf")
            .args(self.sentinel.then_some("--sentinel"))
            .current_dir(&folder);
        let server = Server {
            process: Process::start_in(folder, &command)?,
            scheme: "redis",
            secrets: self.secrets,
            ready: Ready::Logs(if self.sentinel {
                "+monitor"
            } else {
                "Ready to accept connections"
            }),
            port: self.port,
            _other_ports: self.other_ports,
        };
        server.wait_until_ready().await?;
        Ok(Redis(server))
    }

    fn new(secrets: &Arc<Secrets>, port: Port, sentinel: bool) -> Self {
        let config = String::new();
        let launch =
            Self { port, other_ports: Vec::new(), secrets: Arc::clone(secrets), config, sentinel };
        launch.set("bind", "127.0.0.1").with_login(secrets).with_transport(secrets)
    }

    fn with_login(self, secrets: &Secrets) -> Self {
        let user = |name| format!("{name} on >{} ~* &* +@all", secrets.password());
        let launch = self.set("user", user(PEER));
        match secrets.security.login {
            Login::Open => launch,
            Login::Password => launch.set("user", user("default")),
            Login::User => launch.set("user", "default off").set("user", user(USER)),
        }
    }

    fn with_transport(self, secrets: &Secrets) -> Self {
        let number = self.port.number();
        if !secrets.use_tls() {
            return self.set("port", number);
        }
        let file = |name| format!("{:?}", secrets.file(name));
        let mutual = secrets.security.transport == Transport::MutualTls;
        self.set_all(&[("port", "0"), ("tls-replication", "yes"), ("tls-cluster", "yes")])
            .set("tls-port", number)
            .set("tls-cert-file", file("server.pem"))
            .set("tls-key-file", file("server.key"))
            .set("tls-ca-cert-file", file("ca.pem"))
            .set("tls-auth-clients", if mutual { "yes" } else { "no" })
    }
}
