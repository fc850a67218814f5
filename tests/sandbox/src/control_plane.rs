//! The real etcd, kube-apiserver and kube-controller-manager, on loopback.

use std::{ffi::OsString, path::Path};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::KeyPair;
use ring::rand::{SystemRandom, generate};
use tokio::{net::TcpStream, process::Command};

use crate::{
    Error, Programs, Result,
    access::Access,
    eventually,
    host::{Daemon, Folder, Network, ProcessGroup},
};

pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const KEY: &str = "tls.key";

/// Trades memory for CPU: a Go program that starts with a small heap collects it over and over.
pub(crate) const GO_GC: (&str, &str) = ("GOGC", "300");

const CONTROLLERS: [&str; 13] = [
    "clusterrole-aggregation-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "replicaset-controller",
    "serviceaccount-controller",
    "statefulset-controller",
];

pub(crate) struct ControlPlane<'a> {
    pub programs: &'a Programs,
    pub folder: &'a Folder,
    pub network: &'a Network,
    pub processes: &'a ProcessGroup,
    pub one_core_each: bool,
}

impl ControlPlane<'_> {
    /// Writes the keys, the tokens and the kubeconfigs that the servers start from.
    pub fn write_credentials(&self) -> Result<Access> {
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let certificate = self.folder.write(CERTIFICATE, &serving.cert.pem())?;
        self.folder
            .write(KEY, &serving.signing_key.serialize_pem())?;

        let accounts = KeyPair::generate()?;
        self.folder
            .write("accounts.key", &accounts.serialize_pem())?;
        self.folder
            .write("accounts.pub", &accounts.public_key_pem())?;

        let (admin, manager) = (random_token()?, random_token()?);
        let tokens = format!(
            "{admin},admin,admin,system:masters\n{manager},system:kube-controller-manager,manager\n"
        );
        self.folder.write("tokens.csv", &tokens)?;

        let access = Access {
            server: format!("https://{}", self.network.api_server()),
            certificate,
            certificate_der: serving.cert.der().to_vec(),
            admin_token: admin,
        };
        for (name, token) in [
            ("kubeconfig", &access.admin_token),
            ("manager.kubeconfig", &manager),
        ] {
            self.folder
                .write(name, &access.kubeconfig(&access.server, token, "default"))?;
        }
        Ok(access)
    }

    pub async fn start_etcd(&self) -> Result<Daemon> {
        let (clients, peers) = (self.network.etcd(), self.network.etcd_peer());
        let mut etcd = self.start(
            "etcd",
            &[
                &format!("--listen-client-urls=http://{clients}"),
                &format!("--advertise-client-urls=http://{clients}"),
                &format!("--listen-peer-urls=http://{peers}"),
                &format!("--initial-advertise-peer-urls=http://{peers}"),
                &format!("--initial-cluster=default=http://{peers}"),
                "--unsafe-no-fsync",
                "--logger=zap",
                "--log-level=error",
            ],
            &[("data-dir", "etcd")],
        )?;
        let listening = eventually("etcd listens", || async {
            Ok(TcpStream::connect(clients).await?)
        });
        etcd.until(listening).await?;
        Ok(etcd)
    }

    pub async fn start_api_server(&self, client: &kube::Client) -> Result<Daemon> {
        let mut server = self.start(
            "kube-apiserver",
            &[
                // With these four, every address that the API server listens on or dials is loopback.
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                &format!(
                    "--service-cluster-ip-range={}",
                    self.network.service_range()
                ),
                "--kubelet-preferred-address-types=InternalIP",
                &format!("--secure-port={}", self.network.api_server().port()),
                &format!("--etcd-servers=http://{}", self.network.etcd()),
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--enable-priority-and-fairness=false",
                "--profiling=false",
            ],
            &[
                ("tls-cert-file", CERTIFICATE),
                ("tls-private-key-file", KEY),
                ("token-auth-file", "tokens.csv"),
                ("service-account-key-file", "accounts.pub"),
                ("service-account-signing-key-file", "accounts.key"),
            ],
        )?;
        let ready = eventually("the API server is ready", || async {
            let request = http::Request::get("/readyz")
                .body(Vec::new())
                .map_err(Error::failed)?;
            Ok(client.request_text(request).await?)
        });
        server.until(ready).await?;
        Ok(server)
    }

    /// Without `attach`, VolumeAttachments are left to whoever writes them by hand.
    pub fn start_controller_manager(&self, attach: bool) -> Result<Daemon> {
        let mut controllers = CONTROLLERS.to_vec();
        controllers.extend(attach.then_some("persistentvolume-attach-detach-controller"));
        self.start(
            "kube-controller-manager",
            &[
                &format!("--controllers={}", controllers.join(",")),
                // Admission tells the garbage collector and the others apart by their accounts.
                "--use-service-account-credentials",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=1000",
                "--kube-api-burst=1000",
                "--pvclaimbinder-sync-period=5s",
            ],
            &[
                ("kubeconfig", "manager.kubeconfig"),
                ("flex-volume-plugin-dir", "flex-volumes"),
            ],
        )
    }

    /// `files` are the flags whose values are names in the sandbox's folder.
    fn start(&self, name: &str, flags: &[&str], files: &[(&str, &str)]) -> Result<Daemon> {
        let files = files
            .iter()
            .map(|(flag, file)| file_flag(flag, &self.folder.state().join(file)));
        let mut command = Command::new(self.programs.tool(name));
        command.args(flags).args(files).env_clear();
        command.env(GO_GC.0, GO_GC.1);
        command.envs(self.one_core_each.then_some(("GOMAXPROCS", "1")));
        Daemon::start(self.processes, &mut command, self.folder.log(name))
    }
}

fn file_flag(name: &str, path: &Path) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(path);
    flag
}

fn random_token() -> Result<String> {
    let bytes: [u8; 24] = generate(&SystemRandom::new())
        .map_err(Error::failed)?
        .expose();
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
