//! Gathers settings from the file, the environment and the Secret's other keys, in the driver's order of precedence.

use std::collections::BTreeMap;

use super::error::{ConfigError, Origin};
use super::syntax::{self, Entry};
use super::values::{Environment, Section};

pub type SecretData = BTreeMap<String, Vec<u8>>;

const MAX_VCENTERS: usize = 5;
/// A file with more than this is not a configuration that needs each one pointed out.
const MAX_WARNINGS: usize = 20;

/// The driver's key, then the Supervisor's and OpenShift's.
pub const FILE_KEYS: [&str; 3] = [
    "csi-vsphere.conf",
    "vsphere-cloud-provider.conf",
    "cloud.conf",
];

const CONNECTION_KEYS: &[&str] = &[
    "user",
    "password",
    "port",
    "insecure-flag",
    "ca-file",
    "thumbprint",
    "datacenters",
];
const CLUSTER_KEYS: &[&str] = &[
    "vcenterip",
    "cluster-id",
    "supervisor-id",
    "cluster-distribution",
];
/// Keys that only the driver uses, besides those that end in `-intervalinmin`.
const DRIVER_KEYS: &[&str] = &[
    "query-limit",
    "list-volume-threshold",
    "migration-datastore-url",
    "targetvsanfileshareclusters",
];

pub(super) const MAX_SNAPSHOTS: &str = "global-max-snapshots-per-block-volume";
pub(super) const MAX_SNAPSHOTS_VSAN: &str = "granular-max-snapshots-per-block-volume-vsan";
pub(super) const MAX_SNAPSHOTS_VVOL: &str = "granular-max-snapshots-per-block-volume-vvol";

const SNAPSHOT_KEYS: &[&str] = &[MAX_SNAPSHOTS, MAX_SNAPSHOTS_VSAN, MAX_SNAPSHOTS_VVOL];

const VARIABLES: [(&str, &str); 9] = [
    ("VSPHERE_VCENTER", "vcenterip"),
    ("VSPHERE_PORT", "port"),
    ("VSPHERE_USER", "user"),
    ("VSPHERE_PASSWORD", "password"),
    ("VSPHERE_DATACENTER", "datacenters"),
    ("VSPHERE_INSECURE", "insecure-flag"),
    ("GLOBAL_MAX_SNAPSHOTS_PER_BLOCK_VOLUME", MAX_SNAPSHOTS),
    (
        "GRANULAR_MAX_SNAPSHOTS_PER_BLOCK_VOLUME_VSAN",
        MAX_SNAPSHOTS_VSAN,
    ),
    (
        "GRANULAR_MAX_SNAPSHOTS_PER_BLOCK_VOLUME_VVOL",
        MAX_SNAPSHOTS_VVOL,
    ),
];
/// The ends of `VCENTER_<id>_...`.
const SERVER_VARIABLES: [(&str, &str); 5] = [
    ("USERNAME", "user"),
    ("PASSWORD", "password"),
    ("PORT", "port"),
    ("DATACENTERS", "datacenters"),
    ("INSECURE", "insecure-flag"),
];

pub(super) struct ServerSection {
    pub host: String,
    /// Where the host is named.
    pub origin: Origin,
    pub settings: Section,
}

#[derive(Default)]
pub(super) struct Sources {
    /// `[Global]` and `[Snapshot]`, whose keys do not overlap.
    pub global: Section,
    pub servers: Vec<ServerSection>,
    pub warnings: Vec<String>,
}

impl Sources {
    pub fn gather(secret: &SecretData, environment: &Environment) -> Result<Self, ConfigError> {
        let mut sources = Self::default();
        if let Some(file) = FILE_KEYS.iter().find_map(|key| secret.get(*key)) {
            let file = syntax::parse(file)?;
            for (host, origin) in file.hosts {
                sources.server(&host, &origin);
                sources.check_count()?;
            }
            for entry in file.entries {
                sources.add(entry);
            }
        }
        let written = sources.global.or(&plain_keys(secret)?);
        sources.global = variables(environment, "", &VARIABLES).or(&written);
        for (name, host) in environment {
            let id = name.strip_prefix("VSPHERE_VCENTER_");
            if let Some(id) = id.filter(|_| !host.is_empty()) {
                let settings = variables(environment, &format!("VCENTER_{id}_"), &SERVER_VARIABLES);
                *sources.server(host, &Origin::Variable(name.clone())) = settings;
            }
        }
        let origin = sources.global.origin("vcenterip").cloned();
        if let Some((host, origin)) = sources.global.text("vcenterip")?.zip(origin) {
            sources.server(&host, &origin);
        }
        sources.check_count()?;
        Ok(sources)
    }

    fn check_count(&self) -> Result<(), ConfigError> {
        let problem = format!("at most {MAX_VCENTERS} vCenters are supported; remove this one");
        let extra = self.servers.get(MAX_VCENTERS);
        extra.map_or(Ok(()), |extra| Err(extra.origin.error(problem)))
    }

    fn server(&mut self, host: &str, origin: &Origin) -> &mut Section {
        let is_it = |server: &ServerSection| server.host.eq_ignore_ascii_case(host);
        let index = self.servers.iter().position(is_it).unwrap_or_else(|| {
            self.servers.push(ServerSection {
                host: host.to_owned(),
                origin: origin.clone(),
                settings: Section::default(),
            });
            self.servers.len() - 1
        });
        &mut self.servers[index].settings
    }

    fn add(&mut self, entry: Entry) {
        let key = entry.key.as_str();
        let is_read = match (&*entry.section, &entry.subsection) {
            ("global", None) => CONNECTION_KEYS.contains(&key) || CLUSTER_KEYS.contains(&key),
            ("virtualcenter", Some(_)) => CONNECTION_KEYS.contains(&key),
            ("snapshot", None) => SNAPSHOT_KEYS.contains(&key),
            _ => return,
        };
        if let Some(doubt) = doubt(&entry, is_read).filter(|_| self.warnings.len() < MAX_WARNINGS) {
            self.warnings.push(format!("{}: {doubt}", entry.origin));
        }
        let section = match &entry.subsection {
            _ if !is_read => return,
            Some(host) => self.server(host, &entry.origin),
            None => &mut self.global,
        };
        section.set(key, entry.value, entry.origin);
    }
}

/// What the driver reads without complaint, but its author may not have meant.
fn doubt(entry: &Entry, is_read: bool) -> Option<String> {
    let (key, value) = (&entry.key, entry.value.as_deref().unwrap_or_default());
    if !is_read {
        // The key goes unnamed, since it could be a password that slipped onto a line of its own.
        let is_known = DRIVER_KEYS.contains(&key.as_str()) || key.ends_with("-intervalinmin");
        (!is_known).then(|| "this key is not read in this section; check its spelling".to_owned())
    } else if entry.cut_by_comment {
        Some(format!(
            "a # or ; ends {key} here; if it is part of the value, put the value in double quotes"
        ))
    } else if value.starts_with(['\'', '‘', '“']) && value.ends_with(['\'', '’', '”']) {
        Some(format!(
            "the quotes around {key} are part of its value; only straight double quotes are removed"
        ))
    } else if value.trim() != value.trim_ascii() {
        Some(format!(
            "{key} begins or ends with an invisible character, such as a no-break space, which is part of its value; retype the line"
        ))
    } else {
        None
    }
}

fn variables(environment: &Environment, prefix: &str, names: &[(&str, &str)]) -> Section {
    let mut section = Section::default();
    for (name, key) in names {
        if let Some((name, value)) = environment.get_key_value(&format!("{prefix}{name}")) {
            section.set(key, Some(value.clone()), Origin::Variable(name.clone()));
        }
    }
    section
}

/// The Secret's keys that each hold one value, with no quoting.
fn plain_keys(secret: &SecretData) -> Result<Section, ConfigError> {
    let keys = CONNECTION_KEYS.iter().chain(CLUSTER_KEYS);
    let same_names = keys.map(|key| (*key, *key));
    let mut section = Section::default();
    for (name, key) in same_names.chain([("host", "vcenterip"), ("username", "user")]) {
        let Some(bytes) = secret.get(name) else {
            continue;
        };
        let origin = Origin::SecretKey(name);
        let text = str::from_utf8(bytes).map_err(|_| origin.error("this is not UTF-8 text"))?;
        // `echo` and editors end a file with a newline, which no setting can hold.
        let value = text.trim_end_matches(['\r', '\n']);
        section.set(key, Some(value.to_owned()), origin);
    }
    Ok(section)
}
