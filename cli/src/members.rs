//! A group's VolumeSnapshots, as whoever may view their namespace sees them.

use serde::Deserialize;
use serde_json::Value;
use volwarden_shared::{
    Meta, view,
    views::group::{GroupSnapshot, VolumeSnapshot},
};

/// More of a VolumeSnapshot than the reconciler can afford to cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Member {
    pub metadata: Meta,
    owners: Vec<String>,
    /// Empty for an imported snapshot, and for a volume that had several PersistentVolumes.
    pub claim: String,
    pub content: String,
    pub is_ready: bool,
    /// A quantity, or empty.
    pub size: String,
    pub error: String,
}

view!(Member, VolumeSnapshot::KIND);

impl From<Value> for Member {
    fn from(object: Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let owners = items(&metadata["ownerReferences"]);
        Self {
            metadata: Meta::deserialize(metadata).unwrap_or_default(),
            owners: owners.map(|owner| text(&owner["uid"])).collect(),
            claim: text(&object["spec"]["source"]["persistentVolumeClaimName"]),
            content: text(&status["boundVolumeSnapshotContentName"]),
            is_ready: status["readyToUse"] == true,
            size: text(&status["restoreSize"]),
            error: text(&status["error"]["message"]),
        }
    }
}

impl Member {
    /// By UID, since the members of an earlier group of the same name may linger.
    pub fn belongs_to(&self, group: &GroupSnapshot) -> bool {
        self.owners.contains(&group.metadata.uid)
    }

    /// A group is marked ready a moment before its members are.
    pub fn is_becoming_ready(&self) -> bool {
        !self.is_ready && self.error.is_empty() && !self.metadata.is_terminating()
    }
}

/// A field that holds text or a number. Empty if it is missing.
pub(crate) fn text(field: &Value) -> String {
    match field {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
