//! The audit's last pass, and the way to ask for another.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{check::Check, finding::Subject};
use crate::{Kind, Meta, or_default, view};

/// The reconciler keeps one, under [`Audit::NAME`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Audit {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: AuditSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: AuditStatus,
}

view!(
    Audit,
    Kind {
        group: "volwarden.io",
        versions: &["v1alpha1"],
        name: "Audit",
        plural: "audits"
    }
);

impl Audit {
    pub const NAME: &str = "cluster";
}

/// Takes requests for a pass.
#[derive(
    CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize,
)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "Audit",
    root = "Definition",
    plural = "audits",
    status = "AuditStatus",
    doc = "The audit's last pass, and what it could not check. Change spec.request to ask for another.",
    printcolumn = r#"{"name": "Volumes", "type": "integer", "jsonPath": ".status.lastPass.volumes"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.lastPass.nodes"}"#,
    printcolumn = r#"{"name": "Datastores", "type": "integer", "jsonPath": ".status.lastPass.datastores"}"#,
    printcolumn = r#"{"name": "LastPass", "type": "date", "jsonPath": ".status.lastPass.finishedAt"}"#,
    printcolumn = r#"{"name": "CouldNotCheck", "type": "string", "jsonPath": ".status.lastPass.unchecked[0].reason"}"#
)]
pub struct AuditSpec {
    /// Any new number starts a pass, which repeats it in `status.lastPass.request` when it ends.
    #[serde(default)]
    pub request: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditStatus {
    /// It is written after the pass's findings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_pass: Option<AuditPass>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuditPass {
    /// The value of `spec.request` when it began.
    pub request: i64,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub finished_at: Timestamp,
    #[schemars(with = "i64")]
    pub volumes: usize,
    #[schemars(with = "i64")]
    pub nodes: usize,
    #[schemars(with = "i64")]
    pub datastores: usize,
    /// Each disk takes a request of its own, so these are left to the next passes.
    #[schemars(with = "i64")]
    pub unread_disks: usize,
    /// The first hundred things that it could not check.
    pub unchecked: Vec<Unchecked>,
}

/// These checks say nothing, good or bad, of whatever has this subject's parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Unchecked {
    pub checks: Vec<Check>,
    pub subject: Subject,
    pub reason: String,
}

impl Unchecked {
    /// Whether no check could look, as when a vCenter cannot be read.
    pub fn is_total(&self) -> bool {
        self.checks == Check::ALL
    }
}
