//! What has lately been tried for one VM, so that a plan can wait, go another way and say why.
//!
//! This is kept in memory only. Forgetting it is safe: the work is tried again, or an outcome that
//! was known counts as unknown.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use volwarden_vsphere::{self as vsphere, MoRef, PowerState, VolumeId};

use crate::runner::backoff;
use crate::volume::{Action, Failure, Outcome};

pub const LONGEST_WAIT: Duration = Duration::from_mins(5);

/// What is remembered of one vCenter VM between rounds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub attempts: Attempts,
    /// Its vCenter's host, and how it last looked.
    pub last_seen: Option<(String, vsphere::Vm)>,
}

/// Work that failed, or whose success proves nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub outcome: Outcome,
    /// Tries in a row. It is 0 after a failed batch, for which another disk may be to blame.
    pub count: u32,
    /// How many of them vCenter refused for a lasting reason.
    pub lasting: u32,
    pub at: Timestamp,
    pub retry_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attempts {
    /// Work on the VM itself has no volume.
    pub entries: BTreeMap<(Option<VolumeId>, Action), Attempt>,
    /// The VM's snapshots and whether it ran, when it was last seen.
    pub shape: Option<(Vec<MoRef>, bool)>,
}

impl Attempt {
    /// Whether the work is known not to have been done.
    pub fn has_failed(&self) -> bool {
        matches!(&self.outcome, Err(failure) if !failure.is_in_doubt())
    }

    pub fn message(&self) -> String {
        match &self.outcome {
            Ok(_) => "it succeeded, and changed nothing".to_owned(),
            Err(failure) => failure.to_string(),
        }
    }
}

impl Attempts {
    pub fn get(&self, volume: Option<&VolumeId>, action: Action) -> Option<&Attempt> {
        self.entries.get(&(volume.cloned(), action))
    }

    /// Remembers how a piece of work ended, for each of its purposes.
    pub fn note(
        &mut self,
        purposes: &[(Option<VolumeId>, Action)],
        outcome: &Outcome,
        now: Timestamp,
    ) {
        for purpose @ (volume, action) in purposes {
            let is_done = match outcome {
                Err(Failure::Overtaken) => continue,
                Err(_) => false,
                Ok(Some(registered)) if *action == Action::Register => {
                    Some(&registered.id) == volume.as_ref()
                }
                // vCenter reports success even when it merged nothing. If it did merge, no plan asks again.
                Ok(_) => *action != Action::Consolidate,
            };
            let earlier = self.entries.remove(purpose);
            if is_done {
                continue;
            }
            let (mut count, mut lasting) = (0, 0);
            if purposes.len() == 1 || !matches!(action, Action::Add | Action::Remove) {
                (count, lasting) = earlier.map_or((1, 0), |it| (it.count + 1, it.lasting));
                lasting += u32::from(outcome.as_ref().is_err_and(Failure::is_lasting));
            }
            let attempt = Attempt {
                outcome: outcome.clone(),
                count,
                lasting,
                at: now,
                retry_at: now + backoff(count, LONGEST_WAIT),
            };
            self.entries.insert(purpose.clone(), attempt);
        }
    }

    /// Forgets the refusals that a change to the VM's snapshots or power may have lifted.
    pub fn review(&mut self, machine: &vsphere::Vm) {
        use Action::{Add, Consolidate, DetachThroughCns, Remove};
        let snapshots = machine.snapshots.iter().map(|it| it.moref.clone());
        let shape = Some((snapshots.collect(), machine.power != PowerState::Off));
        if self.shape != shape {
            self.shape = shape;
            let lifted = [Add, Remove, DetachThroughCns, Consolidate];
            self.entries.retain(|(_, it), _| !lifted.contains(it));
        }
    }
}
