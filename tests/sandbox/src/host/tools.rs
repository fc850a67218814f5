//! Kubernetes, Helm, Go and what a test asks for, installed once from conda-forge.

use std::{env, fs, path::PathBuf};

use tokio::process::Command;

use super::process::{lock, run_visibly};
use crate::{AtPath, Error, Result};

const PACKAGES: [(&str, &str); 5] = [
    ("etcd", "3.4.16"),
    ("kubernetes-server", "1.34.3"),
    ("kubernetes-client", "1.34.3"),
    ("kubernetes-helm", "4.2.0"),
    ("go-nocgo", "1.26.3"),
];

const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// Returns the folder that holds the tools, installing them into the user's cache if they are not there yet.
pub async fn install() -> Result<PathBuf> {
    install_packages("tools", &PACKAGES).await
}

/// The same for other packages of conda-forge, each with its version. `name` starts the name of their folder.
pub async fn install_packages(name: &str, packages: &[(&str, &str)]) -> Result<PathBuf> {
    let versions: Vec<_> = packages.iter().map(|(_, version)| *version).collect();
    let prefix = once(name, &versions.join("-"), |prefix| create(prefix, packages)).await?;
    Ok(prefix.join("bin"))
}

/// A folder in the user's cache, which `create` makes unless it has done so before.
pub(super) async fn once<F>(
    name: &str,
    version: &str,
    create: impl FnOnce(PathBuf) -> F,
) -> Result<PathBuf>
where
    F: Future<Output = Result>,
{
    let cache = cache()?;
    let prefix = cache.join(format!("{name}-{version}"));
    // Written last, so that an interrupted install is not mistaken for a whole one.
    let complete = prefix.join("complete");

    fs::create_dir_all(&cache).at(&cache)?;
    let _installing = lock(&cache.join(format!("{name}.lock"))).await?;
    if !complete.exists() {
        if prefix.exists() {
            fs::remove_dir_all(&prefix).at(&prefix)?;
        }
        create(prefix.clone()).await?;
        fs::write(&complete, "").at(&complete)?;
    }
    Ok(prefix)
}

async fn create(prefix: PathBuf, packages: &[(&str, &str)]) -> Result {
    let installer = installer().ok_or_else(|| {
        Error::failed("the sandbox gets its tools from conda-forge: install micromamba, mamba or conda, and put it on PATH")
    })?;
    let packages: Vec<_> = packages
        .iter()
        .map(|(name, version)| format!("{name}={version}"))
        .collect();
    eprintln!(
        "Installing {} into {}, once",
        packages.join(", "),
        prefix.display()
    );
    let mut command = Command::new("/bin/sh");
    // Installers show their progress on standard output, which belongs to our caller.
    command
        .args(["-c", r#"exec "$0" "$@" >&2"#])
        .arg(installer)
        .args([
            "create",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(prefix)
        .args(packages);
    run_visibly(&mut command, "install the tools")
        .await
        .map(drop)
}

fn installer() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    INSTALLERS
        .iter()
        .flat_map(|name| env::split_paths(&path).map(move |folder| folder.join(name)))
        .find(|candidate| candidate.is_file())
}

fn cache() -> Result<PathBuf> {
    env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .map(|cache| cache.join("volwarden"))
        .ok_or_else(|| {
            Error::failed("there is no cache folder for the tools: set HOME or XDG_CACHE_HOME")
        })
}
