//! Everything that a plan is made from, as plain data.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use volwarden_shared::{
    Key,
    api::{CsiVolumeInfo, CsiVolumeInfoStatus},
    markers::volume_info::RESOLVE,
    views::{Attachment, Claim, DiskHolder, PersistentVolume, Vm, VmSnapshot},
};
use volwarden_vsphere::{
    self as vsphere, DatastorePath, DiskUuid, FcdDetails, PendingUnregister, VolumeId,
};

use super::{cause::Cause, refusals::Refusals};
use crate::disk_users::DiskUser;

/// A fact that is costly to read, and so is `None` until a plan asks for it with a [`Look`].
pub type Seen<T> = Option<Result<T, String>>;

/// A request for one of the costly facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Look {
    /// [`World::calls_running`].
    Calls,
    /// [`World::way_back`].
    WayBack,
    /// [`World::may_hold_more`].
    Records,
    /// [`Volume::fcd`].
    Fcd,
    /// [`Volume::files`].
    Files,
    /// [`Volume::other_vms`].
    OtherVms,
}

/// One vCenter VM and the volumes that concern it, or one volume that no VM holds.
#[derive(Clone, Debug)]
pub struct World {
    pub now: Timestamp,
    /// The VirtualMachine's namespace and name. The name is empty where there is no VM.
    pub key: Key,
    pub instance_uuid: String,
    /// `None` if the object is gone, or stands for another vCenter VM.
    pub vm: Option<Vm>,
    /// Whether a VirtualMachine of this name stands for another vCenter VM.
    pub superseded: bool,
    /// Whether the vCenter VM's object is in another namespace.
    pub foreign: bool,
    /// `None` if the object is gone, or names another vCenter VM.
    pub attachment: Option<Attachment>,
    pub snapshots: Vec<VmSnapshot>,
    /// The error says why vCenter could not be read.
    pub site: Result<Site, String>,
    pub volumes: Vec<Volume>,
    /// The listed claims that lead to no volume, by name.
    pub unusable_claims: Vec<(String, Cause)>,
    /// The namespace's claims whose disks the vCenter VM has through CNS, other than as a node.
    pub claims_on_machine: BTreeMap<VolumeId, String>,
    pub refusals: Refusals,
    /// Another controller that has lately written an attachment's status.
    pub rival: Option<String>,
    /// Whether VM Operator would take a plain disk for one of its own.
    pub all_disks_are_claims: bool,
    /// How long a request can be on its way to vCenter.
    pub settle_time: Duration,
    /// When this process took over. No other can have called vCenter since.
    pub leading_since: Timestamp,
    /// Whether CNS is running a task that this process is not waiting for.
    pub calls_running: Seen<bool>,
    pub way_back: Seen<WayBack>,
    /// Whether a live listing shows a record or a claim whose disk this VM may have.
    pub may_hold_more: Option<bool>,
}

/// What vCenter showed.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub host: String,
    /// `None` only when vCenter said that there is no such VM.
    pub machine: Option<vsphere::Vm>,
}

/// Whether this vCenter gives a disk its id back (S6).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WayBack {
    Proven,
    Probing,
    /// With the reason.
    Missing(String),
}

#[derive(Clone, Debug, Default)]
pub struct Volume {
    pub id: VolumeId,
    /// The name by which a VM asks for it. Empty once that name leads to another volume.
    pub claim_name: String,
    /// Only a claim that is bound to this volume.
    pub claim: Option<Claim>,
    pub persistent_volume: Option<PersistentVolume>,
    /// How many PersistentVolumes have this handle.
    pub handles: usize,
    pub record: Option<CsiVolumeInfo>,
    /// A record of the same volume in another namespace.
    pub twin: Option<CsiVolumeInfo>,
    /// A node that has it, or is getting it.
    pub node: Option<String>,
    /// Whether we have its lock. Without that, the rest may change under us.
    pub locked: bool,
    pub in_cns: Option<vsphere::Volume>,
    pub pending_row: Option<PendingUnregister>,
    pub fcd: Seen<Option<FcdDetails>>,
    /// The files in its recorded folders that may be its own.
    pub files: Seen<Vec<DiskFile>>,
    /// The other VMs on its datastores.
    pub other_vms: Seen<Vec<DiskUser>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskFile {
    pub path: DatastorePath,
    pub uuid: DiskUuid,
    pub parent: Option<DatastorePath>,
}

impl World {
    /// A world in which nothing has been read yet.
    pub fn new(key: Key, instance_uuid: &str) -> Self {
        Self {
            now: Timestamp::UNIX_EPOCH,
            key,
            instance_uuid: instance_uuid.to_owned(),
            vm: None,
            superseded: false,
            foreign: false,
            attachment: None,
            snapshots: Vec::new(),
            site: Err("it has not been asked".to_owned()),
            volumes: Vec::new(),
            unusable_claims: Vec::new(),
            claims_on_machine: BTreeMap::new(),
            refusals: Refusals::default(),
            rival: None,
            all_disks_are_claims: false,
            settle_time: Duration::ZERO,
            leading_since: Timestamp::UNIX_EPOCH,
            calls_running: None,
            way_back: None,
            may_hold_more: None,
        }
    }

    pub fn machine(&self) -> Option<&vsphere::Vm> {
        self.site.as_ref().ok()?.machine.as_ref()
    }

    /// Whether the record gives the disk to this world: to its VM, or to nobody where it has none.
    pub fn holds(&self, record: &CsiVolumeInfo) -> bool {
        let holder = record
            .holder()
            .map_or(("", ""), |vm| (vm.name, vm.instance_uuid));
        record.is_out_of_cns()
            && !record.is_blank()
            && holder == (&self.key.name, &self.instance_uuid)
    }
}

impl Volume {
    /// Whether its id can be part of a record's name, as any real block volume's can.
    pub fn can_be_recorded(&self) -> bool {
        let id = self.id.as_str();
        let plain = id
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        plain && (1..=200).contains(&id.len()) && !id.ends_with('-')
    }

    /// Whether its claim says that this vCenter VM has it through CNS.
    pub fn is_used_by(&self, instance_uuid: &str) -> bool {
        let mut users = self.claim.iter().flat_map(Claim::used_by);
        users.any(|uuid| uuid == instance_uuid)
    }

    /// Whether its claim or its PersistentVolume says that the disk may be out of CNS.
    pub fn is_protected(&self) -> bool {
        self.claim.as_ref().is_some_and(Claim::is_protected)
            || (self.persistent_volume.as_ref()).is_some_and(PersistentVolume::is_protected)
    }

    /// The holder that its PersistentVolume names.
    pub fn holder(&self) -> Option<DiskHolder> {
        self.persistent_volume.as_ref()?.holder()
    }

    /// The record, in whichever namespace, that says how the disk is out of CNS.
    pub fn recorded_out(&self) -> Option<&CsiVolumeInfo> {
        let mut records = self.record.iter().chain(&self.twin);
        records.find(|record| record.is_out_of_cns() && !record.is_blank())
    }

    /// A person's answer. One that came with a restored copy of the record answers nothing (S12).
    pub fn answer(&self) -> Option<&str> {
        let record = self.record.as_ref()?;
        record.ready().and(record.metadata.annotation(RESOLVE))
    }

    /// Empty if there is no record.
    pub fn status(&self) -> CsiVolumeInfoStatus {
        self.record
            .as_ref()
            .map(|record| record.status.clone())
            .unwrap_or_default()
    }
}

/// The UUID that the disk has now.
pub fn disk_uuid(status: &CsiVolumeInfoStatus) -> Option<DiskUuid> {
    status
        .resolved_disk_uuid
        .as_ref()
        .unwrap_or(&status.disk_uuid)
        .parse()
        .ok()
}

/// The files that the disk is known to have had, the newest first.
pub fn recorded_files(status: &CsiVolumeInfoStatus) -> Vec<DatastorePath> {
    paths(std::iter::once(&status.disk_path).chain(&status.disk_chain))
}

pub fn paths<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<DatastorePath> {
    texts
        .into_iter()
        .filter_map(|text| text.parse().ok())
        .collect()
}

/// A disk UUID as a VM's device spells it: 8-4-4-4-12, with the vendor's prefix in capitals.
pub fn spell(uuid: &DiskUuid) -> String {
    let mut text = uuid.as_str().replacen(
        "6000c29",
        "6000C29",
        usize::from(uuid.as_str().starts_with("6000c29")),
    );
    for at in [20, 16, 12, 8] {
        if at < text.len() {
            text.insert(at, '-');
        }
    }
    text
}
