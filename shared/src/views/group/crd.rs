use serde::{Deserialize, de::IgnoredAny};

use super::ListField;
use crate::{Key, Kind, Meta, or_default, view};

/// The CRD of group contents, which says where each version keeps the handle pairs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GroupContentCrd {
    pub metadata: Meta,
    spec: Spec,
}

view!(
    GroupContentCrd,
    Kind {
        group: "apiextensions.k8s.io",
        versions: &["v1"],
        name: "CustomResourceDefinition",
        plural: "customresourcedefinitions",
    },
);

impl GroupContentCrd {
    /// Watch only this object: other CRDs can be a megabyte each.
    pub fn key() -> Key {
        Key::cluster("volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io")
    }

    /// Where `version` has the pairs, or `None` if its schema has no such list.
    pub fn list_field(&self, version: &str) -> Option<ListField> {
        self.spec
            .versions
            .iter()
            .find(|listed| listed.name == version)?
            .list_field()
    }

    /// Whether a write through `version` loses the stored pairs: without a conversion webhook,
    /// the API server prunes a list that either that version or the stored one spells otherwise.
    pub fn erases_pairs(&self, version: &str) -> bool {
        let stored = self.spec.versions.iter().find(|listed| listed.storage);
        self.spec.conversion.strategy != "Webhook"
            && stored.is_some_and(|stored| stored.list_field() != self.list_field(version))
    }

    pub fn served_versions(&self) -> impl Iterator<Item = &str> {
        let served = self.spec.versions.iter().filter(|version| version.served);
        served.map(|version| version.name.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    conversion: Conversion,
    versions: Vec<Version>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Conversion {
    strategy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
    schema: Validation,
}

impl Version {
    fn list_field(&self) -> Option<ListField> {
        let status = &self.schema.root.properties.status.properties;
        let info_list = status
            .volume_snapshot_info_list
            .map(|_| ListField::InfoList);
        info_list.or(status
            .volume_snapshot_handle_pair_list
            .map(|_| ListField::PairList))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Validation {
    #[serde(rename = "openAPIV3Schema")]
    root: Schema<RootFields>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Schema<Fields> {
    #[serde(default)]
    properties: Fields,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct RootFields {
    status: Schema<StatusFields>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StatusFields {
    volume_snapshot_info_list: Option<IgnoredAny>,
    volume_snapshot_handle_pair_list: Option<IgnoredAny>,
}
