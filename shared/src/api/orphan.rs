//! A CNS volume of this cluster that no PersistentVolume names.

use std::{collections::BTreeMap, fmt};

use jiff::{SignedDuration, Timestamp};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Kind, Meta, or_default, view};

/// How long changes to an orphan's metadata count as a sign that another cluster uses it.
const SUSPECT_FOR: SignedDuration = SignedDuration::from_hours(24);

/// A CNS volume of this cluster that no PersistentVolume names. Indexed by volume id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct OrphanVolume {
    pub metadata: Meta,
    pub spec: OrphanVolumeSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: OrphanVolumeStatus,
}

view!(
    OrphanVolume,
    Kind { group: "volwarden.io", versions: &["v1alpha1"], name: "OrphanVolume", plural: "orphanvolumes" },
    index: |orphan| [&orphan.spec.volume_id],
);

/// Names the volume, and takes an administrator's decision about it.
#[derive(
    CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize,
)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "OrphanVolume",
    root = "Definition",
    plural = "orphanvolumes",
    shortname = "orphan",
    shortname = "orphans",
    status = "OrphanVolumeStatus",
    doc = "A CNS volume of this cluster that no PersistentVolume names. Its disk still fills a datastore.",
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#,
    printcolumn = r#"{"name": "Size", "type": "string", "jsonPath": ".status.size"}"#,
    printcolumn = r#"{"name": "Datastore", "type": "string", "jsonPath": ".status.datastore"}"#,
    printcolumn = r#"{"name": "LastClaim", "type": "string", "jsonPath": ".status.lastClaim"}"#,
    printcolumn = r#"{"name": "BlockedBy", "type": "string", "jsonPath": ".status.blockedBy"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".status.firstSeen"}"#,
    printcolumn = r#"{"name": "vCenter", "type": "string", "priority": 1, "jsonPath": ".status.vcenter"}"#,
    printcolumn = r#"{"name": "Path", "type": "string", "priority": 1, "jsonPath": ".status.path"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.message"}"#
)]
pub struct OrphanVolumeSpec {
    /// The CNS volume id.
    #[serde(rename = "volumeID")]
    #[schemars(length(min = 1))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("volumeID cannot change"))]
    pub volume_id: String,
    /// Set it to remove the volume from CNS as soon as nothing blocks that. The disk is kept.
    #[serde(default)]
    pub unregister: bool,
}

/// What is known of the volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OrphanVolumeStatus {
    pub state: OrphanState,
    /// The host of the vCenter that has the volume.
    pub vcenter: String,
    /// The volume's name in CNS.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume_name: String,
    /// Whether it is a file share rather than a disk.
    #[serde(default)]
    pub file_share: bool,
    /// The capacity, as a quantity such as `10Gi`.
    pub size: String,
    /// The capacity in bytes.
    #[schemars(with = "i64")]
    pub size_bytes: u64,
    /// The datastore's name, or its URL where the name is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub datastore: String,
    /// The disk's file, as `[datastore] folder/file.vmdk`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// The claim that last used the volume, as `namespace/name`, if that is known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_claim: String,
    /// The PersistentVolume that last named the volume, if Volwarden saw it being deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_persistent_volume: Option<LastPersistentVolume>,
    /// What CNS last said of the volume's PersistentVolume and claim. It stays when CNS forgets them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_in_cns: Option<LastInCns>,
    /// The id, among `sync.formerClusterIds`, of the cluster that left the volume. It is never removed unasked.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub former_cluster: String,
    /// The id of a cluster, neither this one nor a former one, that CNS last listed on the volume.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub other_cluster: String,
    /// When the volume was first found without a PersistentVolume.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub first_seen: Timestamp,
    /// The first thing that keeps the volume from being removed from CNS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<Blocker>,
    /// The situation, and what can be done about it.
    pub message: String,
    /// Tells when someone else writes the volume's metadata in CNS.
    #[serde(default)]
    pub cns_metadata: MetadataHistory,
    /// When the volume was found to have left CNS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub unregistered_at: Option<Timestamp>,
}

impl OrphanVolumeStatus {
    /// Whether something else writes the volume in CNS. A single change may be the CSI driver's syncer
    /// finishing its work on a deleted PersistentVolume.
    pub fn keeps_changing(&self, now: Timestamp) -> bool {
        let history = &self.cns_metadata;
        let recent = |changed| now.duration_since(changed) < SUSPECT_FOR;
        history.last_changed.is_some_and(recent)
            && (history.changes > 1 || self.blocked_by == Some(Blocker::RegisteredAgain))
    }
}

/// Registered: CNS still lists the volume. Unregistered: it does not, and the disk remains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
pub enum OrphanState {
    #[default]
    Registered,
    Unregistered,
}

/// Why an orphan cannot be removed from CNS. The message has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Blocker {
    Attached,
    Snapshots,
    InTree,
    OtherCluster,
    RegisteredAgain,
    StaleEntry,
    Unverified,
}

impl fmt::Display for OrphanState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a new PersistentVolume must repeat to read the same data, and what it was known by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastPersistentVolume {
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub access_modes: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume_mode: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fs_type: String,
    /// Empty if it had no class, and absent if that was not recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Those of its last claim, which the inventory had noted on it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claim_labels: BTreeMap<String, String>,
}

/// CNS keeps names and at most 32 labels. It knows no class, access modes or file system type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastInCns {
    /// The PersistentVolume's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub persistent_volume: String,
    /// The PersistentVolume's labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// `Filesystem` or `Block`, by the label `volwarden.io/volume-mode`. Absent if it is not known.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub volume_mode: String,
    /// As `namespace/name`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub claim: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claim_labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetadataHistory {
    /// A digest of the metadata as last seen.
    #[serde(default)]
    pub digest: String,
    /// How often it has changed while the volume was an orphan.
    #[serde(default)]
    #[schemars(with = "i32")]
    pub changes: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_changed: Option<Timestamp>,
}
