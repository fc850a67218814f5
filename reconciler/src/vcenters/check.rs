//! `check-config`: shows how a `csi-vsphere.conf` is read, with no cluster and no vCenter.

use std::{fs::File, io::Read, path::Path};

use super::{
    config::{
        CLUSTER_ID_CONFIG_MAP, Config, ConfigError, FILE_KEYS, MAX_FILE_BYTES, SecretData, Server,
        Verification,
    },
    environment,
};

/// The settings and warnings of a file, without its passwords.
pub fn check_config(path: &Path) -> Result<String, ConfigError> {
    let mut file = Vec::new();
    File::open(path)
        .and_then(|opened| {
            opened
                .take(MAX_FILE_BYTES as u64 + 1)
                .read_to_end(&mut file)
        })
        .map_err(|error| {
            ConfigError::Invalid(format!("cannot read {}: {error}", path.display()))
        })?;
    describe_config(file)
}

/// Like [`check_config`], for a file's contents.
pub fn describe_config(file: Vec<u8>) -> Result<String, ConfigError> {
    let config = Config::read(
        &SecretData::from([(FILE_KEYS[0].to_owned(), file)]),
        &environment(),
    )?;
    let (identity, limits) = (config.identity, config.snapshot_limits);
    let mut lines = vec![
        format!(
            "cluster id:     {}",
            identity
                .id
                .unwrap_or_else(|| format!("(from ConfigMap {CLUSTER_ID_CONFIG_MAP})"))
        ),
        format!("flavor:         {}", identity.flavor.as_str()),
        format!(
            "distribution:   {}",
            identity.distribution.as_deref().unwrap_or("(not set)")
        ),
        format!(
            "snapshots:      {} a volume, {} on vSAN, {} on vVols",
            limits.for_datastore(""),
            limits.for_datastore("vsan"),
            limits.for_datastore("vvol")
        ),
    ];
    lines.extend(config.servers.iter().flat_map(describe));
    lines.extend(
        config
            .warnings
            .iter()
            .map(|warning| format!("warning: {warning}")),
    );
    Ok(lines.join("\n"))
}

fn describe(
    Server {
        address,
        credentials,
        verification,
        datacenters,
    }: &Server,
) -> [String; 4] {
    let certificate = match verification {
        Verification::Off => "not checked".to_owned(),
        Verification::CaFiles(paths) => format!("signed by a CA in {}", paths.join(" or ")),
        Verification::Thumbprint(thumbprint) => format!("thumbprint {thumbprint}"),
        Verification::Unspecified => "signed by ca.crt, vcenter.caBundle or a system CA".to_owned(),
    };
    [
        format!("vCenter:        {}, port {}", address.host, address.port),
        format!("  user:         {}", credentials.user),
        format!("  certificate:  {certificate}"),
        format!(
            "  datacenters:  {}",
            if datacenters.is_empty() {
                "(any)".to_owned()
            } else {
                datacenters.join(", ")
            }
        ),
    ]
}
