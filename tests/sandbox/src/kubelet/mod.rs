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
mod status;
mod volumes;

use std::{collections::HashMap, net::Ipv4Addr, pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
pub use replica::Replica;
use tokio_util::sync::CancellationToken;

use crate::{
    Result,
    access::Access,
    host::{Background, Folder, Network, ProcessGroup},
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
    pub async fn start(
        machine: Machine,
        network: &Network,
        background: &Background,
    ) -> Result<Self> {
        let kubelet = Self {
            client: machine.access.admin()?,
            http: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .pool_max_idle_per_host(0)
                .build()?,
            machine: Arc::new(machine),
            replicas: Arc::default(),
            objects: Arc::default(),
            scheduling: Arc::default(),
        };
        let log_port = logs::serve(&kubelet, background).await?;
        let Machine { vcenter, nodes, .. } = &*kubelet.machine;
        nodes::register(&kubelet.client, vcenter, *nodes, log_port).await?;
        background.spawn(kubelet.clone().run_pods(network.pod_addresses()));
        background.spawn(services::forward(kubelet.clone()));
        Ok(kubelet)
    }

    /// Every Pod that has been run as a process, oldest first, deleted ones included.
    pub fn replicas(&self) -> Vec<Replica> {
        self.replicas.lock().clone()
    }

    async fn run_pods(self, mut addresses: impl Iterator<Item = Ipv4Addr>) {
        let mut deletions = HashMap::<Option<String>, CancellationToken>::new();
        let pods = Api::<Pod>::all(self.client.clone());
        let mut events = pin!(watcher(pods, watcher::Config::default()).default_backoff());
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod))
                    if self.takes(&pod) =>
                {
                    let deleted = deletions.entry(pod.uid()).or_insert_with(|| {
                        let deleted = CancellationToken::new();
                        let address = addresses.next().unwrap_or(Ipv4Addr::LOCALHOST);
                        tokio::spawn(pod::run(
                            self.clone(),
                            pod.clone(),
                            address,
                            deleted.clone(),
                        ));
                        deleted
                    });
                    if pod.metadata.deletion_timestamp.is_some() {
                        deleted.cancel();
                    }
                }
                Ok(watcher::Event::Delete(pod)) => {
                    deletions.remove(&pod.uid()).unwrap_or_default().cancel();
                }
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "the kubelet cannot watch Pods"),
            }
        }
    }

    fn pods(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }

    fn serves(&self, node: &str) -> bool {
        nodes::names(self.machine.nodes)
            .iter()
            .any(|own| own == node)
    }

    fn takes(&self, pod: &Pod) -> bool {
        pod.spec.as_ref().is_some_and(|spec| match &spec.node_name {
            Some(node) => self.serves(node),
            None => spec.scheduler_name.as_deref() == Some("default-scheduler"),
        })
    }
}
