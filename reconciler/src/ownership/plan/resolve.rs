//! A person's answer to a stuck volume. S4 binds them too.

use volwarden_shared::{api::CsiVolumeInfoStatus, markers::volume_info as marker};
use volwarden_vsphere::DatastorePath;

use super::{
    files::Family,
    held::{distinct, released},
    sighting::Sighting,
    verdict::{Decision, Next, need},
};
use crate::ownership::{
    cause::Cause,
    step::Step,
    world::{DiskFile, Look, Volume, World, spell},
};

pub(super) fn answer(world: &World, volume: &Volume, stuck: Cause) -> Decision {
    let Some(answer) = volume
        .record
        .as_ref()
        .and_then(|record| record.metadata.annotation(marker::RESOLVE))
    else {
        return Err(stuck.into());
    };
    let status = volume.status();
    let resolved = if answer == marker::ABANDON {
        let on_vm = Sighting::of_record(world.machine(), &status)
            .device
            .is_some();
        if on_vm {
            Err("the VM still has the disk".to_owned())
        } else {
            Ok(released(&status))
        }
    } else if status.returned_volume_id.is_some() {
        Err("the disk is already in CNS".to_owned())
    } else {
        adopt_file(need(&volume.files, Look::Files)?, answer, status)
    };
    match resolved {
        Ok(status) => Ok(Next::Do(Step::Resolve(status))),
        Err(why) => Err(Cause::AnswerRejected {
            answer: answer.to_owned(),
            why,
            stuck: Box::new(stuck),
        }
        .into()),
    }
}

/// Makes the chosen file the disk's running point, and sets its other files aside.
fn adopt_file(
    files: &[DiskFile],
    answer: &str,
    status: CsiVolumeInfoStatus,
) -> Result<CsiVolumeInfoStatus, String> {
    let path: DatastorePath = answer
        .parse()
        .map_err(|_| "it is not of the form `[datastore] folder/file.vmdk`")?;
    let chosen = files
        .iter()
        .find(|file| file.path == path)
        .ok_or("there is no such disk file")?;
    let family = Family::of(files, Some(&chosen.uuid));
    if let Some(child) = family.child_of(chosen) {
        return Err(format!("it is the parent of {}", child.path));
    }
    let chain = family
        .chain(chosen)
        .map_err(|parent| format!("its parent {parent} is gone"))?;
    let same_uuid = status.disk_uuid.parse().as_ref() == Ok(&chosen.uuid);
    Ok(CsiVolumeInfoStatus {
        resolved_disk_uuid: (!same_uuid).then(|| spell(&chosen.uuid)),
        disk_path: path.to_string(),
        abandoned_files: distinct(family.paths().filter(|file| !chain.contains(file))),
        disk_chain: distinct(chain.into_iter()),
        ..status
    })
}
