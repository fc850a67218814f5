//! One lock per volume, shared by all jobs, so that their work on a volume never overlaps (S3).

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::{Instant, timeout_at};
use volwarden_vsphere::VolumeId;

use super::moves::Moves;
use super::operation::{Action, Operation, Outcome};

/// Cheap to clone.
#[derive(Clone)]
pub struct VolumeLocks {
    /// Past this, a volume that other work has is left for later, so that it holds up no other (S8).
    patience: Duration,
    table: Arc<Mutex<Table>>,
    moves: Moves,
}

/// In the order in which they are taken.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Lockable {
    Volume(VolumeId),
    Node(String),
    MoveQueue,
}

#[derive(Default)]
struct Table {
    locks: HashMap<Lockable, Weak<AsyncMutex<()>>>,
    /// Those that no worker waits for, with their outcomes once they have ended.
    operations: HashMap<VolumeId, (Operation, Option<Outcome>)>,
}

/// What came of asking for a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// Other work has it, so what is read of it may change at any moment.
    #[default]
    Locked,
    /// Its objects may be written, but no call may be sent for it.
    Running(Operation),
    /// Likewise, and CNS may have it on the wrong datastore. With the name of the VolumeMove.
    Moving(String),
    Free,
}

/// The locks of one round of work, held until it is dropped.
pub struct Guard {
    locks: VolumeLocks,
    pub owner: String,
    held: BTreeMap<Lockable, OwnedMutexGuard<()>>,
    /// How this owner's operations on those volumes ended while it was not waiting for them.
    pub ended: Vec<(VolumeId, Action, Outcome)>,
}

impl VolumeLocks {
    pub fn new(patience: Duration, moves: Moves) -> Self {
        Self {
            patience,
            table: Arc::default(),
            moves,
        }
    }

    pub fn guard(&self, owner: String) -> Guard {
        Guard {
            locks: self.clone(),
            owner,
            held: BTreeMap::new(),
            ended: Vec::new(),
        }
    }

    /// Holds the volume for an operation, or with an outcome, frees it and keeps that for the owner.
    pub fn set(&self, operation: Operation, outcome: Option<Outcome>) {
        let operations = &mut self.table.lock().operations;
        operations.insert(operation.volume(), (operation, outcome));
    }

    /// Drops the outcomes of operations that their owners have not come for.
    pub fn forget(&self, is_old: impl Fn(&Operation) -> bool) {
        let operations = &mut self.table.lock().operations;
        operations.retain(|_, (operation, outcome)| outcome.is_none() || !is_old(operation));
    }

    fn lock_of(&self, id: &Lockable) -> Arc<AsyncMutex<()>> {
        let locks = &mut self.table.lock().locks;
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(id).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(id.clone(), Arc::downgrade(&lock));
        lock
    }
}

impl Guard {
    /// Takes the locks in one order, so that two callers cannot deadlock, and within one bounded wait.
    /// What was read of a volume before this may be out of date.
    pub async fn lock(&mut self, ids: impl IntoIterator<Item = VolumeId>) {
        self.take(ids.into_iter().map(Lockable::Volume).collect())
            .await;
    }

    /// Whether it got them all. A VM's disks may be snapshotted in turn, so other such work would lengthen a freeze.
    pub async fn lock_nodes(&mut self, names: impl IntoIterator<Item = String>) -> bool {
        let nodes: BTreeSet<_> = names.into_iter().map(Lockable::Node).collect();
        self.take(nodes.clone()).await;
        nodes.iter().all(|node| self.held.contains_key(node))
    }

    /// Whether it got it. Moves start one after another, so that each counts those before it.
    pub async fn lock_move_queue(&mut self) -> bool {
        self.take([Lockable::MoveQueue].into()).await;
        self.held.contains_key(&Lockable::MoveQueue)
    }

    async fn take(&mut self, ids: BTreeSet<Lockable>) {
        let deadline = Instant::now() + self.locks.patience;
        for id in ids {
            let lock = self.locks.lock_of(&id);
            let held = match lock.clone().try_lock_owned() {
                Ok(held) => Some(held),
                Err(_) if self.held.contains_key(&id) || Instant::now() >= deadline => None,
                Err(_) => timeout_at(deadline, lock.lock_owned()).await.ok(),
            };
            let Some(held) = held else { continue };
            let operations = &mut self.locks.table.lock().operations;
            if let Lockable::Volume(id) = &id
                && let Some((operation, Some(outcome))) = operations.get(id)
                && operation.owner == self.owner
            {
                let ended = (id.clone(), operation.action, outcome.clone());
                self.ended.push(ended);
                operations.remove(id);
            }
            self.held.insert(id, held);
        }
    }

    pub fn access(&self, id: &VolumeId) -> Access {
        match (
            self.access_apart_from_moves(id),
            self.locks.moves.holding(id).first(),
        ) {
            (Access::Locked, _) => Access::Locked,
            (_, Some(holder)) => Access::Moving(holder.metadata.name.clone()),
            (access, None) => access,
        }
    }

    /// For the moves, which take turns among themselves.
    pub fn access_apart_from_moves(&self, id: &VolumeId) -> Access {
        match self.locks.table.lock().operations.get(id) {
            _ if !self.held.contains_key(&Lockable::Volume(id.clone())) => Access::Locked,
            // An outcome that came after the lock was taken is for the next round.
            Some((operation, outcome)) if outcome.is_none() || operation.owner == self.owner => {
                Access::Running(operation.clone())
            }
            _ => Access::Free,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ask(locks: &VolumeLocks, owner: &str, ids: &[&str]) -> Guard {
        let mut guard = locks.guard(owner.to_owned());
        guard.lock(ids.iter().map(|id| (*id).into())).await;
        guard
    }

    #[tokio::test]
    async fn a_taken_volume_is_given_up_on_and_holds_up_no_other() {
        let locks = VolumeLocks::new(Duration::from_millis(1), Moves::default());
        let first = ask(&locks, "first", &["b", "a", "a"]).await;
        let second = ask(&locks, "second", &["a", "c"]).await;
        let access = |guard: &Guard| ["a", "c"].map(|id| guard.access(&id.into()));
        assert_eq!(access(&first), [Access::Free, Access::Locked]);
        assert_eq!(access(&second), [Access::Locked, Access::Free]);
    }

    #[tokio::test]
    async fn an_operation_holds_its_volume_and_its_outcome_goes_to_its_owner_once() {
        let locks = VolumeLocks::new(Duration::ZERO, Moves::default());
        let operation = Operation {
            volume: "a".into(),
            action: Action::Register,
            owner: "first".into(),
            vcenter: "vc".into(),
            task: "task-1".into(),
            sent_at: jiff::Timestamp::UNIX_EPOCH,
        };
        let sees = async |owner| {
            let guard = ask(&locks, owner, &["a"]).await;
            (guard.access(&"a".into()), guard.ended.len())
        };
        locks.set(operation.clone(), None);
        let running = Access::Running(operation.clone());
        assert_eq!(sees("second").await, (running, 0));
        locks.set(operation, Some(Ok(None)));
        assert_eq!(sees("second").await, (Access::Free, 0));
        assert_eq!(sees("first").await, (Access::Free, 1));
        assert_eq!(sees("first").await, (Access::Free, 0));
    }
}
