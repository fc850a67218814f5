//! A person's answer to a stuck volume. S4 binds them too.

use volwarden_shared::{markers::volume_info::ABANDON, views::Vm};
use volwarden_vsphere::DatastorePath;

use super::decision::{Choice, Move, need};
use super::files::Family;
use super::held::distinct;
use super::placement::Placement;
use super::step::Step;
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Query, Volume, World};
use crate::volume::{DiskFile, Evidence, Origin, Phase, State, format_uuid};

pub fn answer(world: &World, volume: &Volume, stuck: Cause) -> Choice {
    let destroyed = world.machine().is_none() && matches!(stuck, Cause::DiskLost(_));
    let given_up = destroyed && world.vm_is(Vm::has_given_up_disks);
    let Some(answer) = volume.answer().or(given_up.then_some(ABANDON)) else {
        return Err(stuck.into());
    };
    let mut state = volume.state();
    let returned_as = state.phase.returned_as().cloned();
    let on_vm = Placement::of_record(world.machine(), &state.disk).device;
    let resolved = match answer {
        ABANDON if on_vm.is_some() => Err("the VM still has the disk".to_owned()),
        ABANDON => {
            state.disk.doubtful_files.clear();
            Ok(state.with(Phase::Abandoned { returned_as }))
        }
        _ if returned_as.is_some() => Err("the disk is already in CNS".to_owned()),
        file => adopt_file(&need(&volume.files, Query::Files)?.found, file, state),
    };
    match resolved {
        Ok(mut state) if state.phase == Phase::Unrecorded => {
            // If a VM has the file, the answer is for the work on that VM to take.
            let uuid = state.disk.uuid();
            let evidence = Evidence {
                vms: need(&volume.other_vms, Query::OtherVms)?,
                uuid: uuid.as_ref(),
                files: state.disk.files().collect(),
                ..Evidence::default()
            };
            evidence.ensure_free().map_err(|_| stuck)?;
            state.disk.vcenter = world.site.as_ref().ok().map(|site| site.host.clone());
            state.phase = Phase::detaching(Origin::default(), None);
            Ok(Move::Do(Step::Resolve(state)))
        }
        Ok(state) => Ok(Move::Do(Step::Resolve(state))),
        Err(why) => Err(Cause::AnswerRejected {
            answer: answer.to_owned(),
            why,
            stuck: Box::new(stuck),
        }
        .into()),
    }
}

/// Makes the chosen file the disk's running point, and sets its other files aside.
fn adopt_file(files: &[DiskFile], answer: &str, mut state: State) -> Result<State, String> {
    let malformed = "it is not of the form `[datastore] folder/file.vmdk`";
    let path: DatastorePath = answer.parse().map_err(|_| malformed)?;
    let chosen = files.iter().find(|file| file.path == path);
    let chosen = chosen.ok_or("there is no such disk file")?;
    let family = Family::of(files, Some(&chosen.uuid));
    if let Some(child) = family.child_of(chosen) {
        return Err(format!("it is the parent of {}", child.path));
    }
    let chain = (family.chain(chosen)).map_err(|parent| format!("its parent {parent} is gone"))?;
    let disk = &mut state.disk;
    let first = disk.first_uuid.get_or_insert(format_uuid(&chosen.uuid));
    let same_uuid = first.parse().as_ref() == Ok(&chosen.uuid);
    disk.resolved_uuid = (!same_uuid).then(|| format_uuid(&chosen.uuid));
    disk.abandoned_files = distinct(family.paths().filter(|file| !chain.contains(file)));
    disk.chain = distinct(chain.into_iter());
    disk.doubtful_files.clear();
    disk.path = Some(path);
    Ok(state)
}
