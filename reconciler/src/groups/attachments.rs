//! Which PVs are on a node, and when each last left one.
//!
//! Asking vCenter before and after a cut would miss a pod that came, wrote and went in between.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use volwarden_shared::{Cache, Kind, Meta, Objects, Scope, view};

use super::world::DETACHES_REMEMBERED;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct VolumeAttachment {
    metadata: Meta,
    spec: Spec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Spec {
    source: Source,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: String,
}

view!(
    VolumeAttachment,
    Kind { group: "storage.k8s.io", versions: &["v1"], name: "VolumeAttachment", plural: "volumeattachments" },
    index: |attachment| [attachment.spec.source.persistent_volume_name.as_str()],
);

pub struct Attachments {
    cache: Cache<VolumeAttachment>,
    detaches: Arc<Mutex<HashMap<String, Timestamp>>>,
}

impl Attachments {
    pub async fn watch(client: &kube::Client) -> Self {
        let cache: Cache<VolumeAttachment> =
            Cache::watch(&Objects::new(client.clone()), Scope::default());
        let detaches = Arc::<Mutex<HashMap<String, Timestamp>>>::default();
        let log = detaches.clone();
        cache.on_change(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                let (mut log, now) = (log.lock(), Timestamp::now());
                log.retain(|_, then| {
                    now.duration_since(*then).unsigned_abs() < DETACHES_REMEMBERED
                });
                log.insert(gone.spec.source.persistent_volume_name.clone(), now);
            }
        });
        cache.filled().await;
        Self { cache, detaches }
    }

    pub fn has(&self, pv: &str) -> bool {
        !self.cache.find(pv).is_empty()
    }

    pub fn detached_at(&self, pv: &str) -> Option<Timestamp> {
        self.detaches.lock().get(pv).copied()
    }
}
