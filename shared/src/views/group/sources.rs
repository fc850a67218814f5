//! What a group was cut from, kept on the group so that a restore needs neither the claims nor
//! the right to read volumes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Meta, markers,
    views::{Claim, PersistentVolume},
};

/// An object's annotations may take 256 KiB in all, and others need room too.
const LONGEST_TEXT: usize = 192 * 1024;

/// One member's claim, as it was at the cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceClaim {
    pub name: String,
    pub volume_handle: String,
    /// The PersistentVolume's.
    pub volume_name: String,
    /// A quantity.
    pub size: String,
    /// Empty for a volume that was provisioned by hand.
    pub storage_class_name: String,
    pub access_modes: Vec<String>,
    pub volume_mode: String,
    pub labels: BTreeMap<String, String>,
}

impl SourceClaim {
    /// `None` unless the two are bound to each other and the volume is the vSphere driver's.
    pub fn of(claim: &Claim, volume: &PersistentVolume) -> Option<Self> {
        let handle = volume.volume_id().filter(|_| volume.is_bound_to(claim))?;
        Some(Self {
            name: claim.metadata.name.clone(),
            volume_handle: handle.to_owned(),
            volume_name: volume.metadata.name.clone(),
            size: match &volume.spec.capacity.storage {
                Value::String(text) => text.clone(),
                number => number.to_string(),
            },
            storage_class_name: volume.spec.storage_class_name.clone(),
            access_modes: volume.spec.access_modes.clone(),
            volume_mode: volume.spec.volume_mode.clone(),
            labels: Self::own_labels(claim.metadata.labels.to_map()),
        })
    }

    /// Leaves off Volwarden's and CNS's markers, which speak of the disk that the claim had.
    pub fn own_labels(mut labels: BTreeMap<String, String>) -> BTreeMap<String, String> {
        labels.retain(|name, _| {
            let domain = name.split_once('/').map_or("", |(domain, _)| domain);
            domain != "volwarden.io" && !domain.starts_with("cns.vmware.com")
        });
        labels
    }
}

/// The value of [`markers::group::SOURCES`], in the order of the claims' names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Sources(pub Vec<SourceClaim>);

impl FromIterator<SourceClaim> for Sources {
    fn from_iter<I: IntoIterator<Item = SourceClaim>>(claims: I) -> Self {
        let mut claims: Vec<_> = claims.into_iter().collect();
        claims.sort_by(|one, other| one.name.cmp(&other.name));
        Self(claims)
    }
}

impl Sources {
    /// `None` for a group that has no record. Whoever may edit the group can have written it.
    pub fn of(group: &Meta) -> Result<Option<Self>, serde_json::Error> {
        let text = group.annotation(markers::group::SOURCES);
        text.map(serde_json::from_str).transpose()
    }

    /// `None` if there is nothing to record, or more than an annotation can hold.
    pub fn text(&self) -> Option<String> {
        let text = serde_json::to_string(self).ok()?;
        (!self.0.is_empty() && text.len() <= LONGEST_TEXT).then_some(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn source(claim_uid: &str) -> Option<SourceClaim> {
        let claim = json!({
            "metadata": {"namespace": "shop", "name": "data", "uid": claim_uid, "labels": {
                "app": "db", markers::claim::OWNERSHIP: "vm-owned", markers::group::SCHEDULE: "x",
            }},
            "spec": {"volumeName": "pv"},
        });
        let volume = json!({"metadata": {"name": "pv"}, "spec": {
            "claimRef": {"namespace": "shop", "name": "data", "uid": "1"},
            "csi": {"driver": markers::DRIVER, "volumeHandle": "v"},
            "capacity": {"storage": "1Gi"}, "storageClassName": "fast",
            "accessModes": ["ReadWriteOnce"], "volumeMode": "Block",
        }});
        SourceClaim::of(&from_value(claim).unwrap(), &from_value(volume).unwrap())
    }

    #[test]
    fn the_record_has_the_claim_without_its_markers_and_reads_back() {
        let sources: Sources = source("1").into_iter().collect();
        let text = sources.text().unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&text).unwrap(),
            json!([{
                "name": "data", "volumeHandle": "v", "volumeName": "pv", "size": "1Gi",
                "storageClassName": "fast", "accessModes": ["ReadWriteOnce"],
                "volumeMode": "Block", "labels": {"app": "db"},
            }])
        );
        let group = from_value(json!({"annotations": {markers::group::SOURCES: text}})).unwrap();
        assert_eq!(Sources::of(&group).unwrap(), Some(sources));
    }

    #[test]
    fn a_later_claim_of_the_same_name_is_not_the_source() {
        assert_eq!(source("2"), None);
    }

    #[test]
    fn a_record_that_no_annotation_could_hold_is_left_out() {
        let many: Sources = std::iter::repeat_n(source("1").unwrap(), 2000).collect();
        assert_eq!(many.text(), None);
    }
}
