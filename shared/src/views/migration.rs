use serde::Deserialize;

use crate::{Kind, Meta, view};

/// The CSI driver's record of the id that an in-tree disk has in CNS. Indexed by id and by path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Migration {
    pub metadata: Meta,
    pub spec: MigrationSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct MigrationSpec {
    #[serde(rename = "volumeid")]
    pub volume_id: String,
    #[serde(rename = "volumepath")]
    pub path: String,
}

view!(
    Migration,
    Kind {
        group: "cns.vmware.com",
        versions: &["v1alpha1"],
        name: "CnsVSphereVolumeMigration",
        plural: "cnsvspherevolumemigrations",
    },
    index: |migration| [&migration.spec.volume_id, &migration.spec.path],
);
