//! Which PVs are on a node, and when each last left one.
//!
//! Asking vCenter before and after a cut would miss a pod that came, wrote and went in between.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use volwarden_shared::{Cache, Objects, Scope, View};

use super::world::DETACHES_REMEMBERED;
use crate::ownership::views::NodeAttachment;

pub struct Attachments {
    cache: Cache<NodeAttachment>,
    detaches: Arc<Mutex<HashMap<String, Timestamp>>>,
}

impl Attachments {
    pub async fn watch(client: &kube::Client) -> Self {
        let cache: Cache<NodeAttachment> =
            Cache::watch(&Objects::new(client.clone()), Scope::default());
        let detaches = Arc::<Mutex<HashMap<String, Timestamp>>>::default();
        let log = detaches.clone();
        cache.on_change(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                let (mut log, now) = (log.lock(), Timestamp::now());
                log.retain(|_, then| {
                    now.duration_since(*then).unsigned_abs() < DETACHES_REMEMBERED
                });
                log.extend(gone.index_terms().into_iter().map(|pv| (pv, now)));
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
