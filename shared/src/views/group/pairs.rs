use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The two names that the list of handle pairs has had in a content's status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ListField {
    /// v1alpha1 and v1beta1: the handles only.
    PairList,
    /// v1beta2 and v1: also each snapshot's time, readiness and size.
    #[default]
    InfoList,
}

impl ListField {
    pub fn name(self) -> &'static str {
        match self {
            Self::PairList => "volumeSnapshotHandlePairList",
            Self::InfoList => "volumeSnapshotInfoList",
        }
    }
}

/// One volume of a group, and its snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HandlePair {
    pub volume_handle: String,
    pub snapshot_handle: String,
    /// Nanoseconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_to_use: Option<bool>,
    /// Bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_size: Option<i64>,
}

impl HandlePair {
    /// Splits a vSphere snapshot handle, `<volume id>+<snapshot id>`, as the driver does.
    pub fn split(snapshot_handle: &str) -> Option<(&str, &str)> {
        snapshot_handle
            .split_once('+')
            .filter(|(volume, snapshot)| {
                !volume.is_empty() && !snapshot.is_empty() && !snapshot.contains('+')
            })
    }
}

/// A group's handle pairs, whichever way its API version spells them. Empty until published.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct HandlePairs(pub Vec<HandlePair>);

impl HandlePairs {
    /// Where the upstream conversion webhook keeps the whole list while a content is at v1beta1.
    /// On the way back, it overrules the status.
    pub const CONVERSION_ANNOTATION: &str =
        "groupsnapshot.storage.kubernetes.io/volume-snapshot-info-list";

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether both pair the same volumes with the same snapshots, in any order.
    pub fn same_handles(&self, other: &Self) -> bool {
        self.sorted_handles() == other.sorted_handles()
    }

    /// The value to write under [`ListField::name`].
    pub fn spelled_as(&self, field: ListField) -> Value {
        let entry = |pair: &HandlePair| match field {
            ListField::InfoList => json!(pair),
            ListField::PairList => {
                json!({"volumeHandle": pair.volume_handle, "snapshotHandle": pair.snapshot_handle})
            }
        };
        self.0.iter().map(entry).collect()
    }

    fn sorted_handles(&self) -> Vec<(&String, &String)> {
        let pairs = self.0.iter();
        let mut handles: Vec<_> = pairs
            .map(|pair| (&pair.volume_handle, &pair.snapshot_handle))
            .collect();
        handles.sort_unstable();
        handles
    }
}

#[cfg(test)]
mod tests {
    use super::super::GroupContentStatus;
    use super::*;

    #[test]
    fn either_spelling_reads_back_as_the_same_handles() {
        let pairs = HandlePairs(vec![HandlePair {
            volume_handle: "v".into(),
            snapshot_handle: "v+s".into(),
            restore_size: Some(7),
            ..HandlePair::default()
        }]);
        for (field, size) in [(ListField::PairList, None), (ListField::InfoList, Some(7))] {
            let written = json!({field.name(): pairs.spelled_as(field)});
            let status: GroupContentStatus = serde_json::from_value(written).unwrap();
            assert!(status.pairs.same_handles(&pairs));
            assert_eq!(
                (status.list_field, status.pairs.0[0].restore_size),
                (field, size)
            );
        }
    }

    #[test]
    fn a_snapshot_handle_has_exactly_two_parts() {
        assert_eq!(HandlePair::split("v+s"), Some(("v", "s")));
        for handle in ["", "v", "v+", "+s", "v+s+t"] {
            assert_eq!(HandlePair::split(handle), None, "{handle}");
        }
    }
}
