//! One lock per volume, shared by all jobs, so that their CNS work on a volume never overlaps (S3).

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// Cheap to clone.
#[derive(Clone, Default)]
pub struct VolumeLocks(Arc<Mutex<HashMap<String, Weak<Slot>>>>);

/// Holds a volume until dropped. What was read before taking it may be out of date.
pub struct VolumeGuard {
    _held: OwnedMutexGuard<()>,
    _slot: Arc<Slot>,
}

/// Lives while anyone holds or awaits the lock.
struct Slot {
    volume_id: String,
    lock: Arc<AsyncMutex<()>>,
    locks: VolumeLocks,
}

impl VolumeLocks {
    pub async fn lock(&self, volume_id: &str) -> VolumeGuard {
        let slot = self.slot(volume_id);
        VolumeGuard {
            _held: slot.lock.clone().lock_owned().await,
            _slot: slot,
        }
    }

    /// Takes several locks, always in one order, so that two callers cannot deadlock.
    pub async fn lock_all<'a>(
        &self,
        volume_ids: impl IntoIterator<Item = &'a str>,
    ) -> Vec<VolumeGuard> {
        let ordered: BTreeSet<&str> = volume_ids.into_iter().collect();
        let mut guards = Vec::new();
        for volume_id in ordered {
            guards.push(self.lock(volume_id).await);
        }
        guards
    }

    fn slot(&self, volume_id: &str) -> Arc<Slot> {
        let mut slots = self.0.lock();
        slots
            .get(volume_id)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let slot = Arc::new(Slot {
                    volume_id: volume_id.to_owned(),
                    lock: Arc::default(),
                    locks: self.clone(),
                });
                slots.insert(volume_id.to_owned(), Arc::downgrade(&slot));
                slot
            })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = self.locks.0.lock();
        // Another caller may already have put a new slot here.
        if slots
            .get(&self.volume_id)
            .is_some_and(|slot| slot.strong_count() == 0)
        {
            slots.remove(&self.volume_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_lock_excludes_only_its_own_volume_and_is_forgotten_when_free() {
        let locks = VolumeLocks::default();
        let held = locks.lock_all(["b", "a", "a"]).await;
        assert!(locks.lock("a").now_or_never().is_none());
        assert!(locks.lock("c").now_or_never().is_some());
        drop(held);
        assert!(locks.0.lock().is_empty());
    }
}
