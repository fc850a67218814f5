//! Starts the kubelet, and a task for each Pod that it takes.

use std::{collections::HashMap, fs, net::Ipv4Addr, pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use tokio_util::sync::CancellationToken;

use super::{Kubelet, Machine, claims, logs, nodes, pod, services};
use crate::{
    AtPath, Result,
    host::{Background, Network},
};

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
            in_use: Arc::default(),
        };
        let log_port = logs::serve(&kubelet, background).await?;
        let Machine { vcenter, nodes, .. } = &*kubelet.machine;
        nodes::register(&kubelet.client, vcenter, *nodes, log_port).await?;
        for node in nodes::names(*nodes) {
            for folder in nodes::FOLDERS {
                let folder = kubelet.reach_host_path(&node, folder.as_ref());
                fs::create_dir_all(&folder).at(folder)?;
            }
        }
        background.spawn(claims::follow_attachments(kubelet.clone()));
        background.spawn(kubelet.clone().run_pods(network.pod_addresses()));
        background.spawn(services::forward(kubelet.clone()));
        Ok(kubelet)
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

    fn takes(&self, pod: &Pod) -> bool {
        pod.spec.as_ref().is_some_and(|spec| match &spec.node_name {
            Some(node) => self.serves(node),
            None => spec.scheduler_name.as_deref() == Some("default-scheduler"),
        })
    }
}
