//! Opens a ZooKeeper session with a URL's hosts, password and certificates.

use std::io::{Error, Result};

use zookeeper_client::{Client, Connector, TlsOptions};

use crate::tls::Tls;
use crate::url::StoreUrl;

/// `connector` carries the timeouts. The URL's prefix is for the caller to put on its paths.
pub async fn connect(url: &StoreUrl, mut connector: Connector) -> Result<Client> {
    if let (Some(user), Some(password)) = (&url.user, &url.password) {
        connector = connector.with_auth("digest", format!("{user}:{password}").as_bytes());
    }
    let hosts = url.hosts.join(",");
    let client = match &url.tls {
        Some(tls) => connector.with_tls(tls_options(tls)?).secure_connect(&hosts).await,
        None => connector.connect(&hosts).await,
    };
    client.map_err(|error| match error {
        // The client keeps the reason to itself.
        zookeeper_client::Error::NoHosts => Error::other(format!(
            "no ZooKeeper at {hosts} took the connection: check that it is up, the URL's TLS \
             options, and that this machine is within its maxClientCnxns"
        )),
        error => Error::other(format!("ZooKeeper at {hosts}: {error}")),
    })
}

fn tls_options(tls: &Tls) -> Result<TlsOptions> {
    let pem = tls.read()?;
    let text = |bytes| String::from_utf8(bytes).map_err(Error::other);
    let ca = pem.ca.ok_or_else(|| Error::other("ZooKeeper with TLS needs ca=FILE in its URL"))?;
    let options = TlsOptions::new().with_pem_ca(&text(ca)?).map_err(Error::other)?;
    let Some((cert, key)) = pem.identity else { return Ok(options) };
    options.with_pem_identity(&text(cert)?, &text(key)?).map_err(Error::other)
}
