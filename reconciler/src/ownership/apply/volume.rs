//! Runs one volume's step.

use tracing::{error, info};
use volwarden_shared::{api::CsiVolumeInfoStatus, markers::volume_info::RESOLVE};
use volwarden_vsphere::{Backing, DatastorePath, Registration, UnregisterSupport, VolumeId};

use super::{
    Error,
    record::{discard, mark_volume, store, unmark},
};
use crate::{
    ownership::{
        Job,
        observe::Scene,
        step::Step,
        world::{Volume, spell},
    },
    sync::wanted,
    vcenters::Vcenter,
};

pub async fn step(job: &Job, scene: &Scene, volume: &Volume, step: &Step) -> Result<(), Error> {
    let (world, id) = (&scene.world, &volume.id);
    let vcenter = || scene.vcenter.as_ref().ok_or(Error::Outdated);
    let machine = || world.machine().ok_or(Error::Outdated);
    let records = &job.context.volume_infos.live;
    match step {
        Step::Record(status) => drop(store(job, world, volume, status).await?),
        Step::Resolve(status) => {
            let record = store(job, world, volume, status).await?;
            if let Some(patch) = record
                .metadata
                .patch()
                .annotation(RESOLVE, None)
                .if_needed()
            {
                records.mark(&patch).await?;
            }
        }
        Step::RecordStray(status, path) => {
            let uuid = vcenter()?
                .client
                .disk_uuid(path)
                .await?
                .ok_or_else(|| Error::Gone(path.to_string()))?;
            store(
                job,
                world,
                volume,
                &CsiVolumeInfoStatus {
                    disk_uuid: spell(&uuid),
                    ..status.clone()
                },
            )
            .await?;
        }
        Step::Discard(record) => discard(job, record).await?,
        Step::Unmark => unmark(job, world, volume).await?,
        Step::Unregister(status) => {
            let client = &vcenter()?.client;
            let support = client.unregister_support().await?;
            store(job, world, volume, status).await?;
            // The next round reads the outcome from CNS, just as one after a crash would.
            match support {
                UnregisterSupport::TwoPhase => drop(client.begin_unregister(id).await?),
                UnregisterSupport::OnePhase | UnregisterSupport::None => {
                    client.unregister(id).await?;
                }
            }
        }
        Step::Acknowledge => {
            vcenter()?
                .client
                .acknowledge_unregister(std::slice::from_ref(id))
                .await?;
        }
        Step::Register(status, path) => {
            let record = store(job, world, volume, status).await?;
            let given = register(vcenter()?, volume, status, path).await?;
            if given != *id {
                error!(volume = %id, %given, "CNS took the disk back under another id");
                let status = CsiVolumeInfoStatus {
                    returned_volume_id: Some(given.to_string()),
                    ..record.status
                };
                records.replace_status(&record.metadata, &status).await?;
            }
        }
        Step::RestorePolicy(status) => {
            let datastore = &volume.in_cns.as_ref().ok_or(Error::Outdated)?.datastore_url;
            (vcenter()?.client)
                .set_fcd_policy(id, datastore, &status.storage_policy_id)
                .await?;
            store(job, world, volume, status).await?;
        }
        Step::AttachThroughCns(how) => {
            vcenter()?.client.attach(id, &machine()?.moref, how).await?;
            info!(volume = %id, claim = volume.claim_name, "attached through CNS");
        }
        Step::DetachThroughCns => {
            vcenter()?.client.detach(id, &machine()?.moref).await?;
            info!(volume = %id, claim = volume.claim_name, "detached through CNS");
        }
        Step::MarkClaim(patch) => drop(job.context.claims.live.mark(patch).await?),
        Step::MarkVolume(mark) => mark_volume(job, volume, Some(mark)).await?,
    }
    Ok(())
}

/// Registers the file under the volume's id, by whichever call this vCenter honours, and gives the id that it got.
async fn register(
    vcenter: &Vcenter,
    volume: &Volume,
    status: &CsiVolumeInfoStatus,
    path: &DatastorePath,
) -> Result<VolumeId, Error> {
    let (client, id) = (&vcenter.client, &volume.id);
    let persistent_volume = volume.persistent_volume.as_ref();
    let name =
        persistent_volume.map_or_else(|| id.to_string(), |volume| volume.metadata.name.clone());
    let entities = persistent_volume
        .map(|pv| wanted::entities(&vcenter.cluster.id, pv, volume.claim.as_ref()));
    let policy_id = Some(status.storage_policy_id.clone()).filter(|id| !id.is_empty());

    let (is_fcd, support) = tokio::try_join!(
        client.fcd_exists(id, &path.datastore),
        client.unregister_support()
    )?;
    let backing = match support {
        _ if is_fcd => Backing::Fcd(id.clone()),
        UnregisterSupport::TwoPhase => Backing::Vmdk {
            path: path.clone(),
            id: Some(id.clone()),
        },
        UnregisterSupport::OnePhase | UnregisterSupport::None => {
            Backing::Fcd(client.register_disk(path, &name, id).await?)
        }
    };
    let registration = Registration {
        name,
        backing,
        policy_id,
        entities: entities.unwrap_or_default(),
    };
    Ok(client.register(&vcenter.cluster, &registration).await?.id)
}
