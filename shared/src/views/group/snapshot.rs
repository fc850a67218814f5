use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{GroupError, kind};
use crate::{Meta, or_default, view};

/// A VolumeGroupSnapshot.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GroupSnapshot {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

view!(
    GroupSnapshot,
    kind("VolumeGroupSnapshot", "volumegroupsnapshots")
);

impl GroupSnapshot {
    /// `None` for a group that binds to a pre-provisioned content.
    pub fn selector(&self) -> Option<&GroupSelector> {
        self.spec.source.selector.as_ref()
    }

    /// Empty until it is given one.
    pub fn class_name(&self) -> &str {
        &self.spec.class_name
    }

    pub fn is_ready(&self) -> bool {
        self.status.ready_to_use == Some(true)
    }

    /// `None` until it is published.
    pub fn taken_at(&self) -> Option<Timestamp> {
        self.status.creation_time
    }

    pub fn error(&self) -> Option<&str> {
        Some(&self.status.error.as_ref()?.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    ready_to_use: Option<bool>,
    creation_time: Option<Timestamp>,
    error: Option<GroupError>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    source: Source,
    #[serde(
        rename = "volumeGroupSnapshotClassName",
        deserialize_with = "or_default"
    )]
    class_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Source {
    selector: Option<GroupSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupSelector {
    #[serde(deserialize_with = "or_default")]
    pub match_labels: BTreeMap<String, String>,
    /// The stock controller ignores these, so only their presence matters.
    #[serde(deserialize_with = "or_default")]
    pub match_expressions: Vec<IgnoredAny>,
}
