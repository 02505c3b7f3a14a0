//! Passwords and certificates, made afresh for each server or cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::temp_dir;

/// The name of the user that [`Login::User`] makes.
pub(crate) const USER: &str = "baton";

/// What a server asks of its clients. Its URL carries all that they need.
#[derive(Clone, Copy, Debug, Default)]
pub struct Security {
    /// Who may enter.
    pub login: Login,
    /// How they connect.
    pub transport: Transport,
}

/// Who may enter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Login {
    /// Anyone.
    #[default]
    Open,
    /// The built-in user, with a password: `default` on Redis, `root` on etcd.
    Password,
    /// A user named `baton`, who may read and write every key.
    User,
}

/// How clients connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// In the clear.
    #[default]
    Plain,
    /// By TLS, to a server whose certificate is from a private authority.
    Tls,
    /// By TLS, showing a certificate from the same authority.
    MutualTls,
}

/// The secrets of one server or cluster.
#[derive(Debug)]
pub struct Secrets {
    pub(crate) security: Security,
    password: String,
    folder: TempDir,
}

impl Secrets {
    /// The password of every user.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// With TLS, the path of `ca.pem`, `server.pem`, `server.key`, `client.pem` or `client.key`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn new(security: Security) -> io::Result<Arc<Self>> {
        let password = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let secrets = Self { security, password, folder: temp_dir()? };
        if secrets.use_tls() {
            for (name, pem) in certificates().map_err(io::Error::other)? {
                fs::write(secrets.file(&name), pem)?;
            }
        }
        Ok(Arc::new(secrets))
    }

    pub(crate) fn use_tls(&self) -> bool {
        self.security.transport != Transport::Plain
    }

    pub(crate) fn url(
        &self,
        scheme: &str,
        hosts: impl IntoIterator<Item = SocketAddr>,
        path: &str,
    ) -> String {
        let login = match self.security.login {
            Login::Open => String::new(),
            Login::Password => format!(":{}@", self.password),
            Login::User => format!("{USER}:{}@", self.password),
        };
        let hosts: Vec<_> = hosts.into_iter().map(|host| host.to_string()).collect();
        let folder = self.folder.path().display();
        let options = match self.security.transport {
            Transport::Plain => String::new(),
            Transport::Tls => format!("?ca={folder}/ca.pem"),
            Transport::MutualTls => {
                format!("?ca={folder}/ca.pem&cert={folder}/client.pem&key={folder}/client.key")
            }
        };
        format!("{scheme}://{login}{}{path}{options}", hosts.join(","))
    }
}

/// File names and their contents.
fn certificates() -> Result<Vec<(String, String)>, rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Baton testbed");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut files = vec![("ca.pem".to_owned(), authority.pem())];
    for name in ["server", "client"] {
        let mut subject = CertificateParams::new(["127.0.0.1".to_owned()])?;
        subject.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate()?;
        files.push((format!("{name}.pem"), subject.signed_by(&key, &authority)?.pem()));
        files.push((format!("{name}.key"), key.serialize_pem()));
    }
    Ok(files)
}
