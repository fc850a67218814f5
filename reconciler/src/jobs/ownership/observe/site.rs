//! Reads what every round needs from vCenter: the VM, and which volumes CNS has.

use volwarden_vsphere::{self as vsphere, MoRef, Reads, UnregisterSupport};

use crate::jobs::ownership::attempts::Memory;
use crate::jobs::ownership::sources::Ownership;
use crate::jobs::ownership::world::{Subject, World};
use crate::vcenters::Vcenter;

/// `None` only when there is no VM to look for, or every vCenter says that it has no such VM.
pub async fn find_machine(
    job: &Ownership,
    subject: &Subject,
    memory: &mut Memory,
) -> Result<Option<(Vcenter, vsphere::Vm)>, String> {
    let Some(instance_uuid) = subject.instance_uuid() else {
        return Ok(None);
    };
    let vcenters = &job.context.vcenters;
    let mut found = None;
    if let Some((host, last)) = &mut memory.last_seen
        && let Ok(vcenter) = vcenters.get(host)
    {
        // If this read fails, the poll then sees a change, and so wakes us when vCenter is back.
        last.change_version.clear();
        found = read_machine(vcenter, &last.moref).await?;
        found.take_if(|(_, machine)| machine.instance_uuid != last.instance_uuid);
    }
    // A VM that is registered again keeps its instance UUID, but gets a new reference.
    if found.is_none() {
        let located = vcenters.find_vm(instance_uuid).await;
        if let Some((vcenter, moref)) = located.map_err(|it| it.summary())? {
            found = read_machine(vcenter, &moref).await?;
        }
    }
    memory.last_seen = found.as_ref().map(|(vcenter, machine)| {
        memory.attempts.review(machine);
        (vcenter.host.clone(), machine.clone())
    });
    Ok(found)
}

async fn read_machine(
    vcenter: Vcenter,
    moref: &MoRef,
) -> Result<Option<(Vcenter, vsphere::Vm)>, String> {
    let machine = vcenter.reads.vm(moref).await.map_err(|it| it.summary())?;
    Ok(machine.map(|machine| (vcenter, machine)))
}

/// The vCenter to ask about the volumes when there is no VM to go by.
pub async fn home_of_volumes(job: &Ownership, world: &World) -> Result<Vcenter, String> {
    let vcenters = &job.context.vcenters;
    let hinted = match &world.subject {
        Subject::Loose { host, .. } => host.clone(),
        Subject::Vm { .. } | Subject::Departed { .. } => None,
    };
    let held = world.volumes.iter().filter(|volume| world.holds(volume));
    let hosts = held.filter_map(|volume| volume.state().disk.vcenter);
    if let Some(vcenter) = hosts
        .chain(hinted)
        .find_map(|host| vcenters.get(&host).ok())
    {
        return Ok(vcenter);
    }
    let id = world.volumes.first().map(|volume| volume.id.clone());
    let home = vcenters.route(&id.unwrap_or_default()).await;
    home.map_err(|it| it.summary())
}

/// Fills in what CNS knows of each volume. A failure makes the whole site unknown.
pub async fn read_cns(reads: &dyn Reads, world: &mut World) {
    if world.volumes.is_empty() {
        return;
    }
    let ids: Vec<_> = world.volumes.iter().map(|it| it.id.clone()).collect();
    let rows = async {
        match reads.unregister_support().await? {
            UnregisterSupport::TwoPhase => reads.pending_unregisters().await,
            UnregisterSupport::OnePhase | UnregisterSupport::None => Ok(Vec::new()),
        }
    };
    match tokio::try_join!(reads.volumes(&ids), rows) {
        Ok((in_cns, rows)) => {
            for volume in &mut world.volumes {
                volume.in_cns = in_cns.iter().find(|found| found.id == volume.id).cloned();
                volume.pending_row = rows.iter().find(|row| row.volume == volume.id).cloned();
            }
        }
        Err(error) => world.site = Err(error.summary()),
    }
}
