//! What comes before a Pod starts: a Node, and its volumes on that Node.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::PostParams};
use serde_json::{Value, json};

use super::{Kubelet, nodes, placement};
use crate::{
    Error, Result, ensure, eventually_within,
    fixtures::{DRIVER, Manifest},
    stand_ins::{
        json::Json,
        kinds::{self, Kind},
        objects::{Key, Objects},
    },
};

/// A Pod is pending for as long as it takes.
const FOR_EVER: Duration = Duration::from_hours(24 * 365);

/// Gives the Pod with its Node's name, once it can start there.
pub(super) async fn admit(kubelet: &Kubelet, mut pod: Pod) -> Result<Pod> {
    let (manifest, has_vms) = (json!(pod), kubelet.machine.nodes > 0);
    let node = match manifest["spec"]["nodeName"].as_str() {
        Some(node) => node.to_owned(),
        None if has_vms => {
            let attempt = || schedule(kubelet, &pod, &manifest);
            eventually_within(FOR_EVER, "the Pod has a Node", attempt).await?
        }
        None => bind(kubelet, &pod, nodes::PLAIN).await?,
    };
    if has_vms {
        let check = || ensure_attached(kubelet, &manifest, &node);
        eventually_within(FOR_EVER, "the Pod's volumes are attached", check).await?;
    }
    pod.spec.get_or_insert_default().node_name = Some(node);
    Ok(pod)
}

async fn schedule(kubelet: &Kubelet, pod: &Pod, manifest: &Value) -> Result<String> {
    let mut waiting_for_node = Vec::new();
    for name in placement::claims(manifest) {
        let claim = get(kubelet, kinds::CLAIM, &Key::of(manifest).sibling(name)).await?;
        if claim["status"]["phase"] != "Bound" {
            let class = Key::global(claim["spec"]["storageClassName"].text());
            let class = get(kubelet, kinds::STORAGE_CLASS, &class).await?;
            ensure!(
                class["volumeBindingMode"] == "WaitForFirstConsumer",
                "claim {name} is not bound"
            );
            waiting_for_node.push(claim);
        }
    }

    // One at a time, so that each choice sees the one before.
    let _turn = kubelet.scheduling.lock().await;
    let mut nodes = kubelet.objects(kinds::NODE).list("").await?;
    nodes.retain(|node| kubelet.serves(node.name()));
    let placed = kubelet.objects(kinds::POD).list("").await?;
    // The reply to an earlier binding may have been lost.
    let own = placed.iter().find(|other| other.uid() == manifest.uid());
    if let Some(node) = own.and_then(|own| own["spec"]["nodeName"].as_str()) {
        return Ok(node.to_owned());
    }
    let node = placement::choose(manifest, &nodes, &placed);
    let node = node.ok_or_else(|| Error::failed("no Node may take it"))?;
    for claim in waiting_for_node {
        let selected = json!({}).annotate("volume.kubernetes.io/selected-node", node);
        let claims = kubelet.objects(kinds::CLAIM);
        claims.merge(&claim, selected).await?;
    }
    bind(kubelet, pod, node).await
}

async fn bind(kubelet: &Kubelet, pod: &Pod, node: &str) -> Result<String> {
    let name = pod.name_any();
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": node}});
    let _: Value = kubelet
        .pods(pod)
        .create_subresource("binding", &name, &PostParams::default(), &binding)
        .await?;
    Ok(node.to_owned())
}

/// Goes by the Node's status, which the attach-detach controller writes.
async fn ensure_attached(kubelet: &Kubelet, pod: &Value, node: &str) -> Result {
    for name in placement::claims(pod) {
        let claim = get(kubelet, kinds::CLAIM, &Key::of(pod).sibling(name)).await?;
        let pv = Key::global(claim["spec"]["volumeName"].text());
        let source = &get(kubelet, kinds::PV, &pv).await?["spec"]["csi"];
        if source["driver"] == DRIVER {
            ensure_listed(kubelet, node, source["volumeHandle"].text()).await?;
        }
    }
    Ok(())
}

pub(super) async fn ensure_listed(kubelet: &Kubelet, node: &str, handle: &str) -> Result {
    let node = get(kubelet, kinds::NODE, &Key::global(node)).await?;
    let attached = node["status"]["volumesAttached"].item("name", &unique_name(handle));
    ensure!(attached.is_some(), "volume {handle} is not attached");
    Ok(())
}

/// What a Node's status calls a volume.
pub(super) fn unique_name(handle: &str) -> String {
    format!("kubernetes.io/csi/{DRIVER}^{handle}")
}

pub(super) async fn get(kubelet: &Kubelet, kind: Kind, key: &Key) -> Result<Value> {
    let object = kubelet.objects(kind).get(key).await?;
    object.ok_or_else(|| Error::Failed(format!("there is no {} {key}", kind.name)))
}

impl Kubelet {
    pub(super) fn objects(&self, kind: Kind) -> Objects {
        let mut known = self.objects.lock();
        let objects = known.entry(kind.name);
        objects
            .or_insert_with(|| Objects::new(&self.client, kind))
            .clone()
    }
}
