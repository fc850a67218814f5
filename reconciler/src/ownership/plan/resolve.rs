//! A person's answer to a stuck volume. S4 binds them too.

use volwarden_shared::{api::CsiVolumeInfoStatus, markers::volume_info as marker, views::Vm};
use volwarden_vsphere::DatastorePath;

use super::{
    files::Family,
    held::{distinct, released},
    sighting::Sighting,
    verdict::{Decision, Next, need},
};
use crate::disk_users::ensure_free;
use crate::ownership::{
    cause::Cause,
    step::Step,
    world::{DiskFile, Look, Volume, World, disk_uuid, recorded_files, spell},
};

pub(super) fn answer(world: &World, volume: &Volume, stuck: Cause) -> Decision {
    let destroyed = world.machine().is_none() && matches!(stuck, Cause::DiskLost(_));
    let given_up = destroyed && world.vm.as_ref().is_some_and(Vm::has_given_up_disks);
    let Some(answer) = volume.answer().or(given_up.then_some(marker::ABANDON)) else {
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
        Ok(status) if stuck == Cause::RecordMissing && answer != marker::ABANDON => {
            // If a VM has the file, the answer is for the work on that VM to take.
            let others = need(&volume.other_vms, Look::OtherVms)?;
            ensure_free(
                others,
                disk_uuid(&status).as_ref(),
                &recorded_files(&status),
            )
            .map_err(|_| stuck)?;
            let vcenter = world.site.iter().map(|site| site.host.as_str()).collect();
            Ok(Next::Do(Step::Resolve(CsiVolumeInfoStatus {
                vcenter,
                ..status
            })))
        }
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
    mut status: CsiVolumeInfoStatus,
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
    if status.disk_uuid.is_empty() {
        status.disk_uuid = spell(&chosen.uuid);
    }
    let same_uuid = status.disk_uuid.parse().as_ref() == Ok(&chosen.uuid);
    Ok(CsiVolumeInfoStatus {
        resolved_disk_uuid: (!same_uuid).then(|| spell(&chosen.uuid)),
        disk_path: path.to_string(),
        abandoned_files: distinct(family.paths().filter(|file| !chain.contains(file))),
        disk_chain: distinct(chain.into_iter()),
        doubtful_files: Vec::new(),
        ..status
    })
}
