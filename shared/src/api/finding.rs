//! Something that the audit found wrong.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::{Check, Severity};
use crate::{Kind, Meta, or_default, view};

/// One fault. It goes when a pass sees that its cause has gone. Indexed by volume id.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Finding {
    #[serde(default)]
    pub metadata: Meta,
    pub spec: FindingSpec,
    #[serde(default, deserialize_with = "or_default")]
    pub status: FindingStatus,
}

view!(
    Finding,
    Kind { group: "volwarden.io", versions: &["v1alpha1"], name: "Finding", plural: "findings" },
    index: |finding| [&finding.spec.subject.volume_id],
);

impl Finding {
    /// Whether it counts: in the metrics, the alerts, `doctor` and the exit code of `audit`.
    pub fn stands(&self) -> bool {
        self.status.confirmed && !self.spec.dismissed
    }

    pub fn repair_state(&self) -> Option<RepairState> {
        Some(self.status.repair.as_ref()?.state)
    }

    /// Whether a request for a repair has yet to be answered.
    pub fn awaits_repair(&self) -> bool {
        self.spec.repair || self.repair_state() == Some(RepairState::Running)
    }
}

/// Names the fault, and takes an administrator's decisions about it.
#[derive(CustomResource, JsonSchema, Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "Finding",
    root = "Definition",
    plural = "findings",
    status = "FindingStatus",
    doc = "Something that the audit found wrong. It goes when its cause goes.",
    printcolumn = r#"{"name": "Severity", "type": "string", "jsonPath": ".status.severity"}"#,
    printcolumn = r#"{"name": "Confirmed", "type": "boolean", "jsonPath": ".status.confirmed"}"#,
    printcolumn = r#"{"name": "Claim", "type": "string", "jsonPath": ".spec.subject.claim"}"#,
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.subject.node"}"#,
    printcolumn = r#"{"name": "Datastore", "type": "string", "jsonPath": ".spec.subject.datastore"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".status.firstSeen"}"#,
    printcolumn = r#"{"name": "Dismissed", "type": "boolean", "priority": 1, "jsonPath": ".spec.dismissed"}"#,
    printcolumn = r#"{"name": "Evidence", "type": "string", "priority": 1, "jsonPath": ".status.evidence"}"#
)]
pub struct FindingSpec {
    pub check: Check,
    pub subject: Subject,
    /// Set it to silence the finding for as long as it lasts.
    #[serde(default)]
    pub dismissed: bool,
    /// Set it to ask for one repair. It is cleared when the request is taken, and `status.repair` then tells.
    #[serde(default)]
    pub repair: bool,
}

/// What a finding is about. The parts that do not apply are empty.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(default, rename_all = "camelCase")]
pub struct Subject {
    /// The vCenter's host.
    pub vcenter: String,
    #[serde(rename = "volumeID")]
    pub volume_id: String,
    pub persistent_volume: String,
    /// As `namespace/name`.
    pub claim: String,
    pub node: String,
    /// The VM's name in vCenter.
    pub vm: String,
    /// The datastore's name in vCenter.
    pub datastore: String,
    /// A handle, `<volume id>+<snapshot id>`.
    pub snapshot: String,
}

impl Subject {
    /// Whether the other has every part that this one has.
    pub fn covers(&self, other: &Self) -> bool {
        let parts = |it: &Self| {
            [
                &it.vcenter,
                &it.volume_id,
                &it.node,
                &it.datastore,
                &it.snapshot,
            ]
            .map(Clone::clone)
        };
        std::iter::zip(parts(self), parts(other)).all(|(own, its)| own.is_empty() || own == its)
    }
}

/// What the audit saw, and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FindingStatus {
    pub severity: Severity,
    /// False while it may be a passing state.
    pub confirmed: bool,
    pub evidence: String,
    pub remedy: String,
    /// The first twenty claims that it affects, as `namespace/name`.
    pub claims: Vec<String>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub first_seen: Timestamp,
    /// Why the last pass could not check it. It then stays as it was.
    pub unchecked: String,
    /// How the last request for a repair went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<RepairStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct RepairStatus {
    pub state: RepairState,
    pub message: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
}

/// Running: the call may have been sent. Done: vCenter shows the fault gone. Refused: nothing was sent. Failed: it was, and the fault remains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum RepairState {
    Running,
    Done,
    Refused,
    Failed,
}
