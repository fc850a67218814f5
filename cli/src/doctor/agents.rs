//! What the doctor reads of the nodes' agents and their freezes.

use std::collections::BTreeSet;

use kube::Client;
use serde::Deserialize;
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::{Kind, Meta, ObjectError, Objects, api::VolumeFreeze, or_default, view};

use crate::{release::Component, rights::if_allowed};

#[derive(Debug, Default)]
pub(super) struct Agents {
    /// The nodes whose agent is ready.
    pub ready: BTreeSet<String>,
    /// The nodes that have a volume of the driver.
    pub needed: BTreeSet<String>,
    /// Those whose node still has one of their disks.
    pub freezes: Vec<VolumeFreeze>,
    /// Whether the user may not list all that this is made from.
    pub is_partial: bool,
}

impl Agents {
    pub async fn read(client: &Client, reconciler: &Component) -> Result<Self, ObjectError> {
        let read = async {
            let freezes: Vec<VolumeFreeze> = Objects::new(client.clone()).list("").await?;
            let (mut pods, mut attachments) = (Vec::new(), Vec::new());
            if reconciler.is_on("agent") {
                let namespace = &reconciler.key.namespace;
                pods = Objects::new(client.clone()).list(namespace).await?;
            }
            if reconciler.is_on("agent") || !freezes.is_empty() {
                attachments = Objects::new(client.clone()).list("").await?;
            }
            Ok(Self::of(&pods, &attachments, freezes))
        };
        Ok(if_allowed(read.await)?.unwrap_or(Self {
            is_partial: true,
            ..Self::default()
        }))
    }

    fn of(pods: &[Pod], attachments: &[NodeAttachment], mut freezes: Vec<VolumeFreeze>) -> Self {
        let uids: BTreeSet<_> = attachments.iter().map(|it| &it.metadata.uid).collect();
        freezes.retain(|freeze| {
            let mut volumes = freeze.spec.request.volumes.iter();
            volumes.any(|volume| uids.contains(&volume.attachment_uid))
        });
        let ready = pods.iter().filter(|pod| pod.is_a_ready_agent());
        let ours = attachments.iter().filter(|it| it.is_ours());
        Self {
            ready: ready.map(|pod| pod.spec.node_name.clone()).collect(),
            needed: ours.map(|it| it.node().to_owned()).collect(),
            freezes,
            is_partial: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Meta,
    spec: Placement,
    #[serde(deserialize_with = "or_default")]
    status: PodStatus,
}

view!(
    Pod,
    Kind {
        group: "",
        versions: &["v1"],
        name: "Pod",
        plural: "pods"
    }
);

impl Pod {
    fn is_a_ready_agent(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        self.metadata.label("app.kubernetes.io/name") == Some("volwarden")
            && self.metadata.label("app.kubernetes.io/component") == Some("agent")
            && !self.metadata.is_terminating()
            && conditions.any(|it| it.kind == "Ready" && it.status == "True")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct PodStatus {
    conditions: Vec<PodCondition>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct PodCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Placement {
    node_name: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use volwarden_shared::{api::FreezeVolume, markers::DRIVER};

    use super::*;

    #[test]
    fn only_ready_agents_the_drivers_volumes_and_freezes_with_a_disk_count() {
        let pod = |node, component, ready| {
            let labels = json!({"app.kubernetes.io/name": "volwarden", "app.kubernetes.io/component": component});
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            from_value(json!({"metadata": {"labels": labels}, "spec": {"nodeName": node}, "status": status})).unwrap()
        };
        let attachment = |node, driver| {
            let spec = json!({"nodeName": node, "attacher": driver});
            from_value(json!({"metadata": {"uid": node}, "spec": spec})).unwrap()
        };
        let freeze = |uid: &str| {
            let mut freeze = VolumeFreeze::default();
            freeze.spec.request.volumes.push(FreezeVolume {
                attachment_uid: uid.to_owned(),
                ..FreezeVolume::default()
            });
            freeze
        };
        let agents = Agents::of(
            &[
                pod("a", "agent", "True"),
                pod("b", "agent", "False"),
                pod("c", "webhook", "True"),
            ],
            &[attachment("b", DRIVER), attachment("c", "other")],
            vec![freeze("b"), freeze("gone")],
        );
        assert!(agents.ready.iter().eq(["a"]) && agents.needed.iter().eq(["b"]));
        assert_eq!(agents.freezes, [freeze("b")]);
    }
}
