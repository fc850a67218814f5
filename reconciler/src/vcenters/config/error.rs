//! What is wrong with the settings, and where.

use std::fmt;

use volwarden_shared::Key;

/// Why the settings cannot be used. It says where to look and what to do, and quotes no value but the cluster id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "Secret {0} has not been read yet; if this lasts, check that the reconciler may list and watch it"
    )]
    NotRead(Key),
    #[error(
        "there is no Secret {0}; create it, or point the chart's vcenter.secret at the vSphere CSI driver's"
    )]
    NoSecret(Key),
    #[error("cannot keep the cluster id in ConfigMap {0}: {1}")]
    NoClusterId(Key, String),
    #[error(
        "the cluster id has changed from {in_use:?} to {configured:?}, and Volwarden keeps to the old \
         one; put that back, or if the CSI driver now uses the new one, confirm it with `{command}`"
    )]
    ClusterIdChanged {
        in_use: String,
        configured: String,
        command: String,
    },
    #[error("{0}")]
    Invalid(String),
}

/// Where a setting was written.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum Origin {
    #[strum(to_string = "line {0} of the vCenter configuration")]
    Line(usize),
    #[strum(to_string = "environment variable {0}")]
    Variable(String),
    #[strum(to_string = "key {0} of the vCenter Secret")]
    SecretKey(&'static str),
}

impl Origin {
    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        ConfigError::Invalid(format!("{self}: {problem}"))
    }
}
