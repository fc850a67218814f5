//! Starts the vCenter simulator, and describes it as the CSI driver's configuration would.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use tokio::process::Command;

use crate::{
    AtPath, Programs, Result, eventually,
    host::{Daemon, Folder, ProcessGroup},
    vcenter::CLUSTER_ID,
};

/// How a SOAP client reaches one simulated vCenter.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub datacenter: String,
    pub thumbprint_sha1: String,
    pub thumbprint_sha256: String,
    pub ca_file: PathBuf,
    /// The URL of the control API.
    pub control: String,
}

/// A simulated vCenter with no cluster around it. It stops when dropped.
pub struct Simulator {
    pub endpoint: Endpoint,
    processes: ProcessGroup,
    folder: Folder,
    _daemon: Daemon,
}

impl Simulator {
    pub async fn start(programs: &Programs, profile: &str) -> Result<Self> {
        let (folder, processes) = (Folder::claim(None)?, ProcessGroup::new()?);
        programs.link_into(&folder.bin())?;
        let (daemon, endpoint) = start(&folder, &processes, profile, 1, None).await?;
        Ok(Self {
            endpoint,
            processes,
            folder,
            _daemon: daemon,
        })
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.processes.end();
        self.folder.discard();
    }
}

/// Starts vCenter `number`, counted from 1. The configuration tells vCenters apart by host, so each has its own.
pub(crate) async fn start(
    folder: &Folder,
    processes: &ProcessGroup,
    profile: &str,
    number: u8,
    images: Option<&Path>,
) -> Result<(Daemon, Endpoint)> {
    let name = format!("vcenter-{number}");
    let home = folder.subfolder(&name)?;
    let mut command = Command::new(folder.bin().join("vcenter"));
    command
        .args([
            "serve",
            "--profile",
            profile,
            "--listen",
            &format!("127.0.0.{number}:0"),
            "--dir",
        ])
        .arg(&home)
        .env_clear();
    if let Some(images) = images {
        command.arg("--images").arg(images);
    }
    let mut simulator = Daemon::start(processes, &mut command, folder.log(&name))?;

    let description = home.join("vcenter.json");
    let ready = eventually("the simulator is ready", || async {
        fs::read(&description).at(&description)
    });
    let endpoint = serde_json::from_slice(&simulator.until(ready).await?)?;
    Ok((simulator, endpoint))
}

/// The text of a `csi-vsphere.conf` for these vCenters.
pub fn driver_config(endpoints: &[Endpoint]) -> String {
    let mut sections = vec![format!("[Global]\ncluster-id = \"{CLUSTER_ID}\"\n")];
    sections.extend(endpoints.iter().map(|endpoint| {
        let Endpoint { host, port, user, password, datacenter, thumbprint_sha256, .. } = endpoint;
        format!(
            "[VirtualCenter \"{host}\"]\nport = \"{port}\"\nuser = \"{user}\"\npassword = \"{password}\"\n\
             datacenters = \"{datacenter}\"\nthumbprint = \"{thumbprint_sha256}\"\n"
        )
    }));
    if endpoints.len() > 1 {
        sections.push("[Labels]\ntopology-categories = \"k8s-zone\"\n".to_owned());
    }
    sections.join("\n")
}
