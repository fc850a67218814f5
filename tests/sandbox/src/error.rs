//! The one error type of the sandbox, and of the tests that run in it.

use std::path::Path;

/// What a test, a demo chapter or a sandbox operation returns.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A check did not hold, or a step could not be done. The text says which and why.
    #[error("{0}")]
    Failed(String),
    #[error("timed out after {seconds} s waiting until {what}: {last}")]
    Timeout {
        what: String,
        seconds: u64,
        last: Box<Error>,
    },
    #[error("{}: {source}", .path.display())]
    File {
        path: Box<Path>,
        source: std::io::Error,
    },
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Kubernetes(Box<kube::Error>),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error(transparent)]
    VCenter(#[from] crate::vcenter::Error),
    #[error("unexpected JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
}

impl Error {
    pub fn failed(reason: impl std::fmt::Display) -> Self {
        Self::Failed(reason.to_string())
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Kubernetes(Box::new(error))
    }
}

/// Adds the path to a file system error, which does not name it.
pub trait AtPath<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> AtPath<T> for std::io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::File {
            path: path.as_ref().into(),
            source,
        })
    }
}

/// Returns [`Error::Failed`] with the formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Failed(format!($($message)+)));
        }
    };
}

/// Returns [`Error::Failed`], showing both sides, unless they are equal.
#[macro_export]
macro_rules! ensure_eq {
    ($actual:expr, $expected:expr $(,)?) => {
        match (&$actual, &$expected) {
            (actual, expected) => {
                $crate::ensure!(
                    *actual == *expected,
                    "{}:{}: `{}` is {actual:?}, expected {expected:?}",
                    file!(),
                    line!(),
                    stringify!($actual),
                );
            }
        }
    };
}
