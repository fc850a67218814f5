//! What a client is made from.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use crate::error::{Error, NotSent, Result, SetupError};
use crate::tls::Trust;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A DNS name or an IP address.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn is_valid(&self) -> bool {
        self.url().is_ok()
    }

    pub fn url(&self) -> Result<Url, SetupError> {
        let host = self
            .host
            .parse::<Ipv6Addr>()
            .map(Host::Ipv6)
            .or_else(|_| Host::parse(&self.host));
        host.and_then(|host| Url::parse(&format!("https://{host}:{}", self.port)))
            .map_err(|_| SetupError::Host)
    }
}

#[derive(Clone, Debug)]
pub struct Credentials {
    pub user: String,
    pub password: SecretString,
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user && self.password.expose_secret() == other.password.expose_secret()
    }
}

impl Eq for Credentials {}

/// Where a vCenter is, and how to recognise it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub address: Address,
    pub trust: Trust,
    /// Names or inventory paths. They settle which datastore is meant where several datacenters use one name.
    pub datacenters: Vec<String>,
}

/// Asked before every request but a logout. While it answers `false`, nothing is sent.
pub type Gate = Arc<dyn Fn() -> bool + Send + Sync>;

/// Told each call's method, outcome and duration. For a task that includes the wait.
pub type Observer = Arc<dyn Fn(&'static str, Outcome, Duration) + Send + Sync>;

/// Remembers refused credentials beyond the client's own life, so that a restart does not try them again at once.
pub trait Refusals: Send + Sync {
    /// How long ago that vCenter refused these credentials, if it last did. Until this answers, nobody logs in.
    fn age<'a>(
        &'a self,
        host: &'a str,
        credentials: &'a Credentials,
    ) -> BoxFuture<'a, Result<Option<Duration>, NotSent>>;

    /// Notes the credentials that were just refused, or with `None` that a login has worked.
    fn note<'a>(&'a self, host: &'a str, refused: Option<&'a Credentials>) -> BoxFuture<'a, ()>;
}

#[derive(Clone)]
pub struct Options {
    /// Fails every write with [`NotSent::ReadOnly`].
    pub read_only: bool,
    pub gate: Option<Gate>,
    pub observer: Option<Observer>,
    pub refusals: Option<Arc<dyn Refusals>>,
    /// How long to wait for a task before its outcome counts as unknown.
    pub task_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            read_only: false,
            gate: None,
            observer: None,
            refusals: None,
            task_timeout: Duration::from_mins(5),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Success,
    Refused,
    NotSent,
    Unknown,
}

impl Outcome {
    pub(crate) fn of<T>(result: &Result<T>) -> Self {
        match result {
            Ok(_) => Self::Success,
            Err(Error::Refused(_)) => Self::Refused,
            Err(Error::NotSent(_)) => Self::NotSent,
            Err(Error::Unknown(_)) => Self::Unknown,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Refused => "refused",
            Self::NotSent => "not_sent",
            Self::Unknown => "unknown",
        }
    }
}
