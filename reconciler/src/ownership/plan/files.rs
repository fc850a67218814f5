//! Chooses among a disk's files, and never guesses (S4).

use volwarden_shared::api::CsiVolumeInfoStatus;
use volwarden_vsphere::{DatastorePath, DiskUuid};

use super::{
    sighting::Sighting,
    verdict::{Halt, need},
};
use crate::disk_users::ensure_free;
use crate::ownership::{
    cause::{Cause, Names},
    world::{DiskFile, Look, Volume, disk_uuid, paths, recorded_files},
};

/// The files of one disk.
pub(super) struct Family<'a>(Vec<&'a DiskFile>);

impl<'a> Family<'a> {
    /// The files with the disk's UUID, and whatever is built on them.
    pub fn of(files: &'a [DiskFile], uuid: Option<&DiskUuid>) -> Self {
        let mut family = Self(
            files
                .iter()
                .filter(|file| Some(&file.uuid) == uuid)
                .collect(),
        );
        while let Some(child) = files.iter().find(|file| {
            family.get(&file.path).is_none()
                && file
                    .parent
                    .as_ref()
                    .is_some_and(|parent| family.get(parent).is_some())
        }) {
            family.0.push(child);
        }
        family
    }

    pub fn get(&self, path: &DatastorePath) -> Option<&'a DiskFile> {
        self.0.iter().copied().find(|file| file.path == *path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &'a DatastorePath> {
        self.0.iter().map(|file| &file.path)
    }

    pub fn child_of(&self, parent: &DiskFile) -> Option<&'a DiskFile> {
        self.0
            .iter()
            .copied()
            .find(|file| file.parent.as_ref() == Some(&parent.path))
    }

    /// `top` and its parents down to the base disk, or the parent that is missing.
    pub fn chain(&self, top: &'a DiskFile) -> Result<Vec<&'a DatastorePath>, &'a DatastorePath> {
        let mut chain = vec![&top.path];
        let mut file = top;
        while let Some(parent) = &file.parent {
            file = self
                .get(parent)
                .filter(|_| !chain.contains(&parent))
                .ok_or(parent)?;
            chain.push(parent);
        }
        Ok(chain)
    }
}

/// The file with the newest writes of a disk that is not on the VM, if it is free to be used.
pub(super) fn running_point<'a>(
    volume: &'a Volume,
    status: &CsiVolumeInfoStatus,
    sighting: &Sighting<'_>,
) -> Result<&'a DiskFile, Halt> {
    let family = Family::of(
        need(&volume.files, Look::Files)?,
        disk_uuid(status).as_ref(),
    );
    let top = choose(&family, status, sighting)?;
    let others = need(&volume.other_vms, Look::OtherVms)?;
    ensure_free(others, Some(&top.uuid), family.paths()).map_err(Cause::from)?;
    Ok(top)
}

fn choose<'a>(
    family: &Family<'a>,
    status: &CsiVolumeInfoStatus,
    sighting: &Sighting<'_>,
) -> Result<&'a DiskFile, Cause> {
    if family.0.is_empty() {
        let looked_for: Names = std::iter::once(&status.disk_path).collect();
        return Err(Cause::DiskLost(format!(
            "no file at or beside {looked_for} has the disk's UUID"
        )));
    }
    let abandoned = paths(&status.abandoned_files);
    let live = Family(
        family
            .0
            .iter()
            .copied()
            .filter(|file| !abandoned.contains(&file.path))
            .collect(),
    );
    let is_frozen = |file: &DiskFile| sighting.frozen_files().any(|frozen| *frozen == file.path);
    let tops: Vec<&DiskFile> = live
        .0
        .iter()
        .copied()
        .filter(|file| live.child_of(file).is_none() && !is_frozen(file))
        .collect();
    let top = match tops[..] {
        [top] => top,
        [] if sighting.is_in_snapshots() => {
            return Err(Cause::OnlyInSnapshots(sighting.snapshot_names()));
        }
        _ => {
            let candidates: Names = family.paths().collect();
            return Err(Cause::DiskAmbiguous(format!(
                "any of {candidates} may hold the newest writes"
            )));
        }
    };
    let name: Names = std::iter::once(&top.path).collect();
    if let Some(child) = family.child_of(top) {
        return Err(Cause::DeltaLeftBehind {
            parent: name,
            delta: std::iter::once(&child.path).collect(),
        });
    }
    if top.parent.is_some() && !recorded_files(status).contains(&top.path) {
        return Err(Cause::DiskAmbiguous(format!(
            "{name} is a delta of the disk that was never seen on the VM"
        )));
    }
    family.chain(top).map_err(|parent| {
        Cause::DiskLost(format!("{parent}, on which {name} is built, is gone"))
    })?;
    if top.parent.is_some() && paths(&status.doubtful_files).contains(&top.path) {
        return Err(Cause::DeltaInDoubt(name));
    }
    Ok(top)
}
