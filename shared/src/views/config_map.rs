use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Kind, Meta, or_default, view};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub data: BTreeMap<String, String>,
}

view!(
    ConfigMap,
    Kind {
        group: "",
        versions: &["v1"],
        name: "ConfigMap",
        plural: "configmaps"
    }
);
