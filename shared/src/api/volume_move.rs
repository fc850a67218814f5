//! A request to move one volume to another datastore.

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Kind, Meta, or_default, view};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct VolumeMove {
    pub metadata: Meta,
    pub spec: MoveSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: MoveStatus,
}

view!(
    VolumeMove,
    Kind { group: "volwarden.io", versions: &["v1alpha1"], name: "VolumeMove", plural: "volumemoves" },
    index: |it| it.held_volumes(),
);

impl VolumeMove {
    pub fn has_ended(&self) -> bool {
        matches!(
            self.status.phase,
            Some(MovePhase::Succeeded | MovePhase::Failed)
        )
    }

    pub fn is_moving(&self) -> bool {
        self.status.phase == Some(MovePhase::Moving)
    }

    /// Whether vCenter may be copying the disk.
    pub fn is_copying(&self) -> bool {
        self.is_moving() && self.status.copied_at.is_none()
    }

    /// The ids of the volumes that all other work must leave alone.
    pub fn held_volumes(&self) -> impl Iterator<Item = &String> {
        let own = self.is_moving().then_some(&self.status.volume_id);
        let attachment = self.status.attachment.iter().filter(|_| self.is_copying());
        own.into_iter()
            .chain(attachment.flat_map(|it| &it.other_volumes))
    }
}

/// Which volume goes where. It cannot change: delete the move and make another.
#[derive(
    CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize,
)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "VolumeMove",
    root = "Definition",
    plural = "volumemoves",
    status = "MoveStatus",
    doc = "Moves one volume to another datastore, keeping its id, contents and policy. Deleting it cancels a pending move.",
    printcolumn = r#"{"name": "Claim", "type": "string", "jsonPath": ".status.claim"}"#,
    printcolumn = r#"{"name": "From", "type": "string", "jsonPath": ".status.from.name"}"#,
    printcolumn = r#"{"name": "To", "type": "string", "jsonPath": ".status.to.name"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.message"}"#
)]
#[x_kube(validation = Rule::new("self == oldSelf").message("a move cannot change; delete it and make another"))]
#[serde(rename_all = "camelCase")]
pub struct MoveSpec {
    #[schemars(length(min = 1, max = 253))]
    pub persistent_volume_name: String,
    /// The target's name in vCenter, or its URL.
    #[schemars(length(min = 1, max = 1024))]
    pub datastore: String,
    /// More targets. Of all that pass the checks when its turn comes, the move takes the one with the most space left.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(min = 1, max = 1024)))]
    pub other_datastores: Vec<String>,
    /// Moves the volume even if a node has it. No volume can be attached to that node or leave it meanwhile.
    #[serde(default)]
    pub allow_attached: bool,
    /// Only runs the checks. Dry runs with the same label `volwarden.io/batch` share the targets' space.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveStatus {
    /// Absent until the reconciler has looked at the move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<MovePhase>,
    /// One word for programs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub reason: Option<MoveReason>,
    pub message: String,
    /// What does not stop the move, and is worth knowing.
    pub warnings: Vec<String>,
    /// As `namespace/name`.
    pub claim: String,
    #[serde(rename = "volumeID")]
    pub volume_id: String,
    /// The vCenter's host.
    pub vcenter: String,
    pub from: Place,
    pub to: Place,
    /// The most that the volume and its snapshots take on the target.
    #[schemars(with = "i64")]
    pub bytes: u64,
    /// The storage policy that it must keep. Empty if it has none.
    #[serde(rename = "storagePolicyID")]
    pub policy_id: String,
    /// Whether the disk had this flag, and so must keep it.
    pub keep_after_delete_vm: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attachment: Option<MoveAttachment>,
    /// Percent, if vCenter says.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub progress: Option<u8>,
    /// How many times the call may have been sent.
    #[schemars(with = "i32")]
    pub attempts: u32,
    /// When the last attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub started_at: Option<Timestamp>,
    /// When the disk was first seen whole on the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub copied_at: Option<Timestamp>,
    /// When `reason` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub changed_at: Option<Timestamp>,
}

/// A datastore. Both are empty until it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Place {
    pub name: String,
    pub url: String,
}

/// The node that has the volume. The move locks its VM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MoveAttachment {
    pub node: String,
    /// The managed object id of the VM's host.
    pub host: String,
    /// The ids of the other volumes on that VM.
    pub other_volumes: Vec<String>,
}

/// Pending: nothing is running, so deleting the move cancels it. Moving: it is followed to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Deserialize, Serialize, JsonSchema)]
pub enum MovePhase {
    Pending,
    Moving,
    Succeeded,
    Failed,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Deserialize, Serialize,
)]
pub enum MoveReason {
    /// It has passed the checks, and waits for its turn.
    Queued,
    /// Other work has the volume for now.
    VolumeBusy,
    /// Something could not be read, or vCenter did not take the call. It is tried again.
    Retrying,

    Copying,
    /// The call's reply was lost, so the move waits until the disk shows how it went.
    OutcomeUnknown,
    /// The disk is on the target, and is getting its policy or its flag back.
    Restoring,
    /// The disk is on the target, and CNS has yet to say so.
    WaitingForCns,

    Moved,
    AlreadyThere,
    /// A dry run that passed.
    WouldMove,

    ObserveMode,
    VcenterTooOld,
    VolumeNotFound,
    DiskNotFound,
    /// Not a CSI volume of the vSphere driver.
    UnsupportedVolume,
    FileVolume,
    VmOwned,
    UsedByOtherCluster,
    RelocationDisabled,
    Attached,
    /// To a VM that is no node, or to several.
    AttachedElsewhere,
    AttachedWithSnapshots,
    UnderVmSnapshot,
    /// No datastore has that name, or several do.
    DatastoreNotFound,
    /// Some node that may run the pod cannot write to the target.
    Unreachable,
    /// Another datacenter, no host that mounts both, or vVols for an attached volume.
    WrongPlace,
    InMaintenance,
    ProvisioningSuspended,
    PolicyNotMet,
    NoSpace,
    PrivilegeMissing,
    /// vCenter refused or failed the move. The disk is where it was.
    VcenterRefused,
    /// The disk is on the target, and could not be given its policy or its flag back.
    NotRestored,
}

impl MoveReason {
    pub fn phase(self) -> MovePhase {
        match self {
            Self::Queued | Self::VolumeBusy | Self::Retrying => MovePhase::Pending,
            Self::Copying | Self::OutcomeUnknown | Self::Restoring | Self::WaitingForCns => {
                MovePhase::Moving
            }
            Self::Moved | Self::AlreadyThere | Self::WouldMove => MovePhase::Succeeded,
            _ => MovePhase::Failed,
        }
    }
}
