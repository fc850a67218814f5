//! The Nodes that the kubelet's stand-in serves.

use std::net::Ipv4Addr;

use k8s_openapi::api::{
    core::v1::Node,
    storage::v1::{CSIDriver, CSINode},
};
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Result,
    fixtures::{DRIVER, Manifest},
    vcenter::{NewVm, VCenter},
};

/// The only Node of a sandbox that asks for none. It has no VM, and nothing is attached to it.
pub(super) const PLAIN: &str = "sandbox";

/// What a Node has before any Pod runs on it.
pub(super) const FOLDERS: [&str; 3] = ["/dev/disk/by-id", "/run", "/var/lib/kubelet/plugins"];

/// Four SCSI controllers of 15 disks, less the boot disk.
const VOLUMES_EACH: u8 = 59;

pub(super) fn names(count: u8) -> Vec<String> {
    match count {
        0 => vec![PLAIN.to_owned()],
        _ => (1..=count).map(|number| format!("node-{number}")).collect(),
    }
}

/// No node controller runs, so a Node stays Ready without heartbeats.
pub(super) async fn register(
    client: &Client,
    vcenter: &VCenter,
    count: u8,
    log_port: u16,
) -> Result {
    if count > 0 {
        let spec = json!({"attachRequired": true});
        create::<CSIDriver>(client, json!({"metadata": {"name": DRIVER}, "spec": spec})).await?;
    }
    for name in names(count) {
        let mut node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": Ipv4Addr::LOCALHOST}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
            },
        });
        if count > 0 {
            // The driver knows a node by its VM's BIOS UUID.
            let uuid = vcenter.create_vm(NewVm::named(&name)).await?.bios_uuid;
            node = node
                .with(json!({"spec": {"providerID": format!("vsphere://{uuid}")}}))
                .annotate(
                    "volumes.kubernetes.io/controller-managed-attach-detach",
                    "true",
                );
            let driver =
                json!({"name": DRIVER, "nodeID": uuid, "allocatable": {"count": VOLUMES_EACH}});
            let csi_node = json!({"metadata": {"name": name}, "spec": {"drivers": [driver]}});
            create::<CSINode>(client, csi_node).await?;
        }
        create::<Node>(client, node).await?;
        // The API server taints a new Node as not ready, for the node controller to undo.
        let untainted = Patch::Merge(json!({"spec": {"taints": null}}));
        Api::<Node>::all(client.clone())
            .patch(&name, &PatchParams::default(), &untainted)
            .await?;
    }
    Ok(())
}

async fn create<K>(client: &Client, object: Value) -> Result
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + Serialize + DeserializeOwned,
{
    Api::<K>::all(client.clone())
        .create(&PostParams::default(), &serde_json::from_value(object)?)
        .await?;
    Ok(())
}
