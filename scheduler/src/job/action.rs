//! What a job does.

use std::collections::BTreeMap;
use std::fmt;

use axum::http::{HeaderName, HeaderValue, Method, Uri};

use crate::{Error, Result};

/// What a job does. Any node may run any command or request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Command(Command),
    Http(HttpRequest),
    /// Calls the [function](crate::Functions) of this name, on a node that has it.
    Function(String),
}

/// A program, run without a shell as the node's user. Exit code 0 is success.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Command {
    /// The program, then its arguments.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The working directory, where a leading `~` is `HOME`. The node's own if not given.
    pub cwd: Option<String>,
    pub stdin: Option<String>,
}

/// An HTTP or HTTPS request. A 2xx reply is success.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HttpRequest {
    pub url: String,
    pub method: String,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

impl Command {
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    fn validate(&self) -> Result<()> {
        if self.argv.first().is_none_or(String::is_empty) {
            return Err(Error::invalid("the command is empty"));
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            return Err(Error::Invalid(format!("{name:?} cannot name an environment variable")));
        }
        let env = self.env.keys().chain(self.env.values());
        if self.argv.iter().chain(env).chain(&self.cwd).any(|text| text.contains('\0')) {
            return Err(Error::invalid("a command cannot contain a NUL character"));
        }
        Ok(())
    }
}

impl HttpRequest {
    pub fn post(url: impl Into<String>) -> Self {
        Self { url: url.into(), method: "POST".to_owned(), headers: BTreeMap::new(), body: None }
    }

    fn validate(&self) -> Result<()> {
        let url = self.url.parse::<Uri>().unwrap_or_default();
        let (Some("http" | "https"), Some(host)) = (url.scheme_str(), url.authority()) else {
            return Err(Error::invalid("the URL must read like https://example.com/path"));
        };
        if host.as_str().contains('@') {
            return Err(Error::invalid("put the URL's password in an Authorization header"));
        }
        if self.method.parse::<Method>().is_err() {
            return Err(Error::Invalid(format!("{:?} is not an HTTP method", self.method)));
        }
        for (name, value) in &self.headers {
            if name.parse::<HeaderName>().is_err() || value.parse::<HeaderValue>().is_err() {
                return Err(Error::Invalid(format!("the header {name:?} is not valid HTTP")));
            }
        }
        Ok(())
    }
}

impl Action {
    pub(super) fn validate(&self) -> Result<()> {
        match self {
            Self::Command(command) => command.validate(),
            Self::Http(request) => request.validate(),
            Self::Function(name) => super::validate_name(name),
        }
    }

    pub(crate) fn function(&self) -> Option<&str> {
        match self {
            Self::Function(name) => Some(name),
            Self::Command(_) | Self::Http(_) => None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(command) => f.write_str(&command.argv.join(" ")),
            Self::Http(request) => write!(f, "{} {}", request.method, request.url),
            Self::Function(name) => write!(f, "function {name}"),
        }
    }
}
