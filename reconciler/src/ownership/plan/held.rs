//! What the record of a disk that is out of CNS should say.

use itertools::Itertools;
use volwarden_shared::api::{
    CnsCall, CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState as State, PendingCall, RetainedBy,
};
use volwarden_vsphere::DatastorePath;

use super::{
    files::Family,
    marks::{holder_of, is_mismarked},
    sighting::Sighting,
    verdict::{Halt, Next, need},
};
use crate::ownership::{
    step::{HolderMark, Step},
    world::{Look, Volume, World, disk_uuid, recorded_files},
};

/// A disk that this VM holds, and where it was seen.
pub(super) struct Held<'a> {
    pub world: &'a World,
    pub volume: &'a Volume,
    pub record: &'a CsiVolumeInfo,
    pub status: &'a CsiVolumeInfoStatus,
    pub sighting: Sighting<'a>,
}

impl Held<'_> {
    pub fn pending(&self, call: CnsCall) -> Option<PendingCall> {
        self.status
            .pending_call
            .filter(|pending| pending.call == call)
    }

    /// Stores the status if it is news, and repairs the markers that go with it.
    pub fn store(&self, status: CsiVolumeInfoStatus) -> Next {
        if status != *self.status || is_mismarked(self.world, self.volume, self.record, &status) {
            return Next::Do(Step::Record(status));
        }
        // Where the record and the PersistentVolume name different VMs, the one that has the disk is right.
        match holder_of(self.world, self.volume, &status) {
            Some(holder)
                if !self.sighting.is_empty() && self.volume.holder().as_ref() != Some(&holder) =>
            {
                Next::Do(Step::MarkVolume(HolderMark::Set(holder)))
            }
            _ => Next::Rest,
        }
    }

    /// Notes the deltas of a disk that has left the VM without our removal. Unless a snapshot
    /// vouches for one, a revert may have abandoned it, and its parent may have changed since (S4).
    pub fn doubt_deltas(&self) -> Result<Option<Step>, Halt> {
        let was_on_vm =
            self.status.ownership_state == State::VmManaged && !self.record.is_retained();
        let mut loose = recorded_files(self.status);
        loose.retain(|file| self.sighting.frozen_files().all(|frozen| frozen != file));
        if !was_on_vm || self.status.disk_chain.len() < 2 || loose.is_empty() {
            return Ok(None);
        }
        let files = need(&self.volume.files, Look::Files)?.iter();
        let deltas = files.filter(|file| file.parent.is_some() && loose.contains(&file.path));
        let doubtful_files = distinct(deltas.map(|file| &file.path));
        Ok((!doubtful_files.is_empty()).then(|| {
            Step::Record(CsiVolumeInfoStatus {
                doubtful_files,
                ..self.with_state(State::TransferringToCsi)
            })
        }))
    }

    pub fn with_state(&self, ownership_state: State) -> CsiVolumeInfoStatus {
        CsiVolumeInfoStatus {
            ownership_state,
            vm_name: self.world.key.name.clone(),
            vm_instance_uuid: self.world.instance_uuid.clone(),
            pending_call: None,
            ..self.status.clone()
        }
    }

    /// The status of a disk that is on the VM, which shows all of its files.
    pub fn on_vm(&self, state: State) -> Result<CsiVolumeInfoStatus, Halt> {
        let mut status = self.with_state(state);
        let disk_chain = distinct(self.sighting.files());
        let out_of_sight = |file: &&DatastorePath| !disk_chain.contains(&file.to_string());
        // A file that has dropped out of sight was merged, moved or deleted, or else left behind by a revert.
        let recorded = recorded_files(self.status);
        if recorded.iter().any(|file| out_of_sight(&file)) {
            match need(&self.volume.files, Look::Files) {
                Ok(files) => {
                    let family = Family::of(files, disk_uuid(self.status).as_ref());
                    let was_known = |file: &&DatastorePath| {
                        recorded.contains(file)
                            || self.status.abandoned_files.contains(&file.to_string())
                    };
                    status.abandoned_files =
                        distinct(family.paths().filter(out_of_sight).filter(was_known));
                }
                Err(look @ Halt::Look(_)) => return Err(look),
                // The new chain matters more. An unlisted leftover is still found, and refused, at the return.
                Err(Halt::Wait(_)) => {}
            }
        }
        status
            .abandoned_files
            .retain(|file| !disk_chain.contains(file));
        if let Some(top) = disk_chain.first() {
            status.disk_path.clone_from(top);
        }
        status.disk_chain = disk_chain;
        status.doubtful_files.clear();
        if state == State::VmManaged {
            status.retained_by = None;
        }
        Ok(status)
    }

    pub fn retained(&self) -> CsiVolumeInfoStatus {
        // No snapshot shows the delta that the disk last ran on, so what was recorded is kept.
        let recorded = recorded_files(self.status);
        CsiVolumeInfoStatus {
            vm_name: String::new(),
            vm_instance_uuid: String::new(),
            disk_chain: distinct(recorded.iter().chain(self.sighting.files())),
            retained_by: Some(RetainedBy {
                vm_name: self.world.key.name.clone(),
                vm_instance_uuid: self.world.instance_uuid.clone(),
                snapshots: self
                    .sighting
                    .snapshots
                    .iter()
                    .map(|(name, _)| (*name).to_owned())
                    .collect(),
            }),
            ..self.with_state(State::VmManaged)
        }
    }
}

/// The status of a volume that has left our hands. It keeps where the disk was last seen.
pub(super) fn released(status: &CsiVolumeInfoStatus) -> CsiVolumeInfoStatus {
    CsiVolumeInfoStatus {
        ownership_state: State::CsiManaged,
        vm_name: String::new(),
        vm_instance_uuid: String::new(),
        retained_by: None,
        doubtful_files: Vec::new(),
        vm_change_version: String::new(),
        pending_call: None,
        ..status.clone()
    }
}

pub(super) fn distinct<'a>(files: impl Iterator<Item = &'a DatastorePath>) -> Vec<String> {
    files.unique().map(ToString::to_string).collect()
}
