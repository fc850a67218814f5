use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Key, Kind, Meta, or_default, view};

pub const SHARED_DISKS: &str = "supports_shared_disks_with_VM_service_VMs";

/// The object from which VM Operator learns which of its features are on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

view!(
    Capabilities,
    Kind {
        group: "iaas.vmware.com",
        versions: &["v1alpha1"],
        name: "Capabilities",
        plural: "capabilities"
    }
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Status {
    supervisor: BTreeMap<String, Capability>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Capability {
    activated: bool,
}

impl Capabilities {
    pub fn key() -> Key {
        Key::cluster("supervisor-capabilities")
    }

    pub fn has_shared_disks(&self) -> bool {
        self.is_on(SHARED_DISKS)
    }

    /// Whether VM Operator registers every plain disk as a claim of its own.
    pub fn all_disks_are_claims(&self) -> bool {
        self.is_on("supports_vm_service_all_disks_are_pvcs")
    }

    fn is_on(&self, name: &str) -> bool {
        (self.status.supervisor.get(name)).is_some_and(|it| it.activated)
    }
}
