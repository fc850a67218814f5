//! Where a volume is and who uses it, as Kubernetes has it.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::{
    Key,
    markers::persistent_volume::{DATASTORE, DISK_PATH},
    views::{PersistentVolume, group::HandlePair},
};

use super::{ATTACH_FAILING, DETACH_FAILING, Inventory, Machine, NODE_NOT_READY, Volume, Wait};
use crate::{members::text, views::Node};

/// Each is by the name that a volume knows it under. `None` is what was not read.
pub(super) struct Places<'a> {
    persistent_volumes: HashMap<&'a str, &'a PersistentVolume>,
    attachments: HashMap<&'a str, Vec<&'a NodeAttachment>>,
    nodes: Option<HashMap<&'a str, &'a Node>>,
    pods: HashMap<Key, Vec<&'a str>>,
    snapshots: Option<HashMap<&'a str, usize>>,
}

fn each<V>(read: Option<&Vec<Arc<V>>>) -> impl Iterator<Item = &V> {
    read.into_iter().flatten().map(|it| &**it)
}

impl<'a> Places<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let pods = each(inventory.pods.as_ref()).filter(|pod| !pod.has_ended);
        let pods = pods.flat_map(|pod| {
            let meta = &pod.metadata;
            (pod.claims.iter()).map(move |it| (Key::new(&meta.namespace, it), meta.name.as_str()))
        });
        Self {
            persistent_volumes: each(inventory.persistent_volumes.as_ref())
                .map(|it| (it.metadata.name.as_str(), it))
                .collect(),
            attachments: each(inventory.node_attachments.as_ref())
                .filter_map(|it| Some((it.volume_name()?, it)))
                .into_group_map(),
            nodes: inventory.nodes.as_ref().map(|all| {
                let all = each(Some(all));
                all.map(|it| (it.metadata.name.as_str(), it)).collect()
            }),
            pods: pods.into_group_map(),
            snapshots: inventory.snapshots.as_ref().map(|all| {
                let handles = each(Some(all)).filter_map(|it| it.snapshot_handle());
                let pairs = handles.unique().filter_map(HandlePair::split);
                pairs.map(|(volume, _)| volume).counts()
            }),
        }
    }

    pub fn note(&self, volume: &mut Volume) {
        let name = volume.persistent_volume.clone();
        if let Some(pv) = self.persistent_volumes.get(name.as_str()) {
            let said = |name| pv.metadata.annotation(name).unwrap_or_default().to_owned();
            (volume.datastore, volume.disk_path) = (said(DATASTORE), said(DISK_PATH));
            volume.size = text(&pv.spec.capacity.storage);
            volume.created_at = pv.metadata.creation_timestamp;
        }
        let pods = self.pods.get(&volume.key()).into_iter().flatten();
        volume.pods = pods.sorted().dedup().map(ToString::to_string).collect();
        let snapshots = self.snapshots.as_ref();
        volume.snapshots = snapshots.map(|all| *all.get(volume.volume_id.as_str()).unwrap_or(&0));
        let attachments = self.attachments.get(name.as_str()).into_iter().flatten();
        for attachment in attachments.sorted_by_key(|it| it.node()) {
            self.note_attachment(volume, attachment);
        }
    }

    fn note_attachment(&self, volume: &mut Volume, attachment: &NodeAttachment) {
        let (name, status) = (attachment.node(), &attachment.status);
        let node = (self.nodes.as_ref()).map(|all| all.get(name));
        volume.nodes.push(name.to_owned());
        // A file share is mounted over the network, and is on no VM.
        if status.attached && !volume.volume_id.starts_with("file:") {
            volume.vms.push(Machine {
                name: String::new(),
                node: name.to_owned(),
                bios_uuid: (node.flatten().map(|it| it.bios_uuid.clone())).unwrap_or_default(),
            });
        }
        let trouble = match node {
            Some(None) => "which no longer exists",
            Some(Some(node)) if !node.is_ready => "which is not Ready",
            _ => "",
        };
        let (attaching, detaching) = (&status.attach_error.message, &status.detach_error.message);
        for (reason, what, why) in [
            (NODE_NOT_READY, "a VolumeAttachment ties it to", trouble),
            (
                ATTACH_FAILING,
                "it cannot be attached to",
                attaching.as_str(),
            ),
            (
                DETACH_FAILING,
                "it cannot be detached from",
                detaching.as_str(),
            ),
        ] {
            if !why.is_empty() {
                let joint = if reason == NODE_NOT_READY { ',' } else { ':' };
                let message = format!("{what} node {name}{joint} {why}");
                volume.waits.push(Wait::new("", reason, &message, true));
            }
        }
    }
}
