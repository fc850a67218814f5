//! One account of each volume, put together from the objects that each know a part of it.

mod faults;
mod inventory;
mod moves;
mod passes;
mod places;
mod protection;
mod survey;
#[cfg(test)]
pub(crate) mod tests;

use anstyle::Style;
use jiff::Timestamp;
use serde::Serialize;
use volwarden_shared::{
    Key,
    api::{CsiVolumeInfo, OwnershipState},
};

pub(crate) use self::inventory::{Inventory, NotInstalled, Watch, sync_gaps};
use crate::{findings::Brief, output::one_line, page};

/// The reason of a volume whose disk a person has given up.
pub(crate) const ABANDONED: &str = CsiVolumeInfo::ABANDONED;
pub(crate) const RECORD_MISSING: &str = CsiVolumeInfo::RECORD_MISSING;
// The reasons that only the plugin gives, since they may last while no reconciler runs.
pub(crate) const VERIFYING: &str = "Verifying";
pub(crate) const OWNERSHIP_OFF: &str = "OwnershipOff";
pub(crate) const HOLD_MISSING: &str = "HoldMissing";
pub(crate) const GIVEN_UP: &str = "GivenUp";
pub(crate) const NODE_NOT_READY: &str = "NodeNotReady";
pub(crate) const ATTACH_FAILING: &str = "NodeAttachFailing";
pub(crate) const DETACH_FAILING: &str = "NodeDetachFailing";
pub(crate) const MOVING: &str = "Moving";
pub(crate) const MOVE_PENDING: &str = "MovePending";

/// Its fields are the output of `-o json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "they are Kubernetes' terms")]
pub(crate) struct Volume {
    /// Empty, like `claim`, for a PersistentVolume that no claim is bound to.
    pub namespace: String,
    pub claim: String,
    pub persistent_volume: String,
    #[serde(rename = "volumeID")]
    pub volume_id: String,
    /// `None` when it is unknown, or a VM asks for a claim that has no volume.
    pub state: Option<OwnershipState>,
    /// When the state last changed, if it ever did.
    pub since: Option<Timestamp>,
    /// The VMs that have or retain the disk. Only a multi-writer disk has several.
    pub holders: Vec<String>,
    /// With `message`: the first wait, or else how the volume rests.
    pub reason: String,
    pub message: String,
    pub waits: Vec<Wait>,
    /// Whether its claim, its PersistentVolume or a blank record says that it may be out of CNS.
    #[serde(skip)]
    pub is_protected: bool,
    /// A quantity. Like the next two, it is empty if it is unknown.
    pub size: String,
    pub datastore: String,
    pub disk_path: String,
    /// Whether provisioning there is known to be suspended.
    pub datastore_suspended: bool,
    pub pods: Vec<String>,
    /// Those that a VolumeAttachment names, whether or not it has succeeded.
    pub nodes: Vec<String>,
    /// The VMs that have the disk, besides `holders`.
    pub vms: Vec<Machine>,
    /// How many VolumeSnapshotContents it has, if they were read.
    pub snapshots: Option<usize>,
    /// Its own, and those of its nodes and its datastore, worst first.
    pub findings: Vec<Brief>,
    /// What the last audit could not say of it.
    pub not_checked: Vec<String>,
    #[serde(skip)]
    pub created_at: Option<Timestamp>,
}

/// A VM in vCenter. Each part is empty if it is unknown, and `node` also if it is no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Machine {
    /// Only a finding tells it.
    pub name: String,
    pub node: String,
    #[serde(rename = "biosUUID")]
    pub bios_uuid: String,
}

impl Machine {
    pub fn label(&self) -> String {
        match self.name.as_str() {
            "" => format!("node/{}", self.node),
            name => one_line(name),
        }
    }

    pub fn describe(&self) -> String {
        match (
            self.name.as_str(),
            self.node.as_str(),
            self.bios_uuid.as_str(),
        ) {
            ("", node, "") => format!("the VM of node {node}"),
            ("", node, uuid) => format!("the VM of node {node}, with BIOS UUID {uuid}"),
            (_, "", _) => format!(
                "VM {}, which is not one of this cluster's nodes",
                self.label()
            ),
            (_, node, _) => format!("VM {}, which is node {node}", self.label()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Wait {
    /// The VM that waits, if any.
    pub vm: String,
    pub reason: String,
    pub message: String,
    /// Whether something is in the way, as opposed to work being under way.
    pub blocked: bool,
}

impl Wait {
    fn new(vm: &str, reason: &str, message: &str, blocked: bool) -> Self {
        Self {
            vm: vm.to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            blocked,
        }
    }
}

impl Volume {
    pub fn key(&self) -> Key {
        match self.claim.as_str() {
            "" => Key::cluster(format!("pv/{}", self.persistent_volume)),
            claim => Key::new(&self.namespace, claim),
        }
    }

    /// Whether it is, or may be (S12).
    pub fn is_out_of_cns(&self) -> bool {
        self.is_protected
            || self
                .state
                .is_some_and(|state| state != OwnershipState::CsiManaged)
    }

    pub fn waits_for(&self, reason: &str) -> bool {
        self.waits.iter().any(|wait| wait.reason == reason)
    }

    /// Whether the wait is one of `findings`, which has its remedy.
    pub fn is_found(&self, wait: &Wait) -> bool {
        self.findings.iter().any(|it| it.reason() == wait.reason)
    }

    pub fn style(&self) -> Style {
        match self.waits.as_slice() {
            [] => self.findings.first().map_or(page::PLAIN, Brief::style),
            waits if waits.iter().any(|wait| wait.blocked) => page::BAD,
            _ => page::WAITING,
        }
    }

    /// A wait's message, with its VM unless that is the volume's only holder.
    pub fn describe(&self, wait: &Wait) -> String {
        if wait.vm.is_empty() || self.holders == [wait.vm.as_str()] {
            wait.message.clone()
        } else {
            format!("VM {}: {}", wait.vm, wait.message)
        }
    }
}
