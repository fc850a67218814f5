//! Gathers settings from the file, the environment and the Secret's other keys, in the driver's order of precedence.

use super::syntax::{self, Entry};
use super::{ConfigError, Environment, Origin, SecretData, Section, Setting};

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
            file.entries
                .into_iter()
                .for_each(|entry| sources.add(entry));
        }
        sources.global =
            variables(environment, "", &VARIABLES).or(&sources.global.or(&plain_keys(secret)?));
        for (name, host) in environment {
            if let Some(id) = name
                .strip_prefix("VSPHERE_VCENTER_")
                .filter(|_| !host.is_empty())
            {
                let settings = variables(environment, &format!("VCENTER_{id}_"), &SERVER_VARIABLES);
                *sources.server(host, &Origin::Variable(name.clone())) = settings;
            }
        }
        if let (Some(host), Some(origin)) = (
            sources.global.text("vcenterip")?,
            sources.global.origin("vcenterip").cloned(),
        ) {
            sources.server(&host, &origin);
        }
        sources.check_count()?;
        Ok(sources)
    }

    fn check_count(&self) -> Result<(), ConfigError> {
        match self.servers.get(MAX_VCENTERS) {
            Some(extra) => Err(extra.origin.error(format!(
                "at most {MAX_VCENTERS} vCenters are supported; remove this one"
            ))),
            None => Ok(()),
        }
    }

    fn server(&mut self, host: &str, origin: &Origin) -> &mut Section {
        let index = self
            .servers
            .iter()
            .position(|server| server.host.eq_ignore_ascii_case(host))
            .unwrap_or_else(|| {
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
            ("snapshot", None) => {
                [MAX_SNAPSHOTS, MAX_SNAPSHOTS_VSAN, MAX_SNAPSHOTS_VVOL].contains(&key)
            }
            _ => return,
        };
        if let Some(doubt) = doubt(&entry, is_read).filter(|_| self.warnings.len() < MAX_WARNINGS) {
            self.warnings
                .push(format!("{}: {doubt}", entry.setting.origin));
        }
        match &entry.subsection {
            _ if !is_read => {}
            Some(host) => self
                .server(host, &entry.setting.origin)
                .set(key, entry.setting),
            None => self.global.set(key, entry.setting),
        }
    }
}

/// What the driver reads without complaint, but its author may not have meant.
fn doubt(
    Entry {
        key,
        setting,
        cut_by_comment,
        ..
    }: &Entry,
    is_read: bool,
) -> Option<String> {
    let value = setting.value.as_deref().unwrap_or_default();
    if !is_read {
        // The key goes unnamed, since it could be a password that slipped onto a line of its own.
        let is_known = DRIVER_KEYS.contains(&key.as_str()) || key.ends_with("-intervalinmin");
        (!is_known).then(|| "this key is not read in this section; check its spelling".to_owned())
    } else if *cut_by_comment {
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
            section.set(
                key,
                Setting {
                    value: Some(value.clone()),
                    origin: Origin::Variable(name.clone()),
                },
            );
        }
    }
    section
}

/// The Secret's keys that each hold one value, with no quoting.
fn plain_keys(secret: &SecretData) -> Result<Section, ConfigError> {
    let same_names = CONNECTION_KEYS
        .iter()
        .chain(CLUSTER_KEYS)
        .map(|key| (*key, *key));
    let mut section = Section::default();
    for (name, key) in same_names.chain([("host", "vcenterip"), ("username", "user")]) {
        let Some(bytes) = secret.get(name) else {
            continue;
        };
        let origin = Origin::SecretKey(name);
        let text =
            std::str::from_utf8(bytes).map_err(|_| origin.error("this is not UTF-8 text"))?;
        // `echo` and editors end a file with a newline, which no setting can hold.
        section.set(
            key,
            Setting {
                value: Some(text.trim_end_matches(['\r', '\n']).to_owned()),
                origin,
            },
        );
    }
    Ok(section)
}
