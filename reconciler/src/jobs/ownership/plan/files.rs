//! Chooses among a disk's files, and never guesses (S4).

use itertools::Itertools;
use volwarden_vsphere::{DatastorePath, DiskUuid};

use super::decision::{Halt, need};
use super::placement::Placement;
use crate::jobs::ownership::cause::{Cause, Names};
use crate::jobs::ownership::world::{Query, Volume};
use crate::volume::{DiskFile, Evidence, RecordedDisk};

/// The files of one disk.
pub struct Family<'a>(Vec<&'a DiskFile>);

impl<'a> Family<'a> {
    /// The files with the disk's UUID, and whatever is built on them.
    pub fn of(files: &'a [DiskFile], uuid: Option<&DiskUuid>) -> Self {
        let mut family = Self(files.iter().filter(|it| Some(&it.uuid) == uuid).collect());
        while let Some(child) = files.iter().find(|file| {
            family.get(&file.path).is_none()
                && file.parent.iter().any(|it| family.get(it).is_some())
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
        let mut files = self.0.iter().copied();
        files.find(|file| file.parent.as_ref() == Some(&parent.path))
    }

    /// `top` and its parents down to the base disk, or the parent that is missing.
    pub fn chain(&self, top: &'a DiskFile) -> Result<Vec<&'a DatastorePath>, &'a DatastorePath> {
        let mut chain = vec![&top.path];
        let mut file = top;
        while let Some(parent) = &file.parent {
            let unvisited = self.get(parent).filter(|_| !chain.contains(&parent));
            file = unvisited.ok_or(parent)?;
            chain.push(parent);
        }
        Ok(chain)
    }
}

/// The file with the newest writes of a disk that is not on the VM, if it is free to be used.
pub fn running_point<'a>(
    volume: &'a Volume,
    disk: &RecordedDisk,
    placement: &Placement<'_>,
) -> Result<&'a DiskFile, Halt> {
    let files = need(&volume.files, Query::Files)?;
    let family = Family::of(&files.found, disk.uuid().as_ref());
    if family.0.is_empty() && !files.unread.is_empty() {
        return Err(Cause::FilesUnreadable(files.unread.iter().collect()).into());
    }
    let top = choose(&family, disk, placement)?;
    let evidence = Evidence {
        vms: need(&volume.other_vms, Query::OtherVms)?,
        uuid: Some(&top.uuid),
        files: family.paths().collect(),
        ..Evidence::default()
    };
    evidence.ensure_free().map_err(Cause::from)?;
    Ok(top)
}

fn choose<'a>(
    family: &Family<'a>,
    disk: &RecordedDisk,
    placement: &Placement<'_>,
) -> Result<&'a DiskFile, Cause> {
    if family.0.is_empty() {
        let looked_for: Names = disk.path.iter().collect();
        let why = format!("no file at or beside {looked_for} has the disk's UUID");
        return Err(Cause::DiskLost(why));
    }
    let mut live = Family(family.0.clone());
    live.0
        .retain(|file| !disk.abandoned_files.contains(&file.path));
    let mut tops = live.0.clone();
    tops.retain(|file| {
        live.child_of(file).is_none() && !placement.frozen_files().contains(&file.path)
    });
    let top = match tops[..] {
        [top] => top,
        [] if placement.is_in_snapshots() => {
            return Err(Cause::OnlyInSnapshots(placement.snapshot_names()));
        }
        _ => {
            let candidates: Names = family.paths().collect();
            let why = format!("any of {candidates} may hold the newest writes");
            return Err(Cause::DiskAmbiguous(why));
        }
    };
    let name: Names = std::iter::once(&top.path).collect();
    let is_doubted = top.parent.is_some() && disk.doubtful_files.contains(&top.path);
    if let Some(child) = family.child_of(top).filter(|_| !is_doubted) {
        let (parent, delta) = (name, Names::from_iter([&child.path]));
        return Err(Cause::DeltaLeftBehind { parent, delta });
    }
    if top.parent.is_some() && !disk.files().contains(&top.path) {
        let why = format!("{name} is a delta of the disk that was never seen on the VM");
        return Err(Cause::DiskAmbiguous(why));
    }
    family.chain(top).map_err(|parent| {
        Cause::DiskLost(format!("{parent}, on which {name} is built, is gone"))
    })?;
    if is_doubted {
        return Err(Cause::DeltaInDoubt(name));
    }
    Ok(top)
}
