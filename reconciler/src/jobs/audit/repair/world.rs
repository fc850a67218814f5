//! What a repair depends on, all read live.

use jiff::Timestamp;
use volwarden_shared::Mode;
use volwarden_shared::api::Finding;
use volwarden_vsphere::{Fcd, VolumeId};

use crate::runner::Next;
use crate::volume::Outcome;
use crate::volume::machines::Machine;

pub enum Observation {
    World(Box<World>),
    Later(Next),
}

#[derive(Debug)]
pub struct World {
    pub now: Timestamp,
    pub mode: Mode,
    pub finding: Finding,
    pub ended: Option<Outcome>,
    /// Or why it could not be read.
    pub target: Result<Target, String>,
}

#[derive(Debug, Default)]
pub struct Target {
    pub id: VolumeId,
    pub vcenter: String,
    pub datastore_url: String,
    pub is_supervisors: bool,
    /// Whether a VirtualMachine has or may have the disk.
    pub is_vms: bool,
    pub is_being_cut: bool,
    /// Another cluster that CNS lists on the volume.
    pub other_cluster: Option<String>,
    /// Read only for `dies-with-vm`.
    pub disk: Option<Fcd>,
    /// Read only for `stray-attachment`. `None` unless the finding names a Node that exists.
    pub node: Option<NodeUse>,
}

#[derive(Debug, Default)]
pub struct NodeUse {
    pub is_ready: bool,
    /// `None` if no vCenter has it.
    pub machine: Option<Machine>,
    /// What says that the node still uses the volume.
    pub user: Option<String>,
}
