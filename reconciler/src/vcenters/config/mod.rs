//! Turns a Secret's data and the environment into settings. Pure.

mod cluster;
mod error;
mod sources;
mod syntax;
#[cfg(test)]
mod tests;
mod values;

use itertools::Itertools;
use volwarden_vsphere::{Address, Credentials, SetupError, Thumbprint};

pub(super) use self::cluster::{CLUSTER_ID_CONFIG_MAP, Identity};
pub use self::error::ConfigError;
pub(super) use self::sources::{FILE_KEYS, SecretData};
use self::sources::{ServerSection, Sources};
pub(super) use self::syntax::MAX_FILE_BYTES;
use self::values::Section;
pub(super) use self::values::{Environment, environment};

const DEFAULT_MAX_SNAPSHOTS: usize = 3;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SnapshotLimits {
    global: Option<usize>,
    vsan: Option<usize>,
    vvol: Option<usize>,
}

impl SnapshotLimits {
    pub fn for_datastore(&self, url: &str) -> usize {
        let limit = self.granular(url).map(|(_, limit)| limit).or(self.global);
        limit.unwrap_or(DEFAULT_MAX_SNAPSHOTS)
    }

    /// The key that sets that limit.
    pub fn setting_for(&self, url: &str) -> String {
        match self.granular(url) {
            Some((kind, _)) => format!("granular-max-snapshots-per-block-volume-{kind}"),
            None => "global-max-snapshots-per-block-volume".to_owned(),
        }
    }

    fn granular(&self, url: &str) -> Option<(&'static str, usize)> {
        let url = url.to_ascii_lowercase();
        let kinds = [("vsan", self.vsan), ("vvol", self.vvol)];
        let (kind, limit) = kinds.into_iter().find(|(kind, _)| url.contains(kind))?;
        Some((kind, limit?))
    }
}

impl Config {
    pub fn read(secret: &SecretData, environment: &Environment) -> Result<Self, ConfigError> {
        let sources = Sources::gather(secret, environment)?;
        let (global, mut warnings) = (sources.global, sources.warnings);
        if sources.servers.is_empty() {
            return Err(ConfigError::Invalid(format!(
                "no vCenter is named; give {} a [VirtualCenter \"host\"] section, or give the Secret a key `host`",
                FILE_KEYS[0]
            )));
        }
        let read = |server| Server::read(server, &global, &mut warnings);
        Ok(Self {
            servers: sources.servers.into_iter().map(read).try_collect()?,
            identity: Identity::read(&global, environment)?,
            snapshot_limits: SnapshotLimits {
                global: global.count(sources::MAX_SNAPSHOTS)?,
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
        let (host, origin) = (section.host, section.origin);
        let settings = section.settings.or(global);
        let parse_port = |port: &str| port.parse().ok().filter(|port| *port > 0);
        let port = settings.get("port", "a number from 1 to 65535", parse_port)?;
        let address = Address {
            host: host.clone(),
            port: port.unwrap_or(443),
        };
        if !address.is_valid() {
            return Err(origin.error(SetupError::Host));
        }

        let missing = |key: &str| {
            let remedy = format!("set `{key}` for it, or in [Global]");
            origin.error(format!("vCenter {host} has no {key}; {remedy}"))
        };
        let user = settings.text("user")?.ok_or_else(|| missing("user"))?;
        let password = settings.get("password", "text", |password| Some(password.into()))?;
        let password = password.ok_or_else(|| missing("password"))?;
        if !user.contains(['@', '\\']) {
            warnings.push(format!("the user for vCenter {host} has no domain; Volwarden accepts that, but the CSI driver may not"));
        }

        let ca_files = settings.list("ca-file", ':')?;
        let verification = if settings.flag("insecure-flag")? || global.flag("insecure-flag")? {
            warnings.push(format!("the certificate of vCenter {host} is not checked; replace insecure-flag with a thumbprint or a CA"));
            Verification::Off
        } else if ca_files.is_empty() {
            let expected = "40 or 64 hex digits, with or without colons";
            let thumbprint = settings.get("thumbprint", expected, |text| text.parse().ok())?;
            thumbprint.map_or(Verification::Unspecified, Verification::Thumbprint)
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
