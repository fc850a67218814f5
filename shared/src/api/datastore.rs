//! A datastore that holds volumes of this cluster.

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
    printcolumn = r#"{"name": "vCenter", "type": "string", "priority": 1, "jsonPath": ".status.vcenter"}"#,
    printcolumn = r#"{"name": "URL", "type": "string", "priority": 1, "jsonPath": ".spec.url"}"#
)]
pub struct DatastoreSpec {
    #[x_kube(validation = Rule::new("self == oldSelf").message("url cannot change"))]
    pub url: String,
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
}
