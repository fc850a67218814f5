//! Reads what every round needs from vCenter: the VM, and which volumes CNS has.

use volwarden_vsphere::{self as vsphere, UnregisterSupport, VolumeId};

use crate::{
    ownership::{Job, Memory, Work, world::World},
    vcenters::Vcenter,
};

/// `None` only when every vCenter says that it has no such VM.
pub(super) async fn find_machine(
    job: &Job,
    instance_uuid: &str,
    memory: &mut Memory,
) -> Result<Option<(Vcenter, vsphere::Vm)>, String> {
    if instance_uuid.is_empty() {
        return Ok(None);
    }
    let vcenters = &job.context.vcenters;
    let mut found = None;
    if let Some((host, last)) = &mut memory.last_seen
        && let Ok(vcenter) = vcenters.get(host)
    {
        // If this read fails, the poll then sees a change, and so wakes us when vCenter is back.
        last.change_version.clear();
        let machine = vcenter
            .client
            .vm(&last.moref)
            .await
            .map_err(|error| error.summary())?;
        found = machine
            .filter(|machine| machine.instance_uuid == last.instance_uuid)
            .map(|machine| (vcenter, machine));
    }
    // A VM that is registered again keeps its instance UUID, but gets a new reference.
    if found.is_none()
        && let Some((vcenter, moref)) = vcenters
            .find_vm(instance_uuid)
            .await
            .map_err(|error| error.summary())?
    {
        let machine = vcenter
            .client
            .vm(&moref)
            .await
            .map_err(|error| error.summary())?;
        found = machine.map(|machine| (vcenter, machine));
    }
    memory.last_seen = found
        .as_ref()
        .map(|(vcenter, machine)| (vcenter.host.clone(), machine.clone()));
    Ok(found)
}

/// The vCenter to ask about the volumes when there is no VM to go by.
pub(super) async fn home_of_volumes(
    job: &Job,
    work: &Work,
    world: &World,
) -> Result<Vcenter, String> {
    let vcenters = &job.context.vcenters;
    let hinted = match work {
        Work::Loose { host, .. } => Some(host),
        Work::Vm(_) | Work::Departed { .. } => None,
    };
    let records = world
        .volumes
        .iter()
        .filter_map(|volume| volume.record.as_ref());
    let recorded = records
        .filter(|record| world.holds(record))
        .map(|record| &record.status.vcenter);
    if let Some(vcenter) = recorded
        .chain(hinted)
        .find_map(|host| vcenters.get(host).ok())
    {
        return Ok(vcenter);
    }
    let id = world
        .volumes
        .first()
        .map(|volume| volume.id.clone())
        .unwrap_or_default();
    vcenters.route(&id).await.map_err(|error| error.summary())
}

/// Fills in what CNS knows of each volume. A failure makes the whole site unknown.
pub(super) async fn read_cns(vcenter: &Vcenter, world: &mut World) {
    if world.volumes.is_empty() {
        return;
    }
    let client = &vcenter.client;
    let ids: Vec<VolumeId> = world
        .volumes
        .iter()
        .map(|volume| volume.id.clone())
        .collect();
    let rows = async {
        match client.unregister_support().await? {
            UnregisterSupport::TwoPhase => client.pending_unregisters().await,
            UnregisterSupport::OnePhase | UnregisterSupport::None => Ok(Vec::new()),
        }
    };
    match tokio::try_join!(client.volumes(&ids), rows) {
        Ok((in_cns, rows)) => {
            for volume in &mut world.volumes {
                volume.in_cns = in_cns.iter().find(|found| found.id == volume.id).cloned();
                volume.pending_row = rows.iter().find(|row| row.volume == volume.id).cloned();
            }
        }
        Err(error) => world.site = Err(error.summary()),
    }
}
