//! Virtual machines: their disks and snapshots, and the changes made to them.

mod change;
mod devices;
pub(crate) mod read;
pub(crate) mod together;

pub use change::NewDisk;
pub use devices::{Controller, ControllerKind, Disk};

use jiff::Timestamp;

use crate::ids::MoRef;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PowerState {
    On,
    #[default]
    Off,
    Suspended,
}

/// A VM at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are unrelated facts")]
pub struct Vm {
    pub moref: MoRef,
    pub name: String,
    pub instance_uuid: String,
    /// By which Kubernetes knows a node's VM. A restored copy may share it.
    pub bios_uuid: String,
    pub host: Option<MoRef>,
    /// Without it the guest cannot tell its disks apart.
    pub disk_uuid_enabled: bool,
    /// Changes with the configuration, and so guards a reconfigure.
    pub change_version: String,
    pub power: PowerState,
    /// False when vCenter has lost the VM's host or files. The rest is then only what it last knew.
    pub connected: bool,
    pub consolidation_needed: bool,
    pub encrypted: bool,
    pub changed_block_tracking: bool,
    /// Whether a task was queued or running on the VM at any time during this read.
    pub busy: bool,
    pub controllers: Vec<Controller>,
    pub disks: Vec<Disk>,
    /// The whole tree, each snapshot before its children.
    pub snapshots: Vec<VmSnapshot>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VmSnapshot {
    pub moref: MoRef,
    pub name: String,
    pub created: Option<Timestamp>,
    /// The disks that a revert to it would bring back.
    pub disks: Vec<Disk>,
}
