//! Which PVs are on a node, and when each last left one.
//!
//! Asking vCenter before and after some work would miss a pod that came, wrote and went in between.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use volwarden_shared::views::{NodeAttachment, PersistentVolume};
use volwarden_shared::{Cache, Key, View};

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
        attachments.map(|it| it.node().to_owned()).min()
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
