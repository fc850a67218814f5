//! How each real program is started.

use std::{
    fs,
    path::{self, Path},
};

use serde_json::{Value, json};
use tokio::process::Command;

use super::{Account, Neighbour};
use crate::{
    AtPath, Error, Result, Sandbox, Usage, driver_config, ensure, eventually, host::Daemon,
    vcenter::DISTRIBUTION,
};

/// They all run in one folder. Naming it so keeps a socket's path within the kernel's 107 bytes.
const SOCKET: &str = "/proc/self/cwd/csi.sock";
const FEATURES: &str = "internal-feature-states.csi.vsphere.vmware.com";
/// None of these reaches beyond the API server, as those of ACME and the other issuers would.
const CERT_MANAGER_CONTROLLERS: &str = "issuers,clusterissuers,certificaterequests-approver,\
    certificaterequests-issuer-ca,certificaterequests-issuer-selfsigned,certificates-trigger,certificates-issuing,\
    certificates-key-manager,certificates-request-manager,certificates-readiness,certificates-revision-manager";

impl Neighbour {
    fn flags(self, kubeconfig: &Path) -> Vec<String> {
        if matches!(self, Self::CsiDriver | Self::Syncer) {
            let (namespace, _) = Account::Driver.key();
            return vec![
                format!("--fss-name={FEATURES}"),
                format!("--fss-namespace={namespace}"),
            ];
        }
        if self.account() == Account::CertManager {
            let mut flags = vec![
                format!("--kubeconfig={}", kubeconfig.display()),
                "--leader-elect=false".to_owned(),
                "--metrics-listen-address=127.0.0.1:0".to_owned(),
            ];
            if self == Self::CertManagerController {
                flags.push("--internal-healthz-listen-address=127.0.0.1:0".to_owned());
                flags.push(format!("--controllers={CERT_MANAGER_CONTROLLERS}"));
            }
            return flags;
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

/// A real program that runs until this is dropped.
pub struct Called(Daemon);

impl Called {
    pub fn usage(&self) -> Result<Usage> {
        Usage::of_process(self.0.id()?.as_raw_pid().cast_unsigned())
    }

    /// Waits for `ready`, but gives up at once if the program exits.
    pub async fn until<T>(&mut self, ready: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.until(ready).await
    }
}

impl Sandbox {
    pub fn has_on_call(&self, neighbour: Neighbour) -> bool {
        self.options().neighbours.are_on_call && self.options().neighbours.has(neighbour)
    }

    /// Starts a real program that is on call. It runs behind the reconciler's proxy, and so sees what that replays.
    pub async fn call_neighbour(&self, neighbour: Neighbour) -> Result<Called> {
        let program = self.options().neighbours.programs.get(&neighbour);
        let program = program.ok_or_else(|| Error::Failed(format!("no {neighbour} was given")))?;
        self.start_neighbour(neighbour, program).await.map(Called)
    }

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
            "[Global]\ncluster-distribution = \"{DISTRIBUTION}\"\nthumbprint = \"{}\"\n",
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
        let is_on_call = self.options().neighbours.are_on_call;
        let server = if is_on_call {
            (self.proxy()).server_with_token(&neighbour.to_string(), &token)?
        } else {
            access.server.clone()
        };
        let kubeconfig = folder.write(
            &format!("neighbours/{neighbour}.kubeconfig"),
            &access.kubeconfig(&server, &token, namespace),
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
        if is_on_call {
            // The proxy replays into lists, for which a newer client would use a watch.
            command.env("KUBE_FEATURE_WatchListClient", "false");
        }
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
