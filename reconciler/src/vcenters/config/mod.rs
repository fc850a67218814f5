//! Turns a Secret's data and the environment into settings. Pure.

mod cluster;
mod sources;
mod syntax;
#[cfg(test)]
mod tests;
mod values;

use std::{collections::BTreeMap, fmt};

use volwarden_shared::Key;
use volwarden_vsphere::{Address, Credentials, SetupError, Thumbprint};

pub(super) use self::{
    cluster::{CLUSTER_ID_CONFIG_MAP, Identity},
    sources::FILE_KEYS,
    syntax::MAX_FILE_BYTES,
};
use self::{
    sources::{ServerSection, Sources},
    values::{Section, Setting},
};

const DEFAULT_MAX_SNAPSHOTS: usize = 3;

pub(super) type SecretData = BTreeMap<String, Vec<u8>>;
pub(super) type Environment = BTreeMap<String, String>;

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
    #[error("cannot keep the cluster id in ConfigMap {record}: {cause}")]
    NoClusterId { record: Key, cause: String },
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Line(usize),
    Variable(String),
    SecretKey(&'static str),
}

impl Origin {
    pub fn error(&self, problem: impl fmt::Display) -> ConfigError {
        ConfigError::Invalid(format!("{self}: {problem}"))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line} of the vCenter configuration"),
            Self::Variable(name) => write!(f, "environment variable {name}"),
            Self::SecretKey(key) => write!(f, "key {key} of the vCenter Secret"),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Config {
    pub identity: Identity,
    pub servers: Vec<Server>,
    pub snapshot_limits: SnapshotLimits,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Server {
    pub address: Address,
    pub credentials: Credentials,
    pub verification: Verification,
    pub datacenters: Vec<String>,
}

/// How the settings say to recognise a vCenter.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verification {
    Off,
    /// Paths, which are those of the driver's Pod.
    CaFiles(Vec<String>),
    Thumbprint(Thumbprint),
    Unspecified,
}

/// How many CNS snapshots a block volume may have. The driver enforces these, and CNS does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotLimits {
    global: usize,
    vsan: Option<usize>,
    vvol: Option<usize>,
}

impl SnapshotLimits {
    pub fn for_datastore(&self, url: &str) -> usize {
        let url = url.to_ascii_lowercase();
        let specific = [("vsan", self.vsan), ("vvol", self.vvol)]
            .into_iter()
            .find(|(kind, _)| url.contains(kind));
        specific.and_then(|(_, limit)| limit).unwrap_or(self.global)
    }
}

impl Config {
    pub fn read(secret: &SecretData, environment: &Environment) -> Result<Self, ConfigError> {
        let Sources {
            global,
            servers,
            mut warnings,
        } = Sources::gather(secret, environment)?;
        if servers.is_empty() {
            return Err(ConfigError::Invalid(format!(
                "no vCenter is named; give {} a [VirtualCenter \"host\"] section, or give the Secret a key `host`",
                FILE_KEYS[0]
            )));
        }
        let servers = servers
            .into_iter()
            .map(|server| Server::read(server, &global, &mut warnings));
        Ok(Self {
            servers: servers.collect::<Result<_, _>>()?,
            identity: Identity::read(&global, environment)?,
            snapshot_limits: SnapshotLimits {
                global: global
                    .count(sources::MAX_SNAPSHOTS)?
                    .unwrap_or(DEFAULT_MAX_SNAPSHOTS),
                vsan: global.count(sources::MAX_SNAPSHOTS_VSAN)?,
                vvol: global.count(sources::MAX_SNAPSHOTS_VVOL)?,
            },
            warnings,
        })
    }
}

impl Server {
    fn read(
        section: ServerSection,
        global: &Section,
        warnings: &mut Vec<String>,
    ) -> Result<Self, ConfigError> {
        let ServerSection {
            host,
            origin,
            settings,
        } = section;
        let settings = settings.or(global);
        let port = settings.get("port", "a number from 1 to 65535", |port| {
            port.parse().ok().filter(|port| *port > 0)
        })?;
        let address = Address {
            host: host.clone(),
            port: port.unwrap_or(443),
        };
        if !address.is_valid() {
            return Err(origin.error(SetupError::Host));
        }

        let missing = |key: &str| {
            origin.error(format!(
                "vCenter {host} has no {key}; set `{key}` for it, or in [Global]"
            ))
        };
        let user = settings.text("user")?.ok_or_else(|| missing("user"))?;
        let password = settings
            .get("password", "text", |password| Some(password.into()))?
            .ok_or_else(|| missing("password"))?;
        if !user.contains(['@', '\\']) {
            warnings.push(format!("the user for vCenter {host} has no domain; Volwarden accepts that, but the CSI driver may not"));
        }

        let thumbprint = || {
            settings.get(
                "thumbprint",
                "40 or 64 hex digits, with or without colons",
                |text| text.parse().ok(),
            )
        };
        let ca_files = settings.list("ca-file", ':')?;
        let verification = if settings.flag("insecure-flag")? || global.flag("insecure-flag")? {
            warnings.push(format!("the certificate of vCenter {host} is not checked; replace insecure-flag with a thumbprint or a CA"));
            Verification::Off
        } else if ca_files.is_empty() {
            thumbprint()?.map_or(Verification::Unspecified, Verification::Thumbprint)
        } else {
            Verification::CaFiles(ca_files)
        };
        Ok(Self {
            address,
            credentials: Credentials { user, password },
            verification,
            datacenters: settings.list("datacenters", ',')?,
        })
    }
}
