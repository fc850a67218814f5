//! Everything that a plan is made from, as plain data.

use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::markers::volume_info::RESOLVE;
use volwarden_shared::views::{Attachment, Claim, DiskHolder, PersistentVolume, Vm, VmSnapshot};
use volwarden_shared::{Key, Mode};
use volwarden_vsphere::{
    self as vsphere, DiskUuid, FcdDetails, PendingUnregister, RunningTask, VolumeId,
};

use super::attempts::{Attempt, Attempts};
use super::cause::Cause;
use crate::volume::{Access, Action, DiskUser, Fact, Files, Phase, State, VmId};

/// What a round is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// A VirtualMachine's name, and one vCenter VM that has gone by it, if any is known.
    Vm {
        key: Key,
        instance_uuid: Option<String>,
    },
    /// A volume that no VM holds, but that may be out of CNS.
    Loose {
        namespace: String,
        id: VolumeId,
        host: Option<String>,
    },
    /// A vCenter VM that claims are marked with, though no object stands for it.
    Departed {
        namespace: String,
        instance_uuid: String,
    },
}

/// A plan's request for a costly fact, named after the field that it fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Tasks,
    Probe,
    MayHoldMore,
    VmAgain,
    Fcd,
    Files,
    OtherVms,
    PendingUuid,
}

/// One vCenter VM and the volumes that concern it, or one volume that no VM holds.
#[derive(Clone, Debug)]
pub struct World {
    pub now: Timestamp,
    pub mode: Mode,
    pub subject: Subject,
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
    pub attempts: Attempts,
    /// Another controller that has lately written an attachment's status.
    pub rival: Option<String>,
    /// Whether VM Operator would take a plain disk for one of its own.
    pub all_disks_are_claims: bool,
    /// How long a request can be on its way to vCenter.
    pub settle_time: Duration,
    pub leading_since: Timestamp,
    /// The CNS tasks that this process is not waiting for.
    pub tasks: Fact<Vec<RunningTask>>,
    pub probe: Fact<ProbeResult>,
    /// Whether a live listing shows a record or a claim whose disk this VM may have.
    pub may_hold_more: Fact<bool>,
    /// The VM's object once more, since the costly facts can take a while.
    pub vm_again: Fact<Option<Vm>>,
}

/// What vCenter showed.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub host: String,
    pub cluster_id: String,
    /// `None` only when vCenter said that there is no such VM.
    pub machine: Option<vsphere::Vm>,
}

/// Whether this vCenter gives a disk its id back (S6).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Passed,
    Running,
    /// With the reason.
    Failed(String),
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_field_names, reason = "that is the kind's name")]
pub struct Volume {
    pub id: VolumeId,
    /// The name by which a VM asks for it. `None` once that name leads to another volume.
    pub claim_name: Option<String>,
    /// Only a claim that is bound to this volume.
    pub claim: Option<Claim>,
    pub persistent_volume: Option<PersistentVolume>,
    /// How many PersistentVolumes have this handle.
    pub handles: usize,
    pub record: Option<CsiVolumeInfo>,
    /// A record of the same volume in another namespace.
    pub foreign_record: Option<CsiVolumeInfo>,
    /// A node that has it, or is getting it.
    pub node: Option<String>,
    /// Whether a group snapshot has calls out for it.
    pub is_being_cut: bool,
    pub access: Access,
    pub in_cns: Option<vsphere::Volume>,
    pub pending_row: Option<PendingUnregister>,
    /// The UUID of the file that the row names.
    pub pending_uuid: Fact<Option<DiskUuid>>,
    pub fcd: Fact<Option<FcdDetails>>,
    pub files: Fact<Files>,
    /// The other VMs on its datastores.
    pub other_vms: Fact<Vec<DiskUser>>,
}

impl Subject {
    pub fn namespace(&self) -> &str {
        match self {
            Self::Vm { key, .. } => &key.namespace,
            Self::Loose { namespace, .. } | Self::Departed { namespace, .. } => namespace,
        }
    }

    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Vm { key, .. } => Some(key),
            Self::Loose { .. } | Self::Departed { .. } => None,
        }
    }

    pub fn instance_uuid(&self) -> Option<&str> {
        match self {
            Self::Vm { instance_uuid, .. } => instance_uuid.as_deref(),
            Self::Loose { .. } => None,
            Self::Departed { instance_uuid, .. } => Some(instance_uuid),
        }
    }

    pub fn vm(&self) -> Option<VmId> {
        VmId::new(&self.key()?.name, self.instance_uuid()?)
    }

    /// Whether a disk with this holder is this subject's to look after.
    fn is(&self, holder: Option<&VmId>) -> bool {
        match holder {
            Some(vm) => self.vm().as_ref() == Some(vm),
            None => matches!(self, Self::Loose { .. }),
        }
    }

    /// Whether a record in this phase gives the disk to this VM, or to nobody where there is none.
    pub fn holds(&self, phase: &Phase) -> bool {
        phase.is_out() && self.is(phase.vm())
    }

    /// The same, by what a PersistentVolume says.
    pub fn is_noted(&self, holder: &DiskHolder) -> bool {
        holder.namespace == self.namespace() && self.is(VmId::noted(holder).as_ref())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vm { key, instance_uuid } => {
                write!(f, "{key} {}", instance_uuid.as_deref().unwrap_or("-"))
            }
            Self::Loose { id, .. } => id.fmt(f),
            Self::Departed { instance_uuid, .. } => instance_uuid.fmt(f),
        }
    }
}

impl World {
    /// A world in which nothing has been read yet.
    pub fn new(subject: Subject) -> Self {
        Self {
            now: Timestamp::UNIX_EPOCH,
            mode: Mode::Enforce,
            subject,
            vm: None,
            superseded: false,
            foreign: false,
            attachment: None,
            snapshots: Vec::new(),
            site: Err("it has not been asked".to_owned()),
            volumes: Vec::new(),
            unusable_claims: Vec::new(),
            claims_on_machine: BTreeMap::new(),
            attempts: Attempts::default(),
            rival: None,
            all_disks_are_claims: false,
            settle_time: Duration::ZERO,
            leading_since: Timestamp::UNIX_EPOCH,
            tasks: Fact::Unread,
            probe: Fact::Unread,
            may_hold_more: Fact::Unread,
            vm_again: Fact::Unread,
        }
    }

    pub fn machine(&self) -> Option<&vsphere::Vm> {
        self.site.as_ref().ok()?.machine.as_ref()
    }

    /// Whether vCenter cannot be trusted to say which disks the VM has.
    pub fn is_unseen(&self) -> bool {
        self.site.is_err() || self.machine().is_some_and(|machine| !machine.connected)
    }

    pub fn vm_is(&self, test: impl FnOnce(&Vm) -> bool) -> bool {
        self.vm.as_ref().is_some_and(test)
    }

    pub fn is_vm_terminating(&self) -> bool {
        self.vm_is(|vm| vm.metadata.is_terminating())
    }

    pub fn holds(&self, volume: &Volume) -> bool {
        self.subject.holds(&volume.phase())
    }

    /// Whether the volume's claim says that this vCenter VM has it through CNS.
    pub fn is_marked_on(&self, volume: &Volume) -> bool {
        let mut users = volume.claim.iter().flat_map(Claim::used_by);
        users.any(|uuid| Some(uuid) == self.subject.instance_uuid())
    }

    pub fn attempt(&self, volume: &Volume, action: Action) -> Option<&Attempt> {
        self.attempts.get(Some(&volume.id), action)
    }

    /// For a message.
    pub fn instance_name(&self) -> String {
        self.subject.instance_uuid().unwrap_or_default().to_owned()
    }
}

impl Volume {
    pub fn phase(&self) -> Phase {
        self.record.as_ref().map(Phase::of).unwrap_or_default()
    }

    pub fn state(&self) -> State {
        self.record.as_ref().map(State::of).unwrap_or_default()
    }

    /// For a message, or a field that the API leaves empty.
    pub fn claim_text(&self) -> String {
        self.claim_name.clone().unwrap_or_default()
    }

    /// Whether its id can be part of a record's name, as any real block volume's can.
    pub fn can_be_recorded(&self) -> bool {
        let id = self.id.as_str();
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        id.bytes().all(is_plain) && (1..=200).contains(&id.len()) && !id.ends_with('-')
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
        let mut records = self.record.iter().chain(&self.foreign_record);
        records.find(|record| Phase::of(record).is_out())
    }

    /// A person's answer. One that came with a restored copy of the record answers nothing (S12).
    pub fn answer(&self) -> Option<&str> {
        let record = self.record.as_ref()?;
        record.ready().and(record.metadata.annotation(RESOLVE))
    }

    /// Whether CNS has it without this storage policy.
    pub fn lacks_policy(&self, wanted: Option<&str>) -> bool {
        let present = self.in_cns.as_ref().and_then(|it| it.policy_id.as_deref());
        wanted.is_some() && present != wanted
    }
}
