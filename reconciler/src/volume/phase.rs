//! Who owns a volume's disk. A CsiVolumeInfo's status is parsed here, and written back here.

use jiff::Timestamp;
use volwarden_shared::api::CnsCall::{Register, Unregister};
use volwarden_shared::api::OwnershipState::{
    self, CsiManaged, TransferringToCsi, TransferringToVm, VmManaged,
};
use volwarden_shared::api::{CsiVolumeInfo, CsiVolumeInfoStatus, PendingCall, RetainedBy};
use volwarden_shared::conditions;
use volwarden_shared::views::DiskHolder;
use volwarden_vsphere::{DatastorePath, DiskUuid, VolumeId};

/// The condition, and the event, of a volume that has returned without its storage policy.
pub const POLICY_LOST: &str = "PolicyNotRestored";

/// All that a record says, but for the conditions that describe it. With no record, a volume is in CNS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    pub disk: RecordedDisk,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Phase {
    #[default]
    InCns,
    /// On its way out of CNS and onto the VM.
    Attaching {
        vm: VmId,
        /// When an unregister was announced, until the disk is seen on the VM.
        unregistering: Option<Timestamp>,
        /// While the VM keeps this change version, it has never had the disk.
        change_version: Option<String>,
    },
    Attached {
        vm: VmId,
    },
    /// Off the VM, but still in these snapshots of it.
    Retained {
        vm: VmId,
        snapshots: Vec<String>,
    },
    /// On its way off the VM, or off it and not yet offered to CNS.
    Detaching {
        from: Origin,
        unregistering: Option<Timestamp>,
    },
    /// A register was announced at this time.
    Registering {
        from: Origin,
        at: Timestamp,
    },
    /// CNS took the disk back under this id, which is not the volume's.
    IdChanged {
        from: Origin,
        id: VolumeId,
    },
    /// A person gave the disk up.
    Abandoned {
        returned_as: Option<VolumeId>,
    },
    /// The record does not even say which disk it is about, so nothing follows from it (S12).
    Unrecorded,
}

/// A VirtualMachine in the record's namespace, and the vCenter VM that it stood for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmId {
    pub name: String,
    pub instance_uuid: String,
}

/// Where a returning disk comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// `None` for a disk that was found out of CNS, and for the probe's.
    pub vm: Option<VmId>,
    /// The last snapshots that retained it. Their objects stay until it is back.
    pub snapshots: Option<Vec<String>>,
}

/// What it takes to find the disk again (S2). Each field is described at its namesake in the status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordedDisk {
    /// As it was first stored, since the API server lets no letter of it change.
    pub first_uuid: Option<String>,
    pub resolved_uuid: Option<String>,
    pub path: Option<DatastorePath>,
    pub chain: Vec<DatastorePath>,
    pub abandoned_files: Vec<DatastorePath>,
    pub doubtful_files: Vec<DatastorePath>,
    pub policy_id: Option<String>,
    /// The message of [`POLICY_LOST`].
    pub policy_lost: Option<String>,
    pub vcenter: Option<String>,
}

impl State {
    pub fn of(record: &CsiVolumeInfo) -> Self {
        let status = &record.status;
        let paths = |texts: &[String]| texts.iter().filter_map(|text| text.parse().ok()).collect();
        let disk = RecordedDisk {
            first_uuid: given(&status.disk_uuid),
            resolved_uuid: status.resolved_disk_uuid.clone(),
            path: status.disk_path.parse().ok(),
            chain: paths(&status.disk_chain),
            abandoned_files: paths(&status.abandoned_files),
            doubtful_files: paths(&status.doubtful_files),
            policy_id: given(&status.storage_policy_id),
            policy_lost: conditions::find(&status.conditions, POLICY_LOST)
                .map(|it| it.message.clone()),
            vcenter: given(&status.vcenter),
        };
        let phase = Phase::of(record);
        Self { phase, disk }
    }

    /// With no conditions, and no time. [`Phase::Abandoned`] is told from [`Phase::InCns`] by its condition.
    pub fn to_status(&self) -> CsiVolumeInfoStatus {
        let (phase, disk) = (&self.phase, &self.disk);
        let texts = |paths: &[DatastorePath]| paths.iter().map(ToString::to_string).collect();
        let pending = |call, at: Option<Timestamp>| at.map(|at| PendingCall { call, at });
        let mut status = CsiVolumeInfoStatus {
            ownership_state: phase.ownership_state(),
            disk_uuid: disk.first_uuid.clone().unwrap_or_default(),
            resolved_disk_uuid: disk.resolved_uuid.clone(),
            disk_path: disk.path.iter().map(ToString::to_string).collect(),
            disk_chain: texts(&disk.chain),
            abandoned_files: texts(&disk.abandoned_files),
            doubtful_files: texts(&disk.doubtful_files),
            storage_policy_id: disk.policy_id.clone().unwrap_or_default(),
            vcenter: disk.vcenter.clone().unwrap_or_default(),
            pending_call: pending(Unregister, phase.unregistering()),
            returned_volume_id: phase.returned_as().map(ToString::to_string),
            ..CsiVolumeInfoStatus::default()
        };
        if let Some(vm) = phase.vm().cloned() {
            status.retained_by = phase.snapshots().map(|snapshots| RetainedBy {
                vm_name: vm.name.clone(),
                vm_instance_uuid: vm.instance_uuid.clone(),
                snapshots: snapshots.to_vec(),
            });
            if !matches!(phase, Phase::Retained { .. }) {
                (status.vm_name, status.vm_instance_uuid) = (vm.name, vm.instance_uuid);
            }
        }
        match phase {
            Phase::Attaching { change_version, .. } => {
                status.vm_change_version = change_version.clone().unwrap_or_default();
            }
            Phase::Registering { at, .. } => status.pending_call = pending(Register, Some(*at)),
            _ => {}
        }
        status
    }

    pub fn with(&self, phase: Phase) -> Self {
        let disk = self.disk.clone();
        Self { phase, disk }
    }
}

impl Phase {
    pub fn of(record: &CsiVolumeInfo) -> Self {
        let status = &record.status;
        let holder = record.holder();
        let vm = holder.and_then(|vm| VmId::new(vm.name, vm.instance_uuid));
        let snapshots = status.retained_by.as_ref().map(|by| by.snapshots.clone());
        let returned_as = status.returned_volume_id.as_deref().map(VolumeId::from);
        let announced = |call| Some(status.pending_call.filter(|it| it.call == call)?.at);
        let unregistering = announced(Unregister);
        match (status.ownership_state, vm) {
            _ if record.is_blank() => Self::Unrecorded,
            _ if record.is_abandoned() => Self::Abandoned { returned_as },
            (CsiManaged, _) => Self::InCns,
            (TransferringToVm, Some(vm)) => Self::Attaching {
                vm,
                unregistering,
                change_version: given(&status.vm_change_version),
            },
            (VmManaged, Some(vm)) => match snapshots.filter(|_| record.is_retained()) {
                Some(snapshots) => Self::Retained { vm, snapshots },
                None => Self::Attached { vm },
            },
            // A disk that is out of CNS, and that no VM is named for, is on its way back.
            (_, vm) => {
                let from = Origin { vm, snapshots };
                match (returned_as, announced(Register)) {
                    (Some(id), _) => Self::IdChanged { from, id },
                    (None, Some(at)) => Self::Registering { from, at },
                    (None, None) => Self::detaching(from, unregistering),
                }
            }
        }
    }

    pub fn detaching(from: Origin, unregistering: Option<Timestamp>) -> Self {
        Self::Detaching {
            from,
            unregistering,
        }
    }

    pub fn ownership_state(&self) -> OwnershipState {
        match self {
            Self::InCns | Self::Abandoned { .. } => CsiManaged,
            Self::Attaching { .. } => TransferringToVm,
            Self::Attached { .. } | Self::Retained { .. } => VmManaged,
            Self::Detaching { .. }
            | Self::Registering { .. }
            | Self::IdChanged { .. }
            | Self::Unrecorded => TransferringToCsi,
        }
    }

    /// Whether the disk has left CNS, may leave at any moment, or may have left for all that is known.
    pub fn needs_protection(&self) -> bool {
        self.ownership_state() != CsiManaged
    }

    /// Whether the record says that the disk is out of CNS, and how.
    pub fn is_out(&self) -> bool {
        self.needs_protection() && *self != Self::Unrecorded
    }

    /// The VM that has, is gaining, is losing or retains the disk.
    pub fn vm(&self) -> Option<&VmId> {
        match self {
            Self::Attaching { vm, .. } | Self::Attached { vm } | Self::Retained { vm, .. } => {
                Some(vm)
            }
            _ => self.origin()?.vm.as_ref(),
        }
    }

    /// The snapshots that retain the disk, or were the last to.
    pub fn snapshots(&self) -> Option<&[String]> {
        match self {
            Self::Retained { snapshots, .. } => Some(snapshots),
            _ => self.origin()?.snapshots.as_deref(),
        }
    }

    pub fn unregistering(&self) -> Option<Timestamp> {
        match self {
            Self::Attaching { unregistering, .. } | Self::Detaching { unregistering, .. } => {
                *unregistering
            }
            _ => None,
        }
    }

    /// The id that CNS has for the disk, if that is not the volume's.
    pub fn returned_as(&self) -> Option<&VolumeId> {
        match self {
            Self::IdChanged { id, .. } => Some(id),
            Self::Abandoned { returned_as } => returned_as.as_ref(),
            _ => None,
        }
    }

    fn origin(&self) -> Option<&Origin> {
        match self {
            Self::Detaching { from, .. }
            | Self::Registering { from, .. }
            | Self::IdChanged { from, .. } => Some(from),
            _ => None,
        }
    }
}

impl VmId {
    pub fn new(name: &str, instance_uuid: &str) -> Option<Self> {
        Some(Self {
            name: given(name)?,
            instance_uuid: instance_uuid.to_owned(),
        })
    }

    /// The VM that a PersistentVolume names.
    pub fn noted(holder: &DiskHolder) -> Option<Self> {
        Self::new(&holder.vm_name, &holder.vm_instance_uuid)
    }
}

impl RecordedDisk {
    /// The UUID that the disk has now.
    pub fn uuid_text(&self) -> Option<&str> {
        self.resolved_uuid.as_deref().or(self.first_uuid.as_deref())
    }

    pub fn uuid(&self) -> Option<DiskUuid> {
        self.uuid_text()?.parse().ok()
    }

    /// The files that the disk is known to have had, the newest first.
    pub fn files(&self) -> impl Iterator<Item = &DatastorePath> {
        self.path.iter().chain(&self.chain)
    }
}

/// The API leaves a text empty where there is none.
pub fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

/// A disk UUID as a VM's device has it: 8-4-4-4-12, with the vendor's prefix in capitals.
pub fn format_uuid(uuid: &DiskUuid) -> String {
    let mut text = uuid.as_str().to_owned();
    if text.starts_with("6000c29") {
        text[..7].make_ascii_uppercase();
    }
    let length = text.len();
    for at in [20, 16, 12, 8].into_iter().filter(|at| *at < length) {
        text.insert(at, '-');
    }
    text
}
