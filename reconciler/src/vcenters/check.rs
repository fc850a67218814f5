//! Reads a `csi-vsphere.conf` from disk, with no cluster and no vCenter: for `check-config` and `cargo conformance`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use volwarden_vsphere::{Credentials, Endpoint};

use super::config::{
    CLUSTER_ID_CONFIG_MAP, Config, ConfigError, Environment, FILE_KEYS, MAX_FILE_BYTES, SecretData,
    Server, Verification, environment,
};
use super::trust;

/// The settings and warnings of a file, without its passwords.
pub fn check_config(path: &Path) -> Result<String, ConfigError> {
    describe_config(read(path)?)
}

/// The vCenters that a file names, whatever the environment says. `ca` stands in for the chart's `vcenter.caBundle`.
pub fn read_config(
    path: &Path,
    ca: Option<&str>,
) -> Result<Vec<(Endpoint, Credentials)>, ConfigError> {
    let secret = SecretData::from([(FILE_KEYS[0].to_owned(), read(path)?)]);
    let resolve = |server: Server| {
        let endpoint = Endpoint {
            address: server.address,
            trust: trust::resolve(server.verification, &secret, ca)?,
            datacenters: server.datacenters,
        };
        Ok((endpoint, server.credentials))
    };
    let config = Config::read(&secret, &Environment::new())?;
    config.servers.into_iter().map(resolve).collect()
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let (mut file, most) = (Vec::new(), MAX_FILE_BYTES as u64 + 1);
    let read = File::open(path).and_then(|opened| opened.take(most).read_to_end(&mut file));
    read.map_err(|error| ConfigError::Invalid(format!("cannot read {}: {error}", path.display())))?;
    Ok(file)
}

/// Like [`check_config`], for a file's contents.
pub fn describe_config(file: Vec<u8>) -> Result<String, ConfigError> {
    let secret = SecretData::from([(FILE_KEYS[0].to_owned(), file)]);
    let config = Config::read(&secret, &environment())?;
    let (identity, limits) = (config.identity, config.snapshot_limits);
    let generated = format!("(from ConfigMap {CLUSTER_ID_CONFIG_MAP})");
    let distribution = identity.distribution.as_deref().unwrap_or("(not set)");
    let [plain, vsan, vvol] = ["", "vsan", "vvol"].map(|url| limits.for_datastore(url));
    let mut lines = vec![
        format!("cluster id:     {}", identity.id.unwrap_or(generated)),
        format!("flavor:         {}", identity.flavor.as_str()),
        format!("distribution:   {distribution}"),
        format!("snapshots:      {plain} a volume, {vsan} on vSAN, {vvol} on vVols"),
    ];
    lines.extend(config.servers.iter().flat_map(describe));
    lines.extend(config.warnings.iter().map(|it| format!("warning: {it}")));
    Ok(lines.join("\n"))
}

fn describe(server: &Server) -> [String; 4] {
    let datacenters = match &server.datacenters[..] {
        [] => "(any)".to_owned(),
        names => names.join(", "),
    };
    let certificate = match &server.verification {
        Verification::Off => "not checked".to_owned(),
        Verification::CaFiles(paths) => format!("signed by a CA in {}", paths.join(" or ")),
        Verification::Thumbprint(thumbprint) => format!("thumbprint {thumbprint}"),
        Verification::Unspecified => "signed by ca.crt, vcenter.caBundle or a system CA".to_owned(),
    };
    let (host, port) = (&server.address.host, server.address.port);
    [
        format!("vCenter:        {host}, port {port}"),
        format!("  user:         {}", server.credentials.user),
        format!("  certificate:  {certificate}"),
        format!("  datacenters:  {datacenters}"),
    ]
}
