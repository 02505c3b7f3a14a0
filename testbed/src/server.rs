//! What every store has in common: a process, its ports, and a way to tell that it is ready.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use baton_common::url::StoreUrl;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::port::Port;
use crate::wait::Patience;
use crate::{Process, Proxy, Result, Secrets, Usage};

/// A frozen server accepts connections and never answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// Setting a server up must not fail because the machine is busy.
pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

/// One Redis, etcd or ZooKeeper process. It keeps its ports and its data through restarts.
#[derive(Debug)]
pub struct Server {
    pub(crate) process: Process,
    pub(crate) scheme: &'static str,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) ready: Ready,
    pub(crate) port: Port,
    pub(crate) _other_ports: Vec<Port>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ready {
    Logs(&'static str),
    Answers { question: &'static str, with: &'static str },
}

impl Server {
    /// Where clients connect.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr
    }

    /// The URL that Baton's programs take.
    pub fn url(&self) -> String {
        self.secrets.url(self.scheme, [self.addr()], "")
    }

    /// The URL that reaches this server through `proxy`.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.secrets.url(self.scheme, [proxy.addr()], "")
    }

    /// Its password and certificates.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Freezes it. Connections stay open and get no answer.
    pub fn pause(&self) {
        self.process.pause();
    }

    /// Thaws it.
    pub fn resume(&self) {
        self.process.resume();
    }

    /// Sends SIGKILL, and returns once it is dead.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Kills it if it is alive, starts it on the same port and data, and waits until it serves.
    pub async fn restart(&self) -> Result<()> {
        self.process.restart()?;
        self.wait_until_ready().await
    }

    /// Its CPU time and memory, or `None` if it is dead.
    pub fn usage(&self) -> Option<Usage> {
        self.process.usage()
    }

    /// The process, for its id, log and folder.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub(crate) fn store_url(&self) -> io::Result<StoreUrl> {
        self.url().parse().map_err(io::Error::other)
    }

    pub(crate) async fn wait_until_ready(&self) -> Result<()> {
        match self.ready {
            Ready::Logs(text) => self.process.wait_for_log(text).await.map(drop),
            Ready::Answers { question, with } => {
                let mut patience = Patience::new(format!("{} to serve", self.url()));
                while !ask(self.addr(), question, ANSWER_TIMEOUT)
                    .await
                    .is_ok_and(|answer| answer.contains(with))
                {
                    self.process.check_alive()?;
                    patience.pause().await?;
                }
                Ok(())
            }
        }
    }
}

/// Sends `question` on a new connection, and reads until the server closes it.
pub(crate) async fn ask(addr: SocketAddr, question: &str, limit: Duration) -> io::Result<String> {
    let exchange = async {
        let mut stream = TcpStream::connect(addr).await?;
        stream.write_all(question.as_bytes()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    };
    tokio::time::timeout(limit, exchange).await?
}
