//! A running sandbox, as tests and the demo see it.

mod kinds;
mod start;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::future::{select_all, try_join_all};
use kube::Client;
use tokio::process::{Child, Command};

use self::kinds::Kinds;
use crate::{
    Endpoint, Error, Options, Programs, Replica, Result,
    access::Access,
    ensure,
    host::{Background, Daemon, Folder, Network, ProcessGroup, log_tail},
    kubelet::Kubelet,
    proxy::Proxy,
    vcenter::VCenter,
};

/// May do anything as far as RBAC goes, but is not privileged at admission.
pub const USERS: &str = "volwarden-sandbox:users";
const STAND_IN_LOG: &str = "stand-ins";

/// Kubernetes, vCenter and Volwarden, on loopback. Clones share one sandbox, whose processes end with the last.
#[derive(Clone)]
pub struct Sandbox(Arc<Parts>);

struct Parts {
    options: Options,
    programs: Programs,
    access: Access,
    client: Client,
    kinds: Kinds,
    endpoints: Vec<Endpoint>,
    vcenters: Vec<VCenter>,
    kubelet: Kubelet,
    proxy: Proxy,
    agent_proxy: Proxy,
    background: Background,
    daemons: tokio::sync::Mutex<Vec<Daemon>>,
    /// Asks [`Sandbox::failure`] to let go of `daemons` for a moment.
    daemons_wanted: tokio::sync::Notify,
    processes: Arc<ProcessGroup>,
    network: Network,
    folder: Arc<Folder>,
}

impl Sandbox {
    /// The cluster's administrator, in `system:masters`.
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// A user whom RBAC allows everything, and whom admission counts as privileged only through `groups`.
    pub fn client_as(&self, user: &str, groups: &[&str]) -> Result<Client> {
        let groups = groups.iter().chain([&USERS]).map(|&group| group.to_owned());
        self.0.access.impersonating(user, groups.collect())
    }

    pub fn vcenter(&self) -> &VCenter {
        &self.0.vcenters[0]
    }

    pub fn vcenters(&self) -> &[VCenter] {
        &self.0.vcenters
    }

    /// The address and credentials of each of [`Sandbox::vcenters`].
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.0.endpoints
    }

    /// What stands between the reconciler and the API server.
    pub fn proxy(&self) -> &Proxy {
        &self.0.proxy
    }

    /// What stands between the agents and the API server.
    pub fn agent_proxy(&self) -> &Proxy {
        &self.0.agent_proxy
    }

    /// The folder with `bin`, `logs` and `kubeconfig`. Tests may keep files in it.
    pub fn dir(&self) -> &Path {
        self.0.folder.state()
    }

    /// The packaged chart.
    pub fn chart(&self) -> PathBuf {
        self.0.folder.chart()
    }

    /// Starts a process that ends with the sandbox.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        self.0.processes.spawn(command)
    }

    /// The admission benchmark's program, which is built on first use.
    pub async fn load_generator(&self) -> Result<PathBuf> {
        self.0.programs.load_generator().await
    }

    /// Fails if a simulator has seen a call that breaks a safety rule.
    pub async fn ensure_no_breach(&self) -> Result {
        for vcenter in self.vcenters() {
            let breaches = vcenter.breaches().await?;
            ensure!(
                breaches.is_empty(),
                "vCenter reports breaches: {breaches:#?}"
            );
        }
        Ok(())
    }

    /// Ends every injected fault, and starts whatever was stopped.
    pub async fn clear_faults(&self) -> Result {
        self.proxy().clear();
        self.agent_proxy().clear();
        for vcenter in self.vcenters() {
            vcenter.clear_faults().await?;
        }
        let replicas = self.kubelet().replicas();
        let held = replicas
            .iter()
            .filter(|replica| replica.is_live() && replica.is_held_down());
        try_join_all(held.map(Replica::start)).await.map(drop)
    }

    /// Resolves if etcd, a Kubernetes server, a simulator or a real neighbour exits.
    pub async fn failure(&self) -> Error {
        loop {
            let mut daemons = self.0.daemons.lock().await;
            let failures = daemons.iter_mut().map(|daemon| Box::pin(daemon.failure()));
            tokio::select! {
                (failure, ..) = select_all(failures) => return failure,
                () = self.0.daemons_wanted.notified() => {}
            }
        }
    }

    /// Adds the ends of the logs that are likely to explain an error.
    pub fn explain(&self, error: impl std::fmt::Display) -> Error {
        let pods = self
            .kubelet()
            .replicas()
            .into_iter()
            .filter(Replica::is_live);
        let neighbours = self.options().neighbours.programs.keys();
        let logs = pods
            .map(|pod| pod.log_file().to_owned())
            .chain(neighbours.map(|real| self.0.folder.log(&real.to_string())))
            .chain([self.0.folder.log(STAND_IN_LOG)]);
        let tails: Vec<_> = logs.map(|log| log_tail(&log)).collect();
        Error::Failed(format!("{error}\n\n{}", tails.join("\n")))
    }

    /// Writes the `env` file that points a shell at this sandbox, and returns its path.
    pub fn publish_env(&self) -> Result<PathBuf> {
        let folder = &self.0.folder;
        let quote = |path: PathBuf| {
            shlex::try_quote(&path.to_string_lossy())
                .map(String::from)
                .map_err(Error::failed)
        };
        folder.publish_env(&format!(
            "export KUBECONFIG={}\nexport PATH={}:\"$PATH\"\nexport VCENTER_CONTROL={}\n",
            quote(folder.kubeconfig())?,
            quote(folder.bin())?,
            self.0.endpoints[0].control,
        ))
    }

    /// Ends every process, and removes the sandbox's folder unless it was given.
    pub async fn stop(&self) {
        self.end_processes().await;
        self.0.folder.discard();
    }

    /// Ends every process, and leaves the logs for a person to read.
    pub async fn stop_keeping_logs(&self) {
        self.end_processes().await;
        self.0.folder.keep_logs();
    }

    async fn end_processes(&self) {
        self.0.background.stop();
        self.0.processes.end();
        for daemon in self.0.daemons.lock().await.iter_mut() {
            daemon.failure().await;
        }
        if let Some(disks) = self.kubelet().disks() {
            disks.keeper.end().await;
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    pub(crate) fn access(&self) -> &Access {
        &self.0.access
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.0.folder
    }

    pub(crate) fn processes(&self) -> &ProcessGroup {
        &self.0.processes
    }

    pub(crate) fn kubelet(&self) -> &Kubelet {
        &self.0.kubelet
    }

    pub(crate) fn kinds(&self) -> &Kinds {
        &self.0.kinds
    }
}
