//! Finds the certificates that the settings mean. A `ca-file` is a path in the driver's Pod, which ours may not have.

use std::fs;
use std::path::Path;

use volwarden_vsphere::Trust;

use super::config::{ConfigError, SecretData, Verification};

const CA_KEY: &str = "ca.crt";

/// `bundle` is the chart's `vcenter.caBundle`.
pub(super) fn resolve(
    verification: Verification,
    secret: &SecretData,
    bundle: Option<&str>,
) -> Result<Trust, ConfigError> {
    let in_secret = secret.get(CA_KEY).map(Vec::as_slice);
    let stand_in = in_secret.or(bundle.map(str::as_bytes));
    let stand_in = stand_in.filter(|pem| !pem.is_empty());
    Ok(match verification {
        Verification::Off => Trust::Insecure,
        Verification::Thumbprint(thumbprint) => Trust::Thumbprint(thumbprint),
        Verification::Unspecified => {
            stand_in.map_or(Trust::System, |pem| Trust::Authorities(pem.to_vec()))
        }
        Verification::CaFiles(paths) => {
            let files = paths.iter().map(|path| ca_file(path, secret, stand_in));
            Trust::Authorities(files.collect::<Result<Vec<_>, _>>()?.join(&b'\n'))
        }
    })
}

/// The driver mounts the Secret as a folder, so a file beside its configuration is a key of the Secret.
fn ca_file(path: &str, secret: &SecretData, given: Option<&[u8]>) -> Result<Vec<u8>, ConfigError> {
    let path = Path::new(path);
    let in_secret = path.file_name().and_then(|name| secret.get(name.to_str()?));
    let known = in_secret.cloned().or(given.map(<[u8]>::to_vec));
    let on_disk = || path.is_file().then(|| fs::read(path).ok()).flatten();
    known.or_else(on_disk).ok_or_else(|| {
        ConfigError::Invalid(format!(
            "ca-file names a file that is neither a key of the Secret nor in this Pod; \
             put its contents in the chart's vcenter.caBundle, or in the Secret as {CA_KEY}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ca_file_of_the_drivers_pod_is_found_in_the_secret_or_the_chart() {
        let secret = SecretData::from([("vc.pem".to_owned(), b"from the Secret".to_vec())]);
        let find =
            |path: &str, chart| resolve(Verification::CaFiles(vec![path.into()]), &secret, chart);
        for (path, pem) in [
            ("/etc/cloud/vc.pem", "from the Secret"),
            ("/not/here.pem", "chart"),
        ] {
            assert_eq!(
                find(path, Some("chart")),
                Ok(Trust::Authorities(pem.into()))
            );
        }
        let error = find("/not/here.pem", None).unwrap_err();
        assert!(error.to_string().contains("vcenter.caBundle"));
    }
}
