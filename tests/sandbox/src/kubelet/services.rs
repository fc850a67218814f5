//! kube-proxy's part: forwarding each ClusterIP to the Ready Pods that its Service selects.
//!
//! It goes by the selector because an EndpointSlice may not hold a loopback address.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr},
    pin::pin,
};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::{Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, reflector, reflector::Store, watcher},
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use super::{Kubelet, Replica};
use crate::Result;

pub(super) async fn forward(kubelet: Kubelet) {
    let (services, writer) = reflector::store();
    let events = watcher(
        Api::<Service>::all(kubelet.client.clone()),
        watcher::Config::default(),
    );
    let mut changed = pin!(events.default_backoff().reflect(writer).applied_objects());
    let mut listening = HashSet::new();
    while let Some(service) = changed.next().await {
        for (address, _) in service.iter().flat_map(frontends) {
            if listening.insert(address) {
                let serving = listen(kubelet.clone(), services.clone(), address);
                tokio::spawn(async move {
                    if let Err(error) = serving.await {
                        tracing::error!(%address, %error, "cannot forward a Service");
                    }
                });
            }
        }
    }
}

fn frontends(service: &Service) -> impl Iterator<Item = (SocketAddr, &ServicePort)> {
    service
        .spec
        .iter()
        .filter(|spec| spec.selector.is_some())
        .flat_map(|spec| {
            let ip = spec
                .cluster_ip
                .as_ref()
                .and_then(|ip| ip.parse::<IpAddr>().ok());
            spec.ports
                .iter()
                .flatten()
                .filter_map(move |port| Some(((ip?, u16::try_from(port.port).ok()?).into(), port)))
        })
}

async fn listen(kubelet: Kubelet, services: Store<Service>, address: SocketAddr) -> Result {
    let listener = TcpListener::bind(address).await?;
    for turn in 0_usize.. {
        let (caller, _) = listener.accept().await?;
        let backends = backends(&kubelet, &services, address);
        if !backends.is_empty() {
            tokio::spawn(splice(caller, backends[turn % backends.len()]));
        }
    }
    Ok(())
}

fn backends(kubelet: &Kubelet, services: &Store<Service>, address: SocketAddr) -> Vec<SocketAddr> {
    let mut backends = Vec::new();
    for service in services.state() {
        for (_, port) in frontends(&service).filter(|(frontend, _)| *frontend == address) {
            let target = port
                .target_port
                .clone()
                .unwrap_or(IntOrString::Int(port.port));
            let serving = kubelet
                .replicas()
                .into_iter()
                .filter(|replica| serves(replica, &service));
            backends.extend(serving.filter_map(|replica| replica.address(&target).ok()));
        }
    }
    backends
}

fn serves(replica: &Replica, service: &Service) -> bool {
    let mut selector = service
        .spec
        .iter()
        .flat_map(|spec| spec.selector.iter().flatten());
    replica.process.borrow().ready
        && replica.pod.namespace() == service.namespace()
        && selector.all(|(key, value)| replica.pod.labels().get(key) == Some(value))
}

async fn splice(mut caller: TcpStream, backend: SocketAddr) -> Result {
    let mut backend = TcpStream::connect(backend).await?;
    caller.set_nodelay(true)?;
    backend.set_nodelay(true)?;
    copy_bidirectional(&mut caller, &mut backend).await?;
    Ok(())
}
