//! The kubelet's stand-in, which also plays the scheduler and kube-proxy.
//!
//! It runs each of Volwarden's Pods as a process, with the Pod's own arguments, environment, volumes and service
//! account, so that the chart is under test too. Any other Pod is only reported as running.

mod launch;
mod logs;
mod nodes;
mod placement;
mod pod;
mod probes;
mod replica;
mod scheduler;
mod services;
mod start;
mod status;
mod volumes;

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
pub use replica::Replica;

use crate::{
    access::Access,
    host::{Folder, ProcessGroup},
    proxy::Proxy,
    stand_ins::objects::Objects,
    vcenter::VCenter,
};

/// What the kubelet borrows from its sandbox.
pub(crate) struct Machine {
    pub folder: Arc<Folder>,
    pub processes: Arc<ProcessGroup>,
    pub access: Access,
    pub proxy: Proxy,
    /// Where the Nodes' VMs are.
    pub vcenter: VCenter,
    /// How many Nodes have a VM.
    pub nodes: u8,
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
}

impl Kubelet {
    /// Every Pod that has been run as a process, oldest first, deleted ones included.
    pub fn replicas(&self) -> Vec<Replica> {
        self.replicas.lock().clone()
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
