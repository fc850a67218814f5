use serde::Deserialize;
use serde_json::Value;

use crate::{Kind, Meta, markers, or_default, view};

/// A PersistentVolumeClaim. Indexed by the instance UUID of each VM that has it through CNS, and
/// by its own UID until it is bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: ClaimSpec,
}

view!(
    Claim,
    Kind { group: "", versions: &["v1"], name: "PersistentVolumeClaim", plural: "persistentvolumeclaims" },
    index: |claim| claim.used_by().chain(claim.unbound_uid()),
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    /// Empty until the claim is bound.
    pub volume_name: String,
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Requests,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Requests {
    /// A quantity, which a manifest may give as text or as a number.
    pub storage: Value,
}

impl Claim {
    /// The instance UUIDs of the VMs that have the disk through CNS.
    pub fn used_by(&self) -> impl Iterator<Item = &str> {
        self.metadata
            .annotations
            .keys()
            .filter_map(|name| name.strip_prefix(markers::claim::USED_BY_PREFIX))
    }

    /// The driver names a volume after this UID, and creates it before its PersistentVolume exists.
    pub fn unbound_uid(&self) -> Option<&str> {
        let uid = self.metadata.uid.as_str();
        (self.spec.volume_name.is_empty() && !uid.is_empty()).then_some(uid)
    }

    /// Whether its markers say that its disk may be out of CNS.
    pub fn is_protected(&self) -> bool {
        use markers::claim::{FINALIZER, OWNERSHIP, RETAINED, VM_OWNED};
        self.metadata.has_finalizer(FINALIZER)
            || matches!(self.metadata.label(OWNERSHIP), Some(VM_OWNED | RETAINED))
    }

    pub fn is_encrypted(&self) -> bool {
        self.metadata
            .annotation(markers::claim::ENCRYPTION_CLASS)
            .is_some_and(|class| !class.is_empty())
    }
}
