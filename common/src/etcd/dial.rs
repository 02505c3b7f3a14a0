//! Picks a member that answers and has a leader.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, GetOptions, Identity, TlsOptions};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tonic::Code;

use super::EtcdError;
use crate::tls::Tls;
use crate::url::{StoreKind, StoreUrl};

/// Each member's lead over the next. A hung one costs this much, not a whole timeout.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) enum Dialler {
    Given(Box<Client>),
    Members { hosts: Vec<String>, options: Box<ConnectOptions>, first: AtomicUsize },
}

impl Dialler {
    pub fn new(url: &StoreUrl) -> Result<Self, EtcdError> {
        if url.kind != StoreKind::Etcd {
            return Err(EtcdError::Refused(format!("{url} is not an etcd URL")));
        }
        let mut options =
            ConnectOptions::new().with_require_leader(true).with_auto_token_refresh(true);
        if let Some(password) = &url.password {
            options = options.with_user(url.user.as_deref().unwrap_or("root"), password);
        }
        if let Some(tls) = &url.tls {
            options = options.with_tls(tls_options(tls)?);
        }
        Ok(Self::Members {
            hosts: url.hosts.clone(),
            options: Box::new(options),
            first: AtomicUsize::new(0),
        })
    }

    /// Tries the members in turn, leaving the one that was last given up until the end.
    pub async fn dial(&self) -> Result<Client, EtcdError> {
        let (hosts, options, first) = match self {
            Self::Given(client) => return Ok(Client::clone(client)),
            Self::Members { hosts, options, first } => (hosts, options, first),
        };
        let turns =
            hosts.iter().enumerate().cycle().skip(first.load(Ordering::Relaxed)).take(hosts.len());
        let mut attempts = FuturesUnordered::new();
        for (place, (index, host)) in (0..).zip(turns) {
            attempts.push(async move {
                tokio::time::sleep(HEAD_START * place).await;
                (index, probe(host, options).await)
            });
        }
        let mut failures = Vec::new();
        while let Some((index, outcome)) = attempts.next().await {
            match outcome.map_err(EtcdError::from) {
                Err(EtcdError::Unavailable(why)) => {
                    failures.push(format!("{}: {why}", hosts[index]))
                }
                decided => {
                    first.store(index + 1, Ordering::Relaxed);
                    return decided;
                }
            }
        }
        Err(EtcdError::Unavailable(failures.join("; ")))
    }
}

async fn probe(host: &str, options: &ConnectOptions) -> Result<Client, etcd_client::Error> {
    let mut client = Client::connect([host], Some(options.clone())).await?;
    match client.get("health", Some(GetOptions::new().with_serializable())).await {
        // A user who is confined to a prefix may not read this key, but has had an answer.
        Err(etcd_client::Error::GRpcStatus(status)) if status.code() == Code::PermissionDenied => {
            Ok(client)
        }
        answer => answer.map(|_| client),
    }
}

fn tls_options(tls: &Tls) -> Result<TlsOptions, EtcdError> {
    let pem = tls.read().map_err(|error| EtcdError::Refused(error.to_string()))?;
    let options = match pem.ca {
        Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(ca)),
        None => TlsOptions::new().with_native_roots(),
    };
    Ok(match pem.identity {
        Some((cert, key)) => options.identity(Identity::from_pem(cert, key)),
        None => options,
    })
}
