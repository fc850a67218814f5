//! The record of who holds a volume's disk.

use std::fmt;

use jiff::Timestamp;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Key, Kind, Meta,
    conditions::{self, Condition},
    or_default, view,
};

/// Who holds a volume's disk, and where its files are. Only the reconciler writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct CsiVolumeInfo {
    pub metadata: Meta,
    pub spec: CsiVolumeInfoSpec,
    /// A create drops the status, and so does a restore: see [`CsiVolumeInfo::is_blank`].
    #[serde(deserialize_with = "or_default")]
    pub status: CsiVolumeInfoStatus,
}

view!(
    CsiVolumeInfo,
    Kind { group: "cns.vmware.com", versions: &["v1alpha1"], name: "CsiVolumeInfo", plural: "csivolumeinfos" },
    index: |info| std::iter::once(&info.spec.volume_id).chain(&info.status.returned_volume_id),
);

impl CsiVolumeInfo {
    /// The condition that sums the volume up. Its reason names what the volume waits for.
    pub const READY: &str = "Ready";
    /// The reason of a disk that a person has given up.
    pub const ABANDONED: &str = "Abandoned";
    /// The reason of a disk that is out of CNS, and whose record could not be rebuilt.
    pub const RECORD_MISSING: &str = "RecordMissing";
    /// The reasons that need a person. Each is also a condition of its own while it lasts.
    pub const STUCK: [&str; 5] = [
        "DiskLost",
        "DiskAmbiguous",
        "NeedsConsolidation",
        "VolumeIdChanged",
        Self::RECORD_MISSING,
    ];

    /// Where the record of a volume is kept: in its claim's namespace.
    pub fn key(namespace: &str, volume_id: &str) -> Key {
        Key::new(namespace, format!("csi-volume-info-{volume_id}"))
    }

    /// Whether the record does not even say which disk it is about, so that nothing follows from it (S12).
    pub fn is_blank(&self) -> bool {
        self.status.disk_uuid.is_empty() && !self.is_abandoned()
    }

    /// Whether the disk has left CNS, may leave at any moment, or may have left for all that the record says.
    pub fn is_out_of_cns(&self) -> bool {
        self.is_blank() || self.status.ownership_state != OwnershipState::CsiManaged
    }

    /// Whether a person has given the disk up.
    pub fn is_abandoned(&self) -> bool {
        self.status.ownership_state == OwnershipState::CsiManaged
            && self.has_reason(Self::ABANDONED)
    }

    pub fn has_reason(&self, reason: &str) -> bool {
        self.ready().is_some_and(|ready| ready.reason == reason)
    }

    /// Whether the disk is off its VM but still in one of that VM's snapshots.
    pub fn is_retained(&self) -> bool {
        self.status.ownership_state == OwnershipState::VmManaged && self.status.vm_name.is_empty()
    }

    /// The VM that has, is gaining, is losing or retains the disk.
    pub fn holder(&self) -> Option<Holder<'_>> {
        let status = &self.status;
        if status.vm_name.is_empty() {
            let by = status.retained_by.as_ref()?;
            return Some(Holder {
                name: &by.vm_name,
                instance_uuid: &by.vm_instance_uuid,
            });
        }
        Some(Holder {
            name: &status.vm_name,
            instance_uuid: &status.vm_instance_uuid,
        })
    }

    pub fn ready(&self) -> Option<&Condition> {
        conditions::find(&self.status.conditions, Self::READY)
    }
}

/// A VM in the record's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder<'a> {
    pub name: &'a str,
    pub instance_uuid: &'a str,
}

/// Identifies the volume.
#[derive(
    CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize,
)]
#[kube(
    group = "cns.vmware.com",
    version = "v1alpha1",
    kind = "CsiVolumeInfo",
    root = "Definition",
    plural = "csivolumeinfos",
    shortname = "cvi",
    namespaced,
    status = "CsiVolumeInfoStatus",
    doc = "Who holds a volume's disk, and where its files are. Only Volwarden's reconciler writes it.",
    printcolumn = r#"{"name": "Claim", "type": "string", "jsonPath": ".spec.pvcName"}"#,
    printcolumn = r#"{"name": "OwnershipState", "type": "string", "jsonPath": ".status.ownershipState"}"#,
    printcolumn = r#"{"name": "VMName", "type": "string", "jsonPath": ".status.vmName"}"#,
    printcolumn = r#"{"name": "RetainedBy", "type": "string", "jsonPath": ".status.retainedBy.vmName"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "diskUUID", "type": "string", "priority": 1, "jsonPath": ".status.diskUUID"}"#,
    printcolumn = r#"{"name": "diskPath", "type": "string", "priority": 1, "jsonPath": ".status.diskPath"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#,
    // On the root, because a rule on an optional field does not see that field being removed.
    validation = Rule::new(
        "!has(oldSelf.status) || oldSelf.status.diskUUID == '' || (has(self.status) && self.status.diskUUID == oldSelf.status.diskUUID)"
    ).message("status.diskUUID cannot change once it is set"),
)]
#[serde(rename_all = "camelCase")]
pub struct CsiVolumeInfoSpec {
    /// The CNS volume id, which is the PersistentVolume's handle.
    #[serde(rename = "volumeID")]
    #[schemars(length(min = 1))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("volumeID cannot change"))]
    pub volume_id: String,
    /// The bound claim. It changes when a retained PersistentVolume is bound again.
    pub pvc_name: String,
    /// The PersistentVolume.
    #[x_kube(validation = Rule::new("self == oldSelf").message("pvName cannot change"))]
    pub pv_name: String,
}

/// Where the disk is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CsiVolumeInfoStatus {
    pub ownership_state: OwnershipState,
    /// The VirtualMachine that has, is gaining or is losing the disk. Empty while it is only retained.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vm_name: String,
    /// That VM's instance UUID in vCenter.
    #[serde(
        default,
        rename = "vmInstanceUUID",
        skip_serializing_if = "String::is_empty"
    )]
    pub vm_instance_uuid: String,
    /// The virtual disk's UUID, by which it is found on a VM, in a snapshot or on a datastore.
    #[serde(rename = "diskUUID")]
    pub disk_uuid: String,
    /// The UUID of the file that a person chose, if that differs from `diskUUID`.
    #[serde(
        default,
        rename = "resolvedDiskUUID",
        skip_serializing_if = "Option::is_none"
    )]
    pub resolved_disk_uuid: Option<String>,
    /// The file with the newest writes, as `[datastore] folder/file.vmdk`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub disk_path: String,
    /// All of the disk's files, as the VM and its snapshots last showed them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disk_chain: Vec<String>,
    /// Files of this disk that a revert left behind. Volwarden neither uses nor deletes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned_files: Vec<String>,
    /// Deltas on another branch of the VM's snapshots, and those that the disk had when it left the VM unobserved.
    /// Only a person can say that one is its newest file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubtful_files: Vec<String>,
    /// The VM snapshots that keep the disk out of CNS after it has left the VM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_by: Option<RetainedBy>,
    /// The storage policy, which goes with the disk to the VM and back.
    #[serde(
        default,
        rename = "storagePolicyID",
        skip_serializing_if = "String::is_empty"
    )]
    pub storage_policy_id: String,
    /// The host of the vCenter that has the disk.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vcenter: String,
    /// The VM's change version when the transfer began. While it stands, the VM never had the disk.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vm_change_version: String,
    /// The CNS call that was about to be sent, until its effect has been seen and built on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_call: Option<PendingCall>,
    /// The id under which CNS took the disk back, if that was not the original one.
    #[serde(
        default,
        rename = "returnedVolumeID",
        skip_serializing_if = "Option::is_none"
    )]
    pub returned_volume_id: Option<String>,
    /// When the ownership state last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Whether CNS or a VM has the disk, or it is on its way from one to the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum OwnershipState {
    #[default]
    CsiManaged,
    TransferringToVm,
    VmManaged,
    TransferringToCsi,
}

impl OwnershipState {
    pub const ALL: [Self; 4] = [
        Self::CsiManaged,
        Self::TransferringToVm,
        Self::VmManaged,
        Self::TransferringToCsi,
    ];
}

impl fmt::Display for OwnershipState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetainedBy {
    pub vm_name: String,
    #[serde(rename = "vmInstanceUUID")]
    pub vm_instance_uuid: String,
    /// Their names in vCenter.
    #[serde(default)]
    pub snapshots: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct PendingCall {
    pub call: CnsCall,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub enum CnsCall {
    Unregister,
    Register,
}
