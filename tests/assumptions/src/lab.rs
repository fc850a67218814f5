//! What a check works with: the product's client, and scratch objects that are recorded before they exist.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{
    Attachment, Backing, Client, ContainerCluster, ControllerKind, DatastorePath, Disk, DiskUuid,
    Error, Fcd, MoRef, NewDisk, Registered, Registration, UnregisterSupport, Vm, Volume, VolumeId,
};

use crate::check::{Answer, Stop, given};
use crate::cleanup::Cleanup;
use crate::record::{Existence, Record, ScratchDisk, ScratchVm};
use crate::scaffold::{Scaffold, absent, at, cns};
use crate::site::Site;

pub const DISK_MIB: u64 = 10;
pub const VM_MIB: u64 = 128;
/// A check takes three at most, so a few that cannot be removed do not end the run.
pub const MOST_DISKS: usize = 6;
/// How long CNS may take to show a change.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Lab<'a> {
    pub client: &'a Client,
    pub scaffold: &'a mut Scaffold,
    pub site: &'a Site,
    pub record: &'a mut Record,
    pub made: u32,
}

impl<'a> Lab<'a> {
    /// Gives a line for each thing that is left.
    pub async fn clean(&mut self) -> Vec<String> {
        let cleanup = Cleanup {
            client: self.client,
            scaffold: self.scaffold,
            record: self.record,
        };
        cleanup.run().await
    }

    pub fn cluster(&self) -> ContainerCluster {
        ContainerCluster {
            id: self.record.scratch.run.clone(),
            ..ContainerCluster::default()
        }
    }

    pub fn policy(&self) -> Result<&'a str, Stop> {
        (self.site.policy_id.as_deref()).ok_or(Stop::Skipped("it needs --storage-policy"))
    }

    /// A new volume, made as the CSI driver makes one.
    pub async fn volume(&mut self) -> Result<VolumeId, Stop> {
        self.volume_with(None).await
    }

    pub async fn volume_with(&mut self, policy_id: Option<&str>) -> Result<VolumeId, Stop> {
        let user = self.client.about().await?.user;
        let name = self.announce_disk(None)?.name.clone();
        let cluster = Xml::new()
            .text("clusterType", "KUBERNETES")
            .text("clusterId", &self.record.scratch.run)
            .text("vSphereUser", user)
            .text("clusterFlavor", "VANILLA");
        let metadata = Xml::new()
            .nest("containerCluster", cluster.clone())
            .nest("containerClusterArray", cluster);
        let size = Xml::new().text("capacityInMb", DISK_MIB);
        let spec = Xml::new()
            .text("name", name)
            .text("volumeType", "BLOCK")
            .reference("datastores", &self.site.home.moref())
            .nest("metadata", metadata)
            .typed("backingObjectDetails", "CnsBlockBackingDetails", size)
            .storage_policy(policy_id);
        let specs = Xml::new().nest("createSpecs", spec);
        let made = self.scaffold.run("CnsCreateVolume", &cns(), specs).await;
        let info = made.inspect_err(|error| self.withdraw_disk(error))?;
        let id = at(
            info.element(),
            &["result", "volumeResults", "volumeId", "id"],
        );
        let id = VolumeId::from(id.ok_or_else(|| absent("volumeId"))?.text());
        self.note(|disk| {
            disk.existence = Existence::Seen;
            disk.ids.insert(id.to_string());
        })?;
        Ok(id)
    }

    /// A VMDK in the VM's folder, which is no FCD and is not on the VM.
    pub async fn plain_disk(&mut self, vm: &MoRef) -> Result<DatastorePath, Stop> {
        let configuration = self.scaffold.text(vm, "config.files.vmPathName").await?;
        let configuration: DatastorePath = configuration.parse().map_err(Error::from)?;
        let disks = self.scaffold.manager("virtualDiskManager")?;
        let folder = configuration.folder();
        let file = file_of(self.announce_disk(Some(&folder))?, &folder);
        let spec = Xml::new()
            .text("diskType", "thin")
            .text("adapterType", "lsiLogic")
            .text("capacityKb", DISK_MIB << 10);
        let arguments = Xml::new()
            .text("name", &file)
            .reference("datacenter", &self.site.home.datacenter())
            .typed("spec", "FileBackedVirtualDiskSpec", spec);
        let made = (self
            .scaffold
            .run("CreateVirtualDisk_Task", &disks, arguments))
        .await;
        made.inspect_err(|error| self.withdraw_disk(error))?;
        self.note(|disk| disk.existence = Existence::Seen)?;
        Ok(file)
    }

    /// A VM that is off, and has a controller but no disk and no network.
    pub async fn vm(&mut self) -> Result<MoRef, Stop> {
        let is_free = self.record.scratch.vm.is_none();
        given(is_free, "an earlier check's VM could not be removed")?;
        let mut vm = ScratchVm {
            name: self.name("vm"),
            instance_uuid: random_uuid(),
            existence: Existence::Asked(Timestamp::now()),
            id: None,
            moved: false,
        };
        self.record.scratch.vm = Some(vm.clone());
        self.record.save()?;
        let arguments = Xml::new()
            .nest("config", vm_config(&vm, &self.site.home.name))
            .reference("pool", &self.site.pool)
            .reference("host", &self.site.host);
        let made = (self
            .scaffold
            .run("CreateVM_Task", &self.site.folder, arguments))
        .await;
        if made.as_ref().is_err_and(made_nothing) {
            self.record.scratch.vm = None;
        }
        let moref = (made?.element().reference("result")).ok_or_else(|| absent("result"))?;
        (vm.existence, vm.id) = (Existence::Seen, Some(moref.id.clone()));
        self.record.scratch.vm = Some(vm);
        self.record.save()?;
        Ok(moref)
    }

    pub async fn vm_with_disk(&mut self) -> Result<(MoRef, DatastorePath), Stop> {
        let vm = self.vm().await?;
        let file = self.plain_disk(&vm).await?;
        self.add(&vm, &file).await?;
        Ok((vm, file))
    }

    pub async fn vm_with_volume(&mut self) -> Result<(MoRef, VolumeId), Stop> {
        let vm = self.vm().await?;
        let id = self.volume().await?;
        let attached = self.client.attach(&id, &vm, &Attachment::default()).await;
        attached.unless_interrupted()?;
        let is_there = !self.read(&vm).await?.disks.is_empty();
        given(is_there, "CnsAttachVolume added no device")?;
        Ok((vm, id))
    }

    /// Also records the files that vSphere has made for our disks.
    pub async fn read(&mut self, vm: &MoRef) -> Result<Vm, Stop> {
        let vm = self.client.vm(vm).await?.ok_or_else(|| absent("VM"))?;
        let only_ours = self.record.scratch.adopt(&vm);
        self.record.save()?;
        given(only_ours, "someone has added a disk to the VM")?;
        Ok(vm)
    }

    /// The VM's only disk.
    pub async fn device(&mut self, vm: &MoRef) -> Result<Disk, Stop> {
        (self.read(vm).await?.disks.pop()).ok_or(Stop::Blocked("the disk is not on the VM"))
    }

    pub async fn add(&mut self, vm: &MoRef, file: &DatastorePath) -> Result<(), Stop> {
        Ok(self.try_add(vm, file).await??)
    }

    /// The inner result is the reconfigure's.
    pub async fn try_add(
        &mut self,
        vm: &MoRef,
        file: &DatastorePath,
    ) -> Result<Result<(), Error>, Stop> {
        let state = self.read(vm).await?;
        let controller = (state.controllers.iter()).find(|it| it.kind == ControllerKind::Scsi);
        let last = state.disks.iter().map(|disk| disk.unit_number).max();
        let disk = NewDisk {
            path: file.clone(),
            controller_key: controller.ok_or_else(|| absent("controller"))?.key,
            unit_number: last.map_or(0, |unit| unit + 1),
            policy_id: None,
            capacity_bytes: DISK_MIB << 20,
        };
        let added = (self
            .client
            .reconfigure(vm, &state.change_version, &[disk], &[]))
        .await;
        Ok(added.unless_interrupted())
    }

    /// Takes every disk off the VM. The inner result is the reconfigure's.
    pub async fn try_remove(&mut self, vm: &MoRef) -> Result<Result<(), Error>, Stop> {
        let state = self.read(vm).await?;
        given(!state.disks.is_empty(), "the disk is not on the VM")?;
        let removed = (self.client).reconfigure(vm, &state.change_version, &[], &state.disks);
        Ok(removed.await.unless_interrupted())
    }

    pub async fn power_on(&mut self, vm: &MoRef) -> Result<(), Stop> {
        self.scaffold.run("PowerOnVM_Task", vm, Xml::new()).await?;
        Ok(())
    }

    pub async fn snapshot(&mut self, vm: &MoRef) -> Result<MoRef, Stop> {
        let arguments = Xml::new()
            .text("name", "scratch")
            .text("memory", false)
            .text("quiesce", false);
        let info = (self.scaffold.run("CreateSnapshot_Task", vm, arguments)).await?;
        Ok((info.element().reference("result")).ok_or_else(|| absent("result"))?)
    }

    /// Reads the VM first, since the revert may leave files that it no longer shows.
    pub async fn revert(&mut self, vm: &MoRef, snapshot: &MoRef) -> Result<(), Stop> {
        self.read(vm).await?;
        (self
            .scaffold
            .run("RevertToSnapshot_Task", snapshot, Xml::new()))
        .await?;
        Ok(())
    }

    pub async fn fcd(&self, id: &VolumeId, url: &str) -> Result<Fcd, Stop> {
        (self.client.fcd(id, url).await?).ok_or(Stop::Blocked("the volume has no FCD there"))
    }

    /// Finds and records the newest volume's file.
    pub async fn locate(&mut self, id: &VolumeId) -> Result<(DatastorePath, DiskUuid), Stop> {
        let file = self.fcd(id, &self.site.home.url).await?.path;
        let uuid = self.client.disk_uuid(&file).await?;
        let uuid = uuid.ok_or(Stop::Blocked("the FCD's file is not there"))?;
        self.note(|disk| {
            disk.files.insert(file.to_string());
            disk.uuids.insert(uuid.to_string());
        })?;
        Ok((file, uuid))
    }

    /// Skips the check on a vCenter that cannot make a plain disk of a volume.
    pub async fn unregister_support(&self) -> Result<UnregisterSupport, Stop> {
        match self.client.unregister_support().await? {
            UnregisterSupport::None => Err(Stop::Skipped("it needs vCenter 9.1")),
            support => Ok(support),
        }
    }

    /// Call this before the newest volume is unregistered: its file is then all that identifies it.
    pub async fn prepare_to_unregister(
        &mut self,
        id: &VolumeId,
    ) -> Result<(DatastorePath, DiskUuid), Stop> {
        let found = self.locate(id).await?;
        self.note(|disk| disk.unregistered = true)?;
        Ok(found)
    }

    /// The id and the file of what was a volume.
    pub async fn unregistered(
        &mut self,
        policy_id: Option<&str>,
    ) -> Result<(VolumeId, DatastorePath), Stop> {
        let support = self.unregister_support().await?;
        let id = self.volume_with(policy_id).await?;
        let (file, _) = self.prepare_to_unregister(&id).await?;
        self.client.make_plain_disk(&id).await?;
        if support == UnregisterSupport::TwoPhase {
            (self
                .client
                .acknowledge_unregister(std::slice::from_ref(&id)))
            .await?;
        }
        Ok((id, file))
    }

    /// Registers the newest disk as the product does. The inner result is the registration's.
    pub async fn try_register(
        &mut self,
        backing: Backing,
        policy_id: Option<&str>,
    ) -> Result<Result<Registered, Error>, Stop> {
        let disks = &self.record.scratch.disks;
        let registration = Registration {
            name: disks.last().map(|it| it.name.clone()).unwrap_or_default(),
            backing,
            policy_id: policy_id.map(str::to_owned),
            entities: Vec::new(),
        };
        let registered = (self
            .client
            .register_keeping_id(&self.cluster(), &registration))
        .await;
        if let Ok(registered) = &registered {
            self.note_id(&registered.id)?;
        }
        Ok(registered)
    }

    /// Records another id of the newest disk.
    pub fn note_id(&mut self, id: &VolumeId) -> Result<(), Stop> {
        self.note(|disk| disk.ids.extend([id.to_string()]))
    }

    /// The volume, as soon as CNS lists it.
    pub async fn listed(&self, id: &VolumeId) -> Result<Volume, Stop> {
        let volume = soon(async || self.client.volume(id).await).await?;
        volume.ok_or(Stop::Blocked("CNS does not list the volume"))
    }

    fn name(&mut self, kind: &str) -> String {
        self.made += 1;
        format!("{}-{kind}{}", self.record.scratch.run, self.made)
    }

    /// Records a disk that is about to be made: a plain one in `folder`, or else a volume.
    fn announce_disk(&mut self, folder: Option<&DatastorePath>) -> Result<&ScratchDisk, Stop> {
        let count = self.record.scratch.disks.len();
        given(
            count < MOST_DISKS,
            "earlier checks' disks could not be removed",
        )?;
        let mut disk = ScratchDisk {
            name: self.name("disk"),
            existence: Existence::Asked(Timestamp::now()),
            ids: BTreeSet::new(),
            files: BTreeSet::new(),
            uuids: BTreeSet::new(),
            unregistered: false,
            on_vm: false,
        };
        let file = folder.map(|folder| file_of(&disk, folder).to_string());
        disk.files.extend(file);
        self.record.scratch.disks.push(disk);
        self.record.save()?;
        Ok(&self.record.scratch.disks[count])
    }

    fn withdraw_disk(&mut self, error: &Error) {
        if made_nothing(error) {
            self.record.scratch.disks.pop();
        }
    }

    fn note(&mut self, change: impl FnOnce(&mut ScratchDisk)) -> Result<(), Stop> {
        if let Some(newest) = self.record.scratch.disks.last_mut() {
            change(newest);
        }
        Ok(self.record.save()?)
    }
}

/// Looks until there is something, or CNS has had long enough.
pub async fn soon<T>(look: impl AsyncFn() -> Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    let began = Instant::now();
    loop {
        let found = look().await?;
        if found.is_some() || began.elapsed() > PATIENCE {
            return Ok(found);
        }
        sleep(Duration::from_millis(10) + began.elapsed() / 5).await;
    }
}

pub fn random_uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    let part = |range: std::ops::Range<usize>| &hex[range];
    [0..8, 8..12, 12..16, 16..20, 20..32].map(part).join("-")
}

fn made_nothing(error: &Error) -> bool {
    !matches!(error, Error::Unknown(_))
}

fn file_of(disk: &ScratchDisk, folder: &DatastorePath) -> DatastorePath {
    folder.join(&format!("{}.vmdk", disk.name))
}

fn vm_config(vm: &ScratchVm, datastore: &str) -> Xml {
    let controller = Xml::new()
        .text("key", -1)
        .text("busNumber", 0)
        .text("sharedBus", "noSharing");
    let addition = Xml::new().text("operation", "add").typed(
        "device",
        "ParaVirtualSCSIController",
        controller,
    );
    let show_uuids = Xml::new()
        .text("key", "disk.EnableUUID")
        .any_text("value", "TRUE");
    let files = Xml::new().text("vmPathName", format!("[{datastore}]"));
    Xml::new()
        .text("name", &vm.name)
        .text("instanceUuid", &vm.instance_uuid)
        .text("guestId", "other3xLinux64Guest")
        .text("annotation", "A scratch VM of Volwarden's conformance run")
        .nest("files", files)
        .text("numCPUs", 1)
        .text("memoryMB", VM_MIB)
        .typed("deviceChange", "VirtualDeviceConfigSpec", addition)
        .typed("extraConfig", "OptionValue", show_uuids)
}
