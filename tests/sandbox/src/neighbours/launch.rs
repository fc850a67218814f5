//! How each real program is started.

use std::{
    fs,
    path::{self, Path},
};

use serde_json::{Value, json};
use tokio::process::Command;

use super::{Account, Neighbour};
use crate::{AtPath, Result, Sandbox, driver_config, ensure, eventually, host::Daemon};

/// They all run in one folder. Naming it so keeps a socket's path within the kernel's 107 bytes.
const SOCKET: &str = "/proc/self/cwd/csi.sock";
const FEATURES: &str = "internal-feature-states.csi.vsphere.vmware.com";

impl Neighbour {
    fn flags(self, kubeconfig: &Path) -> Vec<String> {
        if matches!(self, Self::CsiDriver | Self::Syncer) {
            let (namespace, _) = Account::Driver.key();
            return vec![
                format!("--fss-name={FEATURES}"),
                format!("--fss-namespace={namespace}"),
            ];
        }
        let mut flags = vec![
            format!("--kubeconfig={}", kubeconfig.display()),
            "--kube-api-qps=100".to_owned(),
            "--kube-api-burst=100".to_owned(),
            "--v=2".to_owned(),
        ];
        if self.is_sidecar() {
            flags.extend([format!("--csi-address={SOCKET}"), "--timeout=300s".into()]);
        }
        flags.extend(match self {
            Self::CsiProvisioner => Some("--default-fstype=ext4".to_owned()),
            Self::CsiSnapshotter => Some("--extra-create-metadata".to_owned()),
            Self::SnapshotController => Some("--feature-gates=CSIVolumeGroupSnapshot=true".into()),
            _ => None,
        });
        flags
    }

    /// What it logs once it is up. The others catch up from their watches whenever they start.
    fn ready_line(self) -> &'static str {
        match self {
            Self::CsiDriver => "Listening for connections",
            Self::Syncer => "Initialized metadata syncer",
            _ => "",
        }
    }
}

impl Sandbox {
    /// Whether the real program runs, and not a stand-in.
    pub fn runs(&self, neighbour: Neighbour) -> bool {
        self.options().neighbours.has(neighbour)
    }

    /// All that the real program has logged.
    pub fn log_of(&self, neighbour: Neighbour) -> Result<String> {
        let log = self.folder().log(&neighbour.to_string());
        fs::read_to_string(&log).at(&log)
    }

    /// The `csi-vsphere.conf` that the driver and Volwarden share.
    pub(crate) fn shared_config(&self) -> String {
        let config = driver_config(self.endpoints());
        if !self.options().neighbours.run_as(Account::Driver) {
            return config;
        }
        // With no distribution the syncer asks for in-cluster credentials. And it may take the thumbprint from here.
        let global = format!(
            "[Global]\ncluster-distribution = \"VanillaK8S\"\nthumbprint = \"{}\"\n",
            self.endpoints()[0].thumbprint_sha256
        );
        config.replacen("[Global]\n", &global, 1)
    }

    pub(crate) async fn start_neighbour(
        &self,
        neighbour: Neighbour,
        program: &Path,
    ) -> Result<Daemon> {
        let (namespace, account) = neighbour.account().key();
        let mut manifests = neighbour.account().restricted();
        if neighbour.account() == Account::Driver {
            let metadata = json!({"name": FEATURES});
            manifests.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
        }
        self.in_namespace(namespace).apply(&manifests).await?;

        let (access, folder) = (self.access(), self.folder());
        let token = access.token(namespace, account, Value::Null).await?;
        let home = folder.subfolder("neighbours")?;
        let kubeconfig = folder.write(
            &format!("neighbours/{neighbour}.kubeconfig"),
            &access.kubeconfig(&access.server, &token, namespace),
        )?;
        // The driver watches the whole folder of its configuration.
        let config = folder.subfolder(&format!("neighbours/{neighbour}"))?;
        let config = config.join("csi-vsphere.conf");
        fs::write(&config, self.shared_config()).at(&config)?;

        let mut command = Command::new(path::absolute(program).at(program)?);
        command
            .args(neighbour.flags(&kubeconfig))
            .current_dir(home)
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .env("VSPHERE_CSI_CONFIG", config)
            .env("CSI_ENDPOINT", format!("unix://{SOCKET}"))
            .envs([
                ("CSI_NAMESPACE", namespace),
                ("X_CSI_MODE", "controller"),
                ("FULL_SYNC_INTERVAL_MINUTES", "1"),
                ("INCLUSTER_CLIENT_QPS", "100"),
                ("INCLUSTER_CLIENT_BURST", "100"),
            ]);
        let log = folder.log(&neighbour.to_string());
        let mut daemon = Daemon::start(self.processes(), &mut command, log)?;
        let (what, line) = (format!("{neighbour} is up"), neighbour.ready_line());
        let up = eventually(&what, || async {
            ensure!(
                self.log_of(neighbour)?.contains(line),
                "it has not logged {line:?}"
            );
            Ok(())
        });
        daemon.until(up).await?;
        Ok(daemon)
    }
}
