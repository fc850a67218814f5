//! What has lately failed for one VM, so that a plan can wait, go another way and say why.
//!
//! This is kept in memory only. Forgetting it is safe: the work is tried again, or an outcome that
//! was known counts as unknown.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use volwarden_vsphere::{self as vsphere, MoRef, PowerState, VolumeId};

use super::step::{Action, Change};
use crate::queue::backoff;

const LONGEST_WAIT: Duration = Duration::from_mins(5);

/// How a piece of work failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    pub message: String,
    /// False when the work may have been done, or may still be.
    pub definite: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub failure: Failure,
    /// Failures in a row. It is 0 after a failed batch, for which another disk may be to blame.
    pub count: u32,
    pub at: Timestamp,
    pub retry_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Refusals {
    /// Work on the VM itself has no volume.
    entries: BTreeMap<(Option<VolumeId>, Action), Refusal>,
    /// The VM's snapshots and whether it ran, when it was last seen.
    shape: Option<(Vec<MoRef>, bool)>,
}

impl Refusals {
    pub fn get(&self, volume: Option<&VolumeId>, action: Action) -> Option<&Refusal> {
        self.entries.get(&(volume.cloned(), action))
    }

    /// Remembers how a piece of work ended.
    pub fn note(
        &mut self,
        volume: Option<&VolumeId>,
        action: Action,
        outcome: Result<(), Failure>,
        now: Timestamp,
    ) {
        let key = (volume.cloned(), action);
        let earlier = self.entries.remove(&key).map_or(0, |refusal| refusal.count);
        if let Err(failure) = outcome {
            let count = earlier.saturating_add(1);
            let retry_at = now
                .saturating_add(backoff(count, LONGEST_WAIT))
                .unwrap_or(now);
            self.entries.insert(
                key,
                Refusal {
                    failure,
                    count,
                    at: now,
                    retry_at,
                },
            );
        }
    }

    /// Remembers how a change to the VM ended, for each of its volumes.
    pub fn note_change(&mut self, change: &Change, outcome: &Result<(), Failure>, now: Timestamp) {
        let actions = change.actions();
        let batched = matches!(change, Change::Reconfigure { .. }) && actions.len() > 1;
        for (volume, action) in actions {
            match outcome {
                Err(failure) if batched => {
                    let refusal = Refusal {
                        failure: failure.clone(),
                        count: 0,
                        at: now,
                        retry_at: now,
                    };
                    self.entries.insert((Some(volume), action), refusal);
                }
                // vCenter reports success even when it merged nothing. If it did merge, no plan asks again.
                Ok(()) if action == Action::Consolidate => {
                    let failure = Failure {
                        message: "the delta is still there".to_owned(),
                        definite: true,
                    };
                    self.note(Some(&volume), action, Err(failure), now);
                }
                outcome => self.note(Some(&volume), action, outcome.clone(), now),
            }
        }
    }

    /// Forgets the refusals that a change to the VM's snapshots or power may have lifted.
    pub fn review(&mut self, machine: &vsphere::Vm) {
        let snapshots = machine
            .snapshots
            .iter()
            .map(|snapshot| snapshot.moref.clone())
            .collect();
        let shape = Some((snapshots, machine.power != PowerState::Off));
        if self.shape != shape {
            self.shape = shape;
            let lifted = [
                Action::Add,
                Action::Remove,
                Action::DetachThroughCns,
                Action::Consolidate,
            ];
            self.entries
                .retain(|(_, action), _| !lifted.contains(action));
        }
    }

    /// Forgets the volumes that no longer concern the VM.
    pub fn retain(&mut self, concerns: impl Fn(&VolumeId) -> bool) {
        self.entries
            .retain(|(volume, _), _| volume.as_ref().is_none_or(&concerns));
    }
}
