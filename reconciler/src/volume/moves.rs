//! Which volumes a move holds. It holds them from its intent until CNS shows where the disk has gone (S3).

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use volwarden_shared::api::VolumeMove;
use volwarden_shared::{Cache, Key};
use volwarden_vsphere::VolumeId;

/// The cache, and what this process has decided that the cache does not show yet. Cheap to clone.
#[derive(Clone)]
pub struct Moves {
    pub cache: Cache<VolumeMove>,
    /// By name.
    pub decided: Arc<Mutex<BTreeMap<String, Arc<VolumeMove>>>>,
}

impl Moves {
    pub fn new(cache: Cache<VolumeMove>) -> Self {
        let decided = Arc::default();
        Self { cache, decided }
    }

    /// Call it before giving up the locks under which the move's status was written, even if that write is in doubt.
    pub fn decide(&self, written: VolumeMove) {
        let name = written.metadata.name.clone();
        self.decided.lock().insert(name, Arc::new(written));
    }

    /// Drops a decision that was not stored after all, or that the cache now shows.
    pub fn compare(&self, name: &str, live: Option<&VolumeMove>) {
        let cached = self.cache.get(&Key::cluster(name));
        self.decided.lock().retain(|of, decided| {
            of != name || shows(live, decided) && !shows(cached.as_deref(), decided)
        });
    }

    pub fn all(&self) -> Vec<Arc<VolumeMove>> {
        let (unseen, mut all) = (self.unseen(), self.cache.all());
        all.retain(|it| {
            unseen
                .iter()
                .all(|new| new.metadata.name != it.metadata.name)
        });
        all.extend(unseen);
        all
    }

    /// The moves of the volume itself, or of another on the same VM.
    pub fn holding(&self, id: &VolumeId) -> Vec<Arc<VolumeMove>> {
        let mut holders = self.unseen();
        holders.retain(|it| it.held_volumes().any(|held| *held == id.0));
        holders.extend(self.cache.find(id.as_str()));
        holders
    }

    fn unseen(&self) -> Vec<Arc<VolumeMove>> {
        let decided = self.decided.lock();
        let is_unseen =
            |it: &&Arc<VolumeMove>| !shows(self.cache.get(&it.metadata.key()).as_deref(), it);
        decided.values().filter(is_unseen).cloned().collect()
    }
}

impl Default for Moves {
    fn default() -> Self {
        Self::new(Cache::from_iter([]))
    }
}

/// Each decision begins an attempt or ends a dry run, and neither is ever undone.
fn shows(seen: Option<&VolumeMove>, decided: &VolumeMove) -> bool {
    let age = |it: &VolumeMove| (it.status.attempts, it.has_ended());
    seen.is_some_and(|it| it.metadata.uid == decided.metadata.uid && age(it) >= age(decided))
}

#[cfg(test)]
mod tests {
    use volwarden_shared::api::MovePhase::{self, Moving, Pending};

    use super::*;

    fn at(phase: MovePhase, attempts: u32) -> VolumeMove {
        let mut it = VolumeMove::default();
        (it.metadata.name, it.status.volume_id) = ("move".into(), "disk".into());
        (it.status.phase, it.status.attempts) = (Some(phase), attempts);
        it
    }

    #[test]
    fn a_decision_holds_the_volume_until_the_cache_or_a_live_read_says_otherwise() {
        for (cached, live, holds) in [
            (at(Pending, 0), Some(at(Moving, 1)), true),
            (at(Pending, 0), Some(at(Pending, 0)), false),
            (at(Pending, 0), None, false),
            (at(Moving, 1), Some(at(Moving, 1)), true),
            (at(Pending, 1), Some(at(Pending, 1)), false),
        ] {
            let moves = Moves::new(Cache::from_iter([cached]));
            moves.decide(at(Moving, 1));
            moves.compare("move", live.as_ref());
            assert_eq!(moves.holding(&"disk".into()).len(), usize::from(holds));
            assert_eq!(moves.all().len(), 1);
        }
    }
}
