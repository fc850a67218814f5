//! How a call can fail. The first thing that an error says is what became of the request.

use crate::fault::{Fault, FaultKind};
use crate::ids::ParseError;
use crate::thumbprint::Thumbprint;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request never reached vCenter, so it changed nothing.
    #[error(transparent)]
    NotSent(#[from] NotSent),
    /// vCenter answered with a fault: to the call, in its task, or in the volume's own result.
    #[error(transparent)]
    Refused(Box<Fault>),
    /// There is no usable answer. A write may have been applied, or may still be: look again before resending it.
    #[error(transparent)]
    Unknown(#[from] Unknown),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotSent {
    #[error("this replica may not call vCenter: it is not the leader, or it is stopping")]
    GateClosed,
    #[error("{method} would change vCenter, which observe mode forbids")]
    ReadOnly { method: &'static str },
    #[error("vCenter {host} cannot be reached: {reason}")]
    Unreachable { host: String, reason: String },
    #[error(
        "vCenter {host} presented a certificate that is not trusted ({reason}), so no credentials were sent; \
         if {presented} is really its SHA-256 thumbprint, set that as `thumbprint`, or give its CA as `ca-file`"
    )]
    Untrusted {
        host: String,
        reason: String,
        presented: Thumbprint,
    },
    #[error(
        "vCenter {host} refused the user name or password; correct them in the Secret \
         (unchanged ones are tried only every three minutes, so that the account is not locked)"
    )]
    LoginRefused { host: String },
    /// The request cannot be expressed, or something that it needs could not be looked up.
    #[error("{0}")]
    Unprepared(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unknown {
    #[error("vCenter's reply to {method} was lost: {reason}")]
    ReplyLost {
        method: &'static str,
        reason: String,
    },
    #[error("vCenter no longer knows the task of {method}")]
    TaskVanished { method: &'static str },
    /// The wait ended, by its time limit or because the gate closed, and the task may still be running.
    #[error("the task of {method} was not seen to finish: {reason}")]
    TaskUnfinished {
        method: &'static str,
        reason: String,
    },
    /// vCenter itself lost track of the work, for instance because the host stopped answering.
    #[error(transparent)]
    Interrupted(Box<Fault>),
    /// vCenter broke down in a call that starts a task, so the task may be running though no reply names it.
    #[error(transparent)]
    TaskUnnamed(Box<Fault>),
    /// vCenter answered, but not with something to rely on, such as a VM with no devices.
    #[error("vCenter's answer cannot be used: {0}")]
    Unusable(String),
}

/// An endpoint that no client can be made for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetupError {
    #[error("the host must be a DNS name or an IP address, with no scheme, port or path")]
    Host,
    #[error(
        "the CA file holds no certificate; it must be PEM, with a line \"-----BEGIN CERTIFICATE-----\""
    )]
    Authorities,
    #[error("TLS cannot be set up: {0}")]
    Tls(String),
}

impl Error {
    /// The fault with which vCenter refused, if it did.
    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Refused(fault) => Some(fault),
            Self::NotSent(_) | Self::Unknown(_) => None,
        }
    }

    /// Whether vCenter refused with this fault, or with one that it caused.
    pub fn is(&self, kind: &FaultKind) -> bool {
        self.fault().is_some_and(|fault| fault.is(kind))
    }

    /// The message without vCenter's operation id, which differs on every try and would keep a status from resting.
    pub fn summary(&self) -> String {
        match self {
            Self::Refused(fault)
            | Self::Unknown(Unknown::Interrupted(fault) | Unknown::TaskUnnamed(fault)) => {
                fault.summary()
            }
            other => other.to_string(),
        }
    }

    pub(crate) fn unusable(what: impl Into<String>) -> Self {
        Unknown::Unusable(what.into()).into()
    }

    /// Recasts the failure of a lookup as that of the write which needed it, and so was never sent.
    pub(crate) fn before_write(self) -> Self {
        match self {
            Self::NotSent(_) => self,
            failed => NotSent::Unprepared(failed.summary()).into(),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        if fault.is(&FaultKind::Interrupted) {
            Unknown::Interrupted(Box::new(fault)).into()
        } else {
            Self::Refused(Box::new(fault))
        }
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::unusable(error.to_string())
    }
}

/// Makes a server's text fit for a log line or a condition: one line, printable and short.
pub(crate) fn one_line(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    let words: Vec<_> = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .take(MAX_CHARS)
        .collect();
    let mut line = words.join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_CHARS) {
        line.replace_range(end.., "...");
    }
    line
}
