//! A datastore that holds volumes of this cluster.

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Kind, Meta, or_default, view};

/// The audit keeps one for each datastore in use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Datastore {
    pub metadata: Meta,
    pub spec: DatastoreSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: DatastoreStatus,
}

view!(
    Datastore,
    Kind {
        group: "volwarden.io",
        versions: &["v1alpha1"],
        name: "Datastore",
        plural: "datastores"
    }
);

impl Datastore {
    /// Whether it is needed even with no volume left on it.
    pub fn is_being_emptied(&self) -> bool {
        self.spec.suspend_provisioning || self.spec.list_contents != 0
    }

    /// Deleting the object resumes provisioning, since nothing would be left to say who had suspended it.
    pub fn is_to_be_suspended(&self) -> bool {
        self.spec.suspend_provisioning && !self.metadata.is_terminating()
    }
}

/// Which datastore it is, whatever it is renamed to.
#[derive(
    CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize,
)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "Datastore",
    root = "Definition",
    plural = "datastores",
    status = "DatastoreStatus",
    doc = "A datastore that holds volumes of this cluster, as the audit last saw it.",
    printcolumn = r#"{"name": "Capacity", "type": "string", "jsonPath": ".status.capacity"}"#,
    printcolumn = r#"{"name": "Free", "type": "string", "jsonPath": ".status.free"}"#,
    printcolumn = r#"{"name": "Ours", "type": "string", "jsonPath": ".status.provisioned"}"#,
    printcolumn = r#"{"name": "Volumes", "type": "integer", "jsonPath": ".status.volumes"}"#,
    printcolumn = r#"{"name": "Accessible", "type": "boolean", "jsonPath": ".status.accessible"}"#,
    printcolumn = r#"{"name": "Maintenance", "type": "string", "jsonPath": ".status.maintenanceMode"}"#,
    printcolumn = r#"{"name": "Suspended", "type": "boolean", "jsonPath": ".status.suspension.marked"}"#,
    printcolumn = r#"{"name": "vCenter", "type": "string", "priority": 1, "jsonPath": ".status.vcenter"}"#,
    printcolumn = r#"{"name": "URL", "type": "string", "priority": 1, "jsonPath": ".spec.url"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DatastoreSpec {
    #[x_kube(validation = Rule::new("self == oldSelf").message("url cannot change"))]
    pub url: String,
    /// Stops the CSI driver from creating volumes there, in every cluster on that vCenter.
    #[serde(default)]
    pub suspend_provisioning: bool,
    /// Any new number but 0 has the datastore's contents listed in `status.contents`. 0 removes the list.
    #[serde(default)]
    pub list_contents: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DatastoreStatus {
    /// Its name in vCenter.
    pub name: String,
    /// The vCenter's host.
    pub vcenter: String,
    /// Such as `VMFS`, `NFS` or `vsan`.
    #[serde(rename = "type")]
    pub kind: String,
    pub accessible: bool,
    /// `normal`, `enteringMaintenance` or `inMaintenance`.
    pub maintenance_mode: String,
    /// Rounded, for people. It and `free` are empty while the datastore is inaccessible.
    pub capacity: String,
    pub free: String,
    /// The sizes of this cluster's volumes on it, added up. Thin disks take less.
    pub provisioned: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub capacity_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub free_bytes: Option<u64>,
    #[schemars(with = "i64")]
    pub provisioned_bytes: u64,
    /// How many of this cluster's PersistentVolumes it holds.
    #[schemars(with = "i64")]
    pub volumes: usize,
    /// Absent until `spec.suspendProvisioning` is first set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<Contents>,
}

/// The marks that keep the CSI driver off a datastore, as vCenter last showed them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Suspension {
    /// Whether this cluster's own mark is set.
    pub marked: bool,
    /// The custom attributes in which others have set theirs.
    pub other_marks: Vec<String>,
    /// Why `marked` is not as the spec asks, or could not be read. It is tried again.
    pub error: String,
}

/// What vCenter has on a datastore.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Contents {
    /// The value of `spec.listContents` that it answers.
    pub request: i64,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub listed_at: Timestamp,
    /// The names of this cluster's PersistentVolumes there, of whatever kind.
    pub persistent_volumes: Vec<String>,
    /// Everything else, this cluster's first.
    pub others: Vec<Occupant>,
    /// How many entries were left out, because the lists are limited to 10,000 and 1,000.
    #[schemars(with = "i64")]
    pub omitted: usize,
    /// What could not be read. Unless this is empty, the lists may lack something.
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub struct Occupant {
    pub kind: OccupantKind,
    /// A volume's or a disk's id, or a VM's name.
    pub name: String,
    /// Whose it is, in words: a cluster with its claim, or a node. Empty if nothing says.
    #[serde(default)]
    pub owner: String,
}

/// Orphan: a volume of this cluster with no PersistentVolume. Volume and FileShare: another cluster's. Disk: a First Class Disk outside CNS. Vm: it has files there.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub enum OccupantKind {
    Orphan,
    Volume,
    FileShare,
    Disk,
    Vm,
}
