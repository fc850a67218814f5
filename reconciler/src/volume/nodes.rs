//! Which PVs are on a node, and when each last left one.
//!
//! Asking vCenter before and after some work would miss a pod that came, wrote and went in between.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use volwarden_shared::views::{CsiSource, PersistentVolume};
use volwarden_shared::{Cache, Key, Kind, Meta, View, or_default, view};

/// For how long [`Nodes::detached_at`] is known.
pub const DETACHES_REMEMBERED: Duration = Duration::from_hours(1);

/// Cheap to clone.
#[derive(Clone)]
pub struct Nodes {
    pub attachments: Cache<NodeAttachment>,
    /// By the PersistentVolume's name.
    pub detaches: Arc<Mutex<HashMap<String, Timestamp>>>,
}

impl Nodes {
    pub fn follow(attachments: Cache<NodeAttachment>) -> Self {
        let detaches = Arc::<Mutex<HashMap<String, Timestamp>>>::default();
        let log = detaches.clone();
        attachments.on_change(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                let (mut log, now) = (log.lock(), Timestamp::now());
                let age = |then: &Timestamp| now.duration_since(*then).unsigned_abs();
                log.retain(|_, then| age(then) < DETACHES_REMEMBERED);
                log.extend(gone.index_terms().into_iter().map(|pv| (pv, now)));
            }
        });
        Self {
            attachments,
            detaches,
        }
    }

    /// A node that has one of a volume's PVs, or is getting it.
    pub fn having(&self, pvs: &[Arc<PersistentVolume>]) -> Option<String> {
        let names = pvs.iter().map(|pv| &pv.metadata.name);
        let attachments = names.flat_map(|name| self.attachments.find(name));
        attachments.map(|it| it.spec.node_name.clone()).min()
    }

    /// Whether that very VolumeAttachment still exists.
    pub fn has(&self, name: &str, uid: &str) -> bool {
        let found = self.attachments.get(&Key::cluster(name));
        found.is_some_and(|it| it.metadata.uid == uid)
    }

    pub fn detached_at(&self, pvs: &[Arc<PersistentVolume>]) -> Option<Timestamp> {
        let detaches = self.detaches.lock();
        let times = pvs.iter().filter_map(|pv| detaches.get(&pv.metadata.name));
        times.max().copied()
    }
}

/// A VolumeAttachment, by which a node has a volume. Indexed by the PersistentVolume's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeAttachment {
    pub metadata: Meta,
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

impl NodeAttachment {
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub fn volume_name(&self) -> Option<&str> {
        self.spec.source.persistent_volume_name.as_deref()
    }

    /// The file of an in-tree disk that a pod names with no PersistentVolume.
    pub fn inline_path(&self) -> Option<&str> {
        Some(
            &self
                .spec
                .source
                .inline_volume_spec
                .as_ref()?
                .csi
                .volume_handle,
        )
    }

    /// Whether it says that the node has the disk, and is to keep it.
    pub fn is_attached(&self) -> bool {
        self.status.attached && !self.metadata.is_terminating()
    }

    /// By which the node knows the disk. `None` while it is being attached or detached.
    pub fn disk_uuid(&self) -> Option<&str> {
        let uuid = self.status.attachment_metadata.disk_uuid.as_deref();
        uuid.filter(|_| self.is_attached())
    }
}

view!(
    NodeAttachment,
    Kind { group: "storage.k8s.io", versions: &["v1"], name: "VolumeAttachment", plural: "volumeattachments" },
    index: |attachment| attachment.spec.source.persistent_volume_name.as_deref(),
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    source: Source,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: Option<String>,
    inline_volume_spec: Option<Box<Inline>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Inline {
    csi: CsiSource,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    attached: bool,
    #[serde(deserialize_with = "or_default")]
    attachment_metadata: Published,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
struct Published {
    #[serde(rename = "diskUUID")]
    disk_uuid: Option<String>,
}
