//! The one parser for store URLs: `SCHEME://[USER:PASS@]HOST[,HOST...][/PATH][?OPTIONS]`.
//!
//! A general URL parser will not do, since these name several hosts. No error, `Display` or
//! `Debug` here repeats a password, or any part of a URL where a mistyped one could have landed.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::tls::Tls;

/// Where a store is, and how to get in.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreUrl {
    pub kind: StoreKind,
    /// Each as `host:port`, with the store's usual port filled in.
    pub hosts: Vec<String>,
    /// The key prefix, database number or master name, with no slash at either end.
    pub path: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: Option<Tls>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoreKind {
    Redis,
    RedisSentinel,
    RedisCluster,
    Redlock,
    Etcd,
    ZooKeeper,
    Memory,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("bad store URL: {0}")]
pub struct UrlError(&'static str);

/// Scheme, store, usual port, and whether it implies TLS. A store's first row is how it prints.
const SCHEMES: [(&str, StoreKind, u16, bool); 10] = [
    ("redis", StoreKind::Redis, 6379, false),
    ("rediss", StoreKind::Redis, 6379, true),
    ("redis+sentinel", StoreKind::RedisSentinel, 26379, false),
    ("redis+cluster", StoreKind::RedisCluster, 6379, false),
    ("redlock", StoreKind::Redlock, 6379, false),
    ("etcd", StoreKind::Etcd, 2379, false),
    ("http", StoreKind::Etcd, 2379, false),
    ("https", StoreKind::Etcd, 2379, true),
    ("zk", StoreKind::ZooKeeper, 2181, false),
    ("memory", StoreKind::Memory, 0, false),
];

const BAD_SCHEME: UrlError = UrlError(
    "it must start with redis://, rediss://, redis+sentinel://, redis+cluster://, redlock://, \
     etcd://, zk:// or memory://",
);

impl FromStr for StoreUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(BAD_SCHEME)?;
        let &(_, kind, port, secure) =
            SCHEMES.iter().find(|row| row.0.eq_ignore_ascii_case(scheme)).ok_or(BAD_SCHEME)?;
        // The last `@` ends the credentials, so that a password may hold `/`, `?` or `@` as typed.
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let url = Self {
            kind,
            hosts: hosts.map(|host| with_port(host, port)).collect::<Result<_, _>>()?,
            path: decoded(path.trim_matches('/'))?.unwrap_or_default(),
            user: decoded(user)?,
            password: decoded(password)?,
            tls: tls_options(options, secure)?,
        };
        url.fault().map_or(Ok(url), |fault| Err(UrlError(fault)))
    }
}

impl StoreUrl {
    /// The whole URL, password and all, to hand to another process. Never log it.
    pub fn with_secrets(&self) -> String {
        let escaped = |part: &str| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
        let mut url = Self { path: escaped(&self.path), ..self.clone() }.to_string();
        if let Some(password) = &self.password {
            let user = escaped(self.user.as_deref().unwrap_or_default());
            url = url.replacen("://", &format!("://{user}:{}@", escaped(password)), 1);
        }
        if let Some(Tls { ca, cert, key }) = &self.tls {
            url += "?tls=true";
            for (name, file) in [("ca", ca), ("cert", cert), ("key", key)] {
                url.extend(
                    file.iter().map(|file| format!("&{name}={}", escaped(&file.to_string_lossy()))),
                );
            }
        }
        url
    }

    /// Adds the likely cause to a failure to connect. Servers are terse with strangers: most just
    /// hang up on a client that gets TLS wrong.
    pub fn with_advice(&self, failure: String) -> String {
        let says = |words: &[&str]| words.iter().any(|word| failure.to_lowercase().contains(word));
        let hung_up = says(&["reset", "broken pipe", "closed", "alert", "connection error"]);
        let advice = if says(&["noauth", "user name is empty"]) {
            "it wants USER:PASSWORD@ or :PASSWORD@ in the URL"
        } else if hung_up && self.tls.is_none() {
            "if it speaks TLS, add ?tls=true or ?ca=FILE to the URL"
        } else if hung_up {
            "if it wants a client certificate, check cert= and key= in the URL"
        } else {
            return failure;
        };
        format!("{failure} ({advice})")
    }

    fn fault(&self) -> Option<&'static str> {
        use StoreKind::{Memory, Redis, RedisCluster, RedisSentinel, Redlock, ZooKeeper};
        let repeats = self.hosts.iter().collect::<HashSet<_>>().len() < self.hosts.len();
        Some(match self.kind {
            Memory if self.hosts.is_empty() => return None,
            Memory => "memory:// takes no host",
            _ if self.hosts.is_empty() => "it names no host",
            _ if repeats => "it names a host twice",
            _ if self.user.is_some() && self.password.is_none() => {
                "credentials are USER:PASSWORD@ or :PASSWORD@"
            }
            ZooKeeper if self.user.is_none() && self.password.is_some() => {
                "zk:// has no default user: credentials are USER:PASSWORD@"
            }
            Redis if self.hosts.len() > 1 => {
                "redis:// takes one host; for more use redis+sentinel://, redis+cluster:// or redlock://"
            }
            Redis | Redlock if !self.path.is_empty() && self.path.parse::<u16>().is_err() => {
                "the path must be a database number"
            }
            RedisSentinel if self.path.is_empty() => {
                "redis+sentinel:// needs /MASTER after the hosts"
            }
            RedisCluster if !matches!(&*self.path, "" | "0") => "redis+cluster:// takes no path",
            _ => return None,
        })
    }
}

/// Names the store, without credentials or options.
impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = SCHEMES.iter().find(|row| row.1 == self.kind).map_or("", |row| row.0);
        let slash = if self.path.is_empty() { "" } else { "/" };
        write!(f, "{scheme}://{}{slash}{}", self.hosts.join(","), self.path)
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn decoded(part: &str) -> Result<Option<String>, UrlError> {
    let text =
        percent_decode_str(part).decode_utf8().map_err(|_| UrlError("a %-escape is not UTF-8"))?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}

fn with_port(host: &str, usual: u16) -> Result<String, UrlError> {
    match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
        None => Ok(format!("{host}:{usual}")),
        Some((name, port)) if !name.is_empty() && port.parse::<u16>().is_ok() => {
            Ok(host.to_owned())
        }
        Some(_) => Err(UrlError("a host must be NAME or NAME:PORT, with a port below 65536")),
    }
}

fn tls_options(options: &str, secure_scheme: bool) -> Result<Option<Tls>, UrlError> {
    let (mut tls, mut asked) = (Tls::default(), None);
    for (name, value) in form_urlencoded::parse(options.as_bytes()) {
        let path = (!value.is_empty()).then(|| PathBuf::from(&*value));
        match &*name {
            "tls" => asked = Some(value.parse().map_err(|_| UrlError("tls is true or false"))?),
            "ca" => tls.ca = path,
            "cert" => tls.cert = path,
            "key" => tls.key = path,
            _ => return Err(UrlError("the options are tls, ca, cert and key")),
        }
    }
    let implied = secure_scheme || tls != Tls::default();
    if tls.cert.is_some() != tls.key.is_some() {
        Err(UrlError("cert and key go together"))
    } else if implied && asked == Some(false) {
        Err(UrlError("tls=false contradicts the scheme or the certificates"))
    } else {
        Ok(asked.unwrap_or(implied).then_some(tls))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        for (typed, meant) in [
            ("redis://localhost", "redis://localhost:6379"),
            (" REDIS://[::1]/2\n", "redis://[::1]:6379/2"),
            ("redis+sentinel://a, b:1/main", "redis+sentinel://a:26379,b:1/main"),
            ("http://a:1/", "etcd://a:1"),
            ("zk://a,b/team/locks/", "zk://a:2181,b:2181/team/locks"),
            ("memory://", "memory://"),
        ] {
            assert_eq!(typed.parse::<StoreUrl>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_password_is_kept_whole_and_never_shown() {
        let url: StoreUrl = "etcd://ann:s3/c?r@t%21@a?ca=ca.pem".parse().unwrap();
        assert_eq!(url.password.as_deref(), Some("s3/c?r@t!"));
        assert_eq!(url.tls.as_ref().unwrap().ca, Some("ca.pem".into()));
        assert_eq!(format!("{url} {url:?}"), "etcd://a:2379 etcd://a:2379");
        assert_eq!(url.with_secrets().parse(), Ok(url));
    }

    #[test]
    fn a_bad_url_gets_its_cause_and_is_not_repeated() {
        for (typed, cause) in [
            ("localhost:6379", "must start with"),
            ("redis://ann:secret", "NAME:PORT"),
            ("redis://secret@a", ":PASSWORD@"),
            ("zk://:secret@a", "no default user"),
            ("redis://a,b", "one host"),
            ("redlock://a,a:6379,b", "twice"),
            ("redis+sentinel://a", "/MASTER"),
            ("etcd://a?password=secret", "options are"),
            ("etcd://a?cert=c.pem", "go together"),
            ("rediss://a?tls=false", "contradicts"),
        ] {
            let message = typed.parse::<StoreUrl>().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{typed}: {message}");
        }
    }
}
