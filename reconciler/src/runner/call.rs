//! Every write that a job can ask of vCenter, as plain data.

use std::slice;

use volwarden_vsphere::{
    Attachment, Client, ContainerCluster, Disk, Entity, MoRef, NewDisk, Registered, Registration,
    Result, SnapshotId, VolumeId,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Makes the volume a plain disk.
    Unregister(VolumeId),
    Acknowledge(VolumeId),
    Register(Registration),
    SetPolicy {
        volume: VolumeId,
        datastore_url: String,
        policy_id: String,
    },
    UpdateMetadata {
        volume: VolumeId,
        set: Vec<Entity>,
        remove: Vec<Entity>,
    },
    RemoveKeepingDisk(VolumeId),
    /// With its description.
    CreateSnapshot(VolumeId, String),
    DeleteSnapshot(VolumeId, SnapshotId),
    Attach(VolumeId, MoRef, Attachment),
    Detach(VolumeId, MoRef),
    /// With its datastore's URL.
    KeepAfterDeleteVm(VolumeId, String),
    /// It fails unless the VM still has this change version.
    Reconfigure {
        vm: MoRef,
        version: String,
        adds: Vec<NewDisk>,
        removes: Vec<Disk>,
    },
    /// Advances the VM's change version from this one, so that no earlier reconfigure can still land.
    Fence(MoRef, String),
    RemoveSnapshots(MoRef),
    Consolidate(MoRef),
    PowerOff(MoRef),
    /// Without its policy, the volume would get the target's default.
    Relocate {
        volume: VolumeId,
        target_url: String,
        policy_id: Option<String>,
    },
    /// Sets or clears, in that custom attribute, the mark that keeps the driver off a datastore.
    MarkSuspension {
        datastore_url: String,
        field: String,
        is_set: bool,
    },
}

impl Call {
    pub(super) async fn send(
        &self,
        client: &Client,
        cluster: &ContainerCluster,
    ) -> Result<Option<Registered>> {
        match self {
            Self::Register(it) => return client.register_keeping_id(cluster, it).await.map(Some),
            Self::Unregister(id) => client.make_plain_disk(id).await,
            Self::Acknowledge(id) => client.acknowledge_unregister(slice::from_ref(id)).await,
            Self::SetPolicy {
                volume,
                datastore_url,
                policy_id,
            } => (client.set_fcd_policy(volume, datastore_url, policy_id)).await,
            Self::UpdateMetadata {
                volume,
                set,
                remove,
            } => client.update_metadata(volume, cluster, set, remove).await,
            Self::RemoveKeepingDisk(id) => client.remove_keeping_disk(id).await,
            Self::CreateSnapshot(id, text) => client.create_snapshot(id, text).await.map(drop),
            Self::DeleteSnapshot(id, snapshot) => client.delete_snapshot(id, snapshot).await,
            Self::Attach(id, vm, how) => client.attach(id, vm, how).await.map(drop),
            Self::Detach(id, vm) => client.detach(id, vm).await,
            Self::KeepAfterDeleteVm(id, url) => client.keep_after_delete_vm(id, url).await,
            Self::Reconfigure {
                vm,
                version,
                adds,
                removes,
            } => client.reconfigure(vm, version, adds, removes).await,
            Self::Fence(vm, version) => client.advance_change_version(vm, version).await,
            Self::RemoveSnapshots(vm) => client.remove_all_snapshots(vm).await,
            Self::Consolidate(vm) => client.consolidate_disks(vm).await,
            Self::PowerOff(vm) => client.power_off(vm).await,
            Self::Relocate {
                volume,
                target_url,
                policy_id,
            } => (client.relocate(volume, target_url, policy_id.as_deref())).await,
            Self::MarkSuspension {
                datastore_url,
                field,
                is_set,
            } => (client.set_suspension_mark(datastore_url, field, *is_set)).await,
        }
        .map(|()| None)
    }
}
