//! One vCenter's health and last full pass, and the way to ask for another.

use std::fmt;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Kind, Meta, conditions::Condition, or_default, view};

/// One vCenter's health and last full pass. The reconciler makes one for each vCenter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct FullSync {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: FullSyncSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: FullSyncStatus,
}

view!(
    FullSync,
    Kind {
        group: "volwarden.io",
        versions: &["v1alpha1"],
        name: "FullSync",
        plural: "fullsyncs"
    }
);

impl FullSync {
    /// The object that stands in for all vCenters while no configuration has been read.
    pub const UNCONFIGURED: &str = "unconfigured";

    /// Condition: the vCenter Secret, as it is now, can be used.
    pub const CONFIGURED: &str = "Configured";
    /// Its reason while a new cluster id waits for an administrator's confirmation.
    pub const CLUSTER_ID_CHANGED: &str = "ClusterIdChanged";
    /// Condition: vCenter answers and accepts the credentials. Absent until it has been tried.
    pub const CONNECTED: &str = "Connected";
    /// Condition: the last pass read everything, and left nothing to repair.
    pub const SYNCED: &str = "Synced";
    /// Condition: another cluster may be using this one's id. Automatic removal stops meanwhile.
    pub const CLUSTER_ID_SUSPECT: &str = "ClusterIdSuspect";
}

/// Takes requests for a pass.
#[derive(
    CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize,
)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "FullSync",
    root = "Definition",
    plural = "fullsyncs",
    status = "FullSyncStatus",
    doc = "One vCenter's health and last full pass. Change spec.request to ask for another pass.",
    printcolumn = r#"{"name": "Connection", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Connected\")].reason"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Synced\")].reason"}"#,
    printcolumn = r#"{"name": "Volumes", "type": "integer", "jsonPath": ".status.lastPass.volumes"}"#,
    printcolumn = r#"{"name": "Registered", "type": "integer", "jsonPath": ".status.lastPass.registered"}"#,
    printcolumn = r#"{"name": "Updated", "type": "integer", "jsonPath": ".status.lastPass.updated"}"#,
    printcolumn = r#"{"name": "Orphans", "type": "integer", "jsonPath": ".status.lastPass.orphans"}"#,
    printcolumn = r#"{"name": "Failed", "type": "integer", "jsonPath": ".status.lastPass.failed"}"#,
    printcolumn = r#"{"name": "LastPass", "type": "date", "jsonPath": ".status.lastPass.finishedAt"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "priority": 1, "jsonPath": ".status.version"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Synced\")].message"}"#
)]
pub struct FullSyncSpec {
    /// Any new number starts a pass, which repeats it in `status.lastPass.request` when it ends.
    #[serde(default)]
    pub request: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FullSyncStatus {
    /// The vCenter's host.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vcenter: String,
    /// Its version, once it has answered.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The id under which CNS knows this cluster.
    #[serde(
        default,
        rename = "clusterID",
        skip_serializing_if = "String::is_empty"
    )]
    pub cluster_id: String,
    /// The pass that is running now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<PassProgress>,
    /// The last pass that ended, well or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_pass: Option<Pass>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct PassProgress {
    /// The volumes read from CNS so far.
    #[schemars(with = "i64")]
    pub read: usize,
    /// Those that still need a closer look or a repair.
    #[schemars(with = "i64")]
    pub remaining: usize,
}

/// What a full pass found and did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    /// The value of `spec.request` when it began.
    pub request: i64,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub finished_at: Timestamp,
    /// In observe mode: the counts and changes are what the pass would have written.
    #[serde(default)]
    pub dry_run: bool,
    /// Why CNS could not be read. The pass then changed nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The volumes that CNS listed for this cluster, orphans included.
    #[schemars(with = "i64")]
    pub volumes: usize,
    /// The volumes that CNS lacked.
    #[schemars(with = "i64")]
    pub registered: usize,
    /// The volumes whose metadata differed.
    #[schemars(with = "i64")]
    pub updated: usize,
    /// The orphans that CNS still lists.
    #[schemars(with = "i64")]
    pub orphans: usize,
    /// The orphans removed from CNS.
    #[schemars(with = "i64")]
    pub unregistered: usize,
    /// The volumes that could not be put right.
    #[schemars(with = "i64")]
    pub failed: usize,
    /// The first hundred changes. The log has them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<VolumeChange>,
    /// The first hundred failures. The log has them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<VolumeFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct VolumeChange {
    /// The volume's id, or the path of an in-tree volume that has none yet.
    pub volume: String,
    pub action: SyncAction,
    /// Each object set or removed, with its labels.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub details: String,
}

/// What was written. Adopt adds this cluster to a volume that CNS has under another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub enum SyncAction {
    Register,
    Adopt,
    Update,
    Unregister,
}

impl fmt::Display for SyncAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeFailure {
    /// The volume's id, or the path of an in-tree volume that has none yet.
    pub volume: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub persistent_volume: String,
    /// The cause, as one word that programs can match.
    pub reason: String,
    /// The cause and the remedy, for people.
    pub message: String,
}
