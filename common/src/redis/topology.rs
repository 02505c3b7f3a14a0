//! Which server is master, and the settings for connecting to it.

use std::collections::HashMap;
use std::sync::Arc;

use deadpool_redis::{Manager, Pool, PoolError};
use futures_util::FutureExt;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo, RedisConnectionInfo, RedisError, RedisResult, TlsCertificates,
};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::sentinel::Sentinels;
use super::{DEFAULT_TIMEOUT, Link, unreachable};
use crate::crew::Crew;
use crate::url::{StoreKind, StoreUrl};

const LENT_PER_SERVER: usize = 32;

pub(super) struct Topology {
    /// Credentials and TLS, the same for every server. Its address is that of the first.
    settings: ConnectionInfo,
    layout: Layout,
    pools: Mutex<HashMap<String, Pool>>,
}

enum Layout {
    Single,
    Sentinel(Arc<Sentinels>),
    Cluster(Box<ClusterClient>),
}

impl Topology {
    pub fn new(url: &StoreUrl) -> RedisResult<Self> {
        let certificates = certificates(url)?;
        let first =
            url.hosts.first().ok_or_else(|| misconfigured(format!("{url} is not a Redis URL")))?;
        let settings = settings(url, first, certificates.clone())?;
        let seeds =
            || url.hosts.iter().map(|host| at(&settings, host)).collect::<RedisResult<Vec<_>>>();
        let layout = match url.kind {
            StoreKind::Redis => Layout::Single,
            StoreKind::RedisSentinel => {
                Layout::Sentinel(Sentinels::new(seeds()?, url.path.clone()))
            }
            StoreKind::RedisCluster => {
                let mut cluster = ClusterClient::builder(seeds()?)
                    .tcp_settings(settings.tcp_settings().clone())
                    .connection_timeout(DEFAULT_TIMEOUT / 4)
                    // Enough to follow redirects. Callers retry through a failover themselves.
                    .retries(3)
                    .min_retry_wait(10)
                    .max_retry_wait(100);
                if let Some(certificates) = certificates {
                    cluster = cluster.certs(certificates);
                }
                Layout::Cluster(Box::new(cluster.build()?))
            }
            _ => {
                return Err(misconfigured(format!(
                    "{url} is not a Redis server, Sentinel or Cluster"
                )));
            }
        };
        Ok(Self { settings, layout, pools: Mutex::default() })
    }

    pub fn of_client(client: &Client) -> Self {
        let settings = client.get_connection_info().clone();
        let tcp = settings.tcp_settings().clone().set_nodelay(true);
        Self {
            settings: settings.set_tcp_settings(tcp),
            layout: Layout::Single,
            pools: Mutex::default(),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.layout, Layout::Cluster(_))
    }

    pub fn database(&self) -> i64 {
        self.settings.redis_settings().db()
    }

    pub fn first_host(&self) -> RedisResult<String> {
        Ok(host_and_port(&self.settings.addr().to_string())?.0)
    }

    /// The master of a store that is not a cluster.
    pub async fn master(&self) -> RedisResult<String> {
        match &self.layout {
            Layout::Sentinel(sentinels) => sentinels.ask().await,
            _ => Ok(self.settings.addr().to_string()),
        }
    }

    /// Whether the sentinels have since named another master. The old one may not know yet.
    pub fn has_demoted(&self, address: &str) -> bool {
        matches!(&self.layout, Layout::Sentinel(sentinels) if sentinels.name_other_than(address))
    }

    /// A cluster connects in a task of its own, which a caller's short timeout cannot cut off.
    pub async fn dial(&self, crew: Option<&Crew>) -> RedisResult<Link> {
        if let Layout::Cluster(cluster) = &self.layout {
            let connection = cluster.get_pending_async_connection_with_config(Default::default());
            return Ok(Link::Cluster { connection, being_replaced: false.into() });
        }
        let address = self.master().await?;
        let settings = self.settings_for(&address)?;
        let (Some(crew), ConnectionAddr::Tcp(host, port)) = (crew, settings.addr()) else {
            return Ok(Link::Server { connection: open(settings).await?, address, _driver: None });
        };
        let socket = TcpStream::connect((host.as_str(), *port)).await?;
        socket.set_nodelay(true)?;
        let (connection, driver) =
            MultiplexedConnection::new_with_config(settings.redis_settings(), socket, untimed())
                .await?;
        let dropped = CancellationToken::new();
        crew.spawn(dropped.clone().run_until_cancelled_owned(driver).map(drop));
        Ok(Link::Server { connection, address, _driver: Some(dropped.drop_guard()) })
    }

    /// Like [`dial`](Self::dial), but returns only once a cluster knows its slots.
    pub async fn dial_and_wait(&self) -> RedisResult<Link> {
        let Layout::Cluster(cluster) = &self.layout else { return self.dial(None).await };
        let connection = cluster.get_async_connection().await?;
        Ok(Link::Cluster { connection, being_replaced: false.into() })
    }

    pub fn settings_for(&self, address: &str) -> RedisResult<ConnectionInfo> {
        match self.layout {
            Layout::Single => Ok(self.settings.clone()),
            _ => at(&self.settings, address),
        }
    }

    /// A pool per address, since deadpool's Sentinel pool would keep a demoted master.
    pub async fn lend(&self, address: &str) -> RedisResult<deadpool_redis::Connection> {
        let known = self.pools.lock().get(address).cloned();
        let pool = match known {
            Some(pool) => pool,
            None => {
                let manager = Manager::new_with_config(self.settings_for(address)?, untimed())?;
                let pool = Pool::builder(manager).max_size(LENT_PER_SERVER).build();
                let pool = pool.map_err(|error| misconfigured(error.to_string()))?;
                self.pools.lock().entry(address.to_owned()).or_insert(pool).clone()
            }
        };
        pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => unreachable(other.to_string()),
        })
    }
}

pub(super) async fn open(settings: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    Client::open(settings)?.get_multiplexed_async_connection_with_config(&untimed()).await
}

/// Callers set the limits; the client's own 500 ms would cut off a slow fsync or a blocking read.
fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

fn certificates(url: &StoreUrl) -> RedisResult<Option<TlsCertificates>> {
    let Some(tls) = &url.tls else { return Ok(None) };
    let pem = tls.read().map_err(|error| misconfigured(error.to_string()))?;
    let client_tls =
        pem.identity.map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
    Ok(Some(TlsCertificates { client_tls, root_cert: pem.ca }))
}

fn settings(
    url: &StoreUrl,
    address: &str,
    tls: Option<TlsCertificates>,
) -> RedisResult<ConnectionInfo> {
    let mut login = RedisConnectionInfo::default();
    // The cluster client times only the handshake: without one, a frozen node hangs it for ever.
    if url.kind != StoreKind::RedisCluster {
        login = login.set_skip_set_lib_name();
    }
    if url.kind == StoreKind::Redis {
        login = login.set_db(url.path.parse().unwrap_or(0));
    }
    if let Some(password) = &url.password {
        login = login.set_username(url.user.as_deref().unwrap_or("default")).set_password(password);
    }
    let (host, port) = host_and_port(address)?;
    let address = match tls {
        Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        None => ConnectionAddr::Tcp(host, port),
    };
    let tcp = TcpSettings::default().set_nodelay(true);
    let settings = address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp);
    match tls {
        Some(tls) => Ok(Client::build_with_tls(settings, tls)?.get_connection_info().clone()),
        None => Ok(settings),
    }
}

/// The same settings for another server.
fn at(settings: &ConnectionInfo, address: &str) -> RedisResult<ConnectionInfo> {
    let (host, port) = host_and_port(address)?;
    let address = match settings.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    };
    Ok(settings.clone().set_addr(address))
}

fn host_and_port(address: &str) -> RedisResult<(String, u16)> {
    let parts = address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parts.ok_or_else(|| misconfigured(format!("{address} is not HOST:PORT")))?;
    Ok((host.trim_matches(['[', ']']).to_owned(), port))
}

fn misconfigured(detail: String) -> RedisError {
    (ErrorKind::InvalidClientConfig, "bad Redis settings", detail).into()
}
