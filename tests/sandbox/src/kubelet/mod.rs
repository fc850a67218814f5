//! The kubelet's stand-in, which also plays the scheduler and kube-proxy.
//!
//! It runs each of Volwarden's containers as a process, with its own arguments, environment, volumes and service
//! account, so that the chart is under test too. Any other Pod is only reported as running.

mod claims;
mod container;
mod launch;
mod logs;
mod nodes;
mod placement;
mod pod;
mod probes;
mod replica;
mod report;
mod scheduler;
mod services;
mod start;
mod status;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
pub use replica::Replica;
use serde_json::json;

use crate::{
    Result,
    access::Access,
    disks::LoopDisks,
    host::{Folder, ProcessGroup},
    proxy::Proxy,
    stand_ins::objects::Objects,
    vcenter::VCenter,
};

/// By Node and volume handle, the UIDs of the Pods that need the mount. The last stays until it is unmounted.
type InUse = BTreeMap<(String, String), BTreeSet<String>>;

/// What the kubelet borrows from its sandbox.
pub(crate) struct Machine {
    pub folder: Arc<Folder>,
    pub processes: Arc<ProcessGroup>,
    pub access: Access,
    pub proxy: Proxy,
    pub agent_proxy: Proxy,
    pub disks: Option<LoopDisks>,
    /// Where the Nodes' VMs are.
    pub vcenter: VCenter,
    /// How many Nodes have a VM.
    pub nodes: u8,
    /// With one, containers are real.
    pub image: Option<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct Kubelet {
    machine: Arc<Machine>,
    client: Client,
    http: reqwest::Client,
    replicas: Arc<Mutex<Vec<Replica>>>,
    /// By kind, so that each is discovered once.
    objects: Arc<Mutex<HashMap<&'static str, Objects>>>,
    scheduling: Arc<tokio::sync::Mutex<()>>,
    in_use: Arc<tokio::sync::Mutex<InUse>>,
}

impl Kubelet {
    /// Every container that has been run as a process, oldest first, deleted ones included.
    pub fn replicas(&self) -> Vec<Replica> {
        self.replicas.lock().clone()
    }

    pub fn disks(&self) -> Option<&LoopDisks> {
        self.machine.disks.as_ref()
    }

    /// Each Node's own paths lie under a folder of its own.
    pub fn host_path(&self, node: &str, path: &Path) -> PathBuf {
        let plain = || self.machine.folder.state().join("nodes");
        let nodes = self.disks().map_or_else(plain, LoopDisks::nodes);
        nodes
            .join(node)
            .join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The same, as this process reaches it.
    fn reach_host_path(&self, node: &str, path: &Path) -> PathBuf {
        let path = self.host_path(node, path);
        match self.disks() {
            Some(disks) => disks.keeper.reach(&path),
            None => path,
        }
    }

    /// Of the Pod's service account. It ends with the Pod.
    async fn token(&self, replica: &Replica) -> Result<String> {
        let pod = &replica.pod;
        let namespace = pod.namespace().unwrap_or_default();
        let spec = pod.spec.as_ref();
        let account = spec.and_then(|spec| spec.service_account_name.as_deref());
        let holder =
            json!({"apiVersion": "v1", "kind": "Pod", "name": replica.name, "uid": pod.uid()});
        let (access, account) = (&self.machine.access, account.unwrap_or("default"));
        access.token(&namespace, account, holder).await
    }

    fn pods(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }

    fn serves(&self, node: &str) -> bool {
        nodes::names(self.machine.nodes)
            .iter()
            .any(|own| own == node)
    }
}
