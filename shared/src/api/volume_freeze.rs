//! How the reconciler and one node's agent talk during one attempt at a group snapshot.
//!
//! ```text
//! spec.step      Prepare ──────────▶ Hold ──────────▶ (the cuts) ──▶ Release
//! status.phase           Prepared ▶       Held ▶                            Released
//! ```
//!
//! Both only move forward, and either may skip to its end.

use std::time::Duration;

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Kind, Meta, or_default, view};

/// One node's part in one attempt. Indexed by the content's UID, and by the node's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct VolumeFreeze {
    pub metadata: Meta,
    pub spec: VolumeFreezeSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: VolumeFreezeStatus,
}

view!(
    VolumeFreeze,
    Kind { group: "volwarden.io", versions: &["v1alpha1"], name: "VolumeFreeze", plural: "volumefreezes" },
    index: |freeze| [&freeze.spec.request.content_uid, &freeze.spec.node_name],
);

impl VolumeFreeze {
    /// Whether the agent has taken it up, and has not yet said that it keeps nothing frozen.
    pub fn may_be_frozen(&self) -> bool {
        let is_open = matches!(
            self.status.phase,
            Some(FreezePhase::Prepared | FreezePhase::Held)
        );
        is_open && self.spec.request.freeze && self.spec.step != FreezeStep::Prepare
    }

    /// Whether the agent should long since have reported its thaw, however late the freeze began.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        let (request, created) = (&self.spec.request, self.metadata.creation_timestamp);
        let due = created.and_then(|then| then.checked_add(request.patience() * 3).ok());
        self.may_be_frozen() && due.is_some_and(|due| due < now)
    }
}

/// What the reconciler asks of the agent. Only `step` changes.
#[derive(
    CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize,
)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "VolumeFreeze",
    root = "Definition",
    plural = "volumefreezes",
    status = "VolumeFreezeStatus",
    doc = "One node's part in one attempt at a group snapshot. The reconciler writes the spec, and that node's agent the status.",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Group", "type": "string", "jsonPath": ".spec.request.group"}"#,
    printcolumn = r#"{"name": "Step", "type": "string", "jsonPath": ".spec.step"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Fault", "type": "string", "jsonPath": ".status.fault.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct VolumeFreezeSpec {
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("nodeName cannot change"))]
    pub node_name: String,
    #[x_kube(validation = Rule::new("self == oldSelf").message("request cannot change"))]
    pub request: FreezeRequest,
    #[x_kube(validation = Rule::new("self == oldSelf || oldSelf == 'Prepare' || self == 'Release'").message("step only moves forward"))]
    pub step: FreezeStep,
}

/// Which disks are to be still, for whom, and for how long at most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FreezeRequest {
    /// The VolumeGroupSnapshot, as `namespace/name`.
    pub group: String,
    /// The name of its VolumeGroupSnapshotContent.
    pub content: String,
    #[serde(rename = "contentUID")]
    pub content_uid: String,
    #[schemars(with = "i32")]
    pub attempt: u32,
    /// Whether to freeze the file systems. Otherwise the agent only reads the disks' counters.
    pub freeze: bool,
    /// How long after the freeze begins the node thaws, whatever else happens.
    #[schemars(with = "i32", range(min = 1, max = 300_000))]
    pub timeout_millis: u32,
    pub volumes: Vec<FreezeVolume>,
}

impl FreezeRequest {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_millis.into())
    }

    /// How long the reconciler waits for `Prepared`, and then for `Held`.
    pub fn patience(&self) -> Duration {
        self.timeout().max(Duration::from_secs(10))
    }
}

/// A member of the group, as it is attached to this node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FreezeVolume {
    pub volume_handle: String,
    /// The name of the VolumeAttachment.
    pub attachment: String,
    #[serde(rename = "attachmentUID")]
    pub attachment_uid: String,
    /// As the driver published it on the VolumeAttachment.
    #[serde(rename = "diskUUID")]
    pub disk_uuid: String,
    /// Whether it is a raw device, which cannot be frozen.
    #[serde(default)]
    pub block: bool,
}

/// Prepare: find the disks and flush them. Hold: freeze, and read the counters. Release: read them again, and thaw.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    JsonSchema,
)]
pub enum FreezeStep {
    #[default]
    Prepare,
    Hold,
    Release,
}

/// What the node's agent has done and seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeFreezeStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<FreezePhase>,
    /// One for each volume, from `Held` on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<DiskReport>,
    /// The time from the first freeze to the last thaw. Absent if the agent froze nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub frozen_for_millis: Option<u64>,
    /// Why the attempt is void. It comes with the phase `Released`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<FreezeFault>,
}

/// Prepared: every disk was found. Held: the first counters are read. Released: the agent keeps nothing frozen, and will freeze nothing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema,
)]
pub enum FreezePhase {
    Prepared,
    Held,
    Released,
}

/// One disk's counters from before the first cut, and from after the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskReport {
    pub volume_handle: String,
    pub before: DiskCounters,
    /// Read once the step is `Release`, and before the thaw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<DiskCounters>,
}

/// What a disk had done, at a moment with no write in flight. Two equal readings prove that nothing was written between them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskCounters {
    /// Changes whenever the counters may have started again: the node's boot id, and the device's number and sequence number.
    pub epoch: String,
    #[schemars(with = "i64")]
    pub sectors_written: u64,
    #[schemars(with = "i64")]
    pub sectors_discarded: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FreezeFault {
    pub reason: FaultReason,
    /// Empty if it concerns the whole node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume_handle: String,
    /// The cause and the remedy.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub enum FaultReason {
    // The VolumeAttachment is gone, has changed, or is another node's or another volume's.
    NotAttached,
    DiskNotFound,
    // The staging path is not a mount of that very disk.
    NotItsMount,
    CountersOff,
    // A write was in flight when the counters were to be read.
    Writing,
    // The kernel refused to flush or to freeze.
    CannotFreeze,
    NoWatchdog,
    // The node is held for another attempt.
    Busy,
    ThawedByOther,
    DeadlinePassed,
    // The agent was stopped or restarted, or has no record of preparing this attempt.
    Interrupted,
}
