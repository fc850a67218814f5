//! Removes what the record names, and nothing else.

use jiff::Timestamp;
use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{
    Client, DatastorePath, Error, FaultKind, MoRef, PowerState, UnregisterSupport, Vm, VolumeId,
};

use crate::record::{Existence, Record, RecordError, Scratch, ScratchDisk};
use crate::scaffold::{Scaffold, TASK_TIMEOUT, absent, cns};

/// Why something is still there.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(transparent)]
    Vcenter(#[from] Error),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(
        "vCenter was asked for it and does not show it, but may still make it in the next ten minutes"
    )]
    MayAppear,
    #[error("it has a disk that this program did not make; take that off it first")]
    ForeignDisk,
    #[error("it has been renamed, so someone may be using it")]
    Renamed,
    #[error("it is on the VM")]
    OnVm,
    #[error("{0} now has another UUID, so it may be someone else's")]
    Replaced(DatastorePath),
}

pub struct Cleanup<'a> {
    pub client: &'a Client,
    pub scaffold: &'a mut Scaffold,
    pub record: &'a mut Record,
}

impl Cleanup<'_> {
    /// Gives a line for each thing that is left.
    pub async fn run(mut self) -> Vec<String> {
        let mut left = Vec::new();
        let name = self.record.scratch.vm.as_ref().map(|vm| vm.name.clone());
        if let (Some(name), Err(obstacle)) = (name, self.remove_vm().await) {
            left.push(format!("VM {name}: {obstacle}"));
        }
        left.extend(self.remove_disks().await);
        // If this fails, the record only names more than there is.
        drop(self.record.save());
        left
    }

    async fn remove_vm(&mut self) -> Result<(), Obstacle> {
        if let Some(vm) = self.find_vm().await? {
            if let Err(obstacle @ (Obstacle::ForeignDisk | Obstacle::Record(_))) =
                self.strip(&vm).await
            {
                return Err(obstacle);
            }
            // Its folder goes with it only if no other file is in there.
            self.remove_disks().await;
            (self.scaffold.run("Destroy_Task", &vm.moref, Xml::new())).await?;
        }
        self.record.scratch.vm = None;
        self.record.scratch.release();
        Ok(())
    }

    async fn find_vm(&mut self) -> Result<Option<Vm>, Obstacle> {
        let Some(ours) = self.record.scratch.vm.clone() else {
            return Ok(None);
        };
        let moref = match ours.id {
            Some(id) => Some(MoRef::vm(id)),
            None => self.client.find_vm(&ours.instance_uuid).await?,
        };
        let Some(moref) = moref else {
            return settled(ours.existence).map(|()| None);
        };
        match self.client.vm(&moref).await? {
            Some(vm) if vm.name != ours.name => Err(Obstacle::Renamed),
            vm => Ok(vm),
        }
    }

    /// Takes the disks off, as CNS expects before a VM goes. Destroying the VM frees them too.
    async fn strip(&mut self, vm: &Vm) -> Result<(), Obstacle> {
        let only_ours = self.record.scratch.adopt(vm);
        self.record.save()?;
        if !only_ours {
            return Err(Obstacle::ForeignDisk);
        }
        let (client, moref) = (self.client, &vm.moref);
        if vm.power == PowerState::On {
            client.power_off(moref).await?;
        }
        if !vm.snapshots.is_empty() {
            client.remove_all_snapshots(moref).await?;
        }
        for id in vm.disks.iter().filter_map(|disk| disk.fcd_id.as_ref()) {
            // A disk that CNS does not know comes off below.
            drop(client.detach(id, moref).await);
        }
        if !vm.disks.is_empty() {
            let vm = client.vm(moref).await?.ok_or_else(|| absent("VM"))?;
            if !self.record.scratch.adopt(&vm) {
                return Err(Obstacle::ForeignDisk);
            }
            if !vm.disks.is_empty() {
                (client.reconfigure(moref, &vm.change_version, &[], &vm.disks)).await?;
            }
        }
        self.record.scratch.release();
        Ok(())
    }

    async fn remove_disks(&mut self) -> Vec<String> {
        let mut left = Vec::new();
        for mut disk in self.record.scratch.disks.clone() {
            let removed = self.remove_disk(&mut disk).await;
            let disks = &mut self.record.scratch.disks;
            disks.retain(|other| other.name != disk.name);
            if let Err(obstacle) = removed {
                left.push(format!("{}: {obstacle}", disk.describe()));
                disks.push(disk);
            }
        }
        left
    }

    async fn remove_disk(&mut self, disk: &mut ScratchDisk) -> Result<(), Obstacle> {
        if disk.on_vm {
            return Err(Obstacle::OnVm);
        }
        let is_unseen_volume = disk.existence != Existence::Seen && disk.files.is_empty();
        if is_unseen_volume || disk.unregistered {
            let filter = Xml::new()
                .text("names", &disk.name)
                .text("containerClusterIds", &self.record.scratch.run);
            let page = self.scaffold.query(filter, &[]).await?;
            let volumes = page.element().children("volumes");
            let ours = volumes.filter(|volume| volume.text_of("name") == Some(&disk.name));
            (disk.ids).extend(ours.filter_map(|volume| volume.id::<String>("volumeId")));
        }
        let ids: Vec<VolumeId> = disk.ids.iter().map(|id| id.as_str().into()).collect();
        for id in &ids {
            disk.existence = Existence::Seen;
            self.remove_volume(id).await?;
        }
        if disk.unregistered
            && self.client.unregister_support().await? == UnregisterSupport::TwoPhase
        {
            self.client.acknowledge_unregister(&ids).await?;
        }
        for file in disk.files.clone() {
            let file: DatastorePath = file.parse().map_err(Error::from)?;
            let Some(uuid) = self.client.disk_uuid(&file).await? else {
                continue;
            };
            if !self.record.scratch.owns(disk, &file, &uuid) {
                return Err(Obstacle::Replaced(file));
            }
            disk.existence = Existence::Seen;
            delete_file(self.scaffold, &self.record.scratch, &file).await?;
        }
        settled(disk.existence)
    }

    async fn remove_volume(&mut self, id: &VolumeId) -> Result<(), Error> {
        let unknown = [
            FaultKind::NotFound,
            FaultKind::NotRegistered,
            FaultKind::VolumeNotFound,
        ];
        match self.delete_from_cns(id).await {
            Ok(()) => return Ok(()),
            Err(error) if unknown.iter().any(|kind| error.is(kind)) => {}
            Err(_) => {
                for snapshot in self.client.snapshots(id).await?.unwrap_or_default() {
                    self.client.delete_snapshot(id, &snapshot.id).await?;
                }
                return self.delete_from_cns(id).await;
            }
        }
        for place in &self.record.scratch.places {
            if self.client.fcd(id, &place.url).await?.is_some() {
                delete_fcd(self.scaffold, id, &place.moref()).await?;
            }
        }
        Ok(())
    }

    async fn delete_from_cns(&mut self, id: &VolumeId) -> Result<(), Error> {
        let arguments = Xml::new().id("volumeIds", id).text("deleteDisk", true);
        let deleted = self
            .scaffold
            .run("CnsDeleteVolume", &cns(), arguments)
            .await;
        deleted.map(drop)
    }
}

pub async fn delete_fcd(
    scaffold: &mut Scaffold,
    id: &VolumeId,
    datastore: &MoRef,
) -> Result<(), Error> {
    let fcds = scaffold.manager("vStorageObjectManager")?;
    let arguments = Xml::new().id("id", id).reference("datastore", datastore);
    let deleted = scaffold.run("DeleteVStorageObject_Task", &fcds, arguments);
    deleted.await.map(drop)
}

pub async fn delete_file(
    scaffold: &mut Scaffold,
    scratch: &Scratch,
    file: &DatastorePath,
) -> Result<(), Error> {
    let place = scratch.places.iter().find(|it| it.name == file.datastore);
    let place = place.ok_or_else(|| absent("such file on the run's datastores"))?;
    let disks = scaffold.manager("virtualDiskManager")?;
    let arguments = Xml::new()
        .text("name", file)
        .reference("datacenter", &place.datacenter());
    let deleted = scaffold.run("DeleteVirtualDisk_Task", &disks, arguments);
    deleted.await.map(drop)
}

/// Whether not finding a thing means that it is gone for good.
fn settled(existence: Existence) -> Result<(), Obstacle> {
    match existence {
        Existence::Asked(at) if Timestamp::now() < at + TASK_TIMEOUT => Err(Obstacle::MayAppear),
        _ => Ok(()),
    }
}
