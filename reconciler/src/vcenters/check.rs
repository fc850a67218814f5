//! `check-config`: shows how a `csi-vsphere.conf` is read, with no cluster and no vCenter.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::{
    config::{
        CLUSTER_ID_CONFIG_MAP, Config, ConfigError, FILE_KEYS, SecretData, Server, Verification,
    },
    environment,
};

/// The most that a Secret can hold.
const MAX_BYTES: u64 = 1 << 20;

/// The settings and warnings of a file, without its passwords.
pub fn check_config(path: &Path) -> Result<String, ConfigError> {
    let file = read(path).map_err(|error| {
        ConfigError::Invalid(format!("cannot read {}: {error}", path.display()))
    })?;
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

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
        > MAX_BYTES
    {
        return Err(io::Error::other(
            "it is larger than the 1 MiB that a Secret can hold",
        ));
    }
    Ok(bytes)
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
