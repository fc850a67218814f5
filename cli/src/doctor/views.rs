//! The kinds of VM Operator that only the doctor reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use volwarden_shared::{Key, Kind, Meta, or_default, view};

pub(super) const SHARED_DISKS: &str = "supports_shared_disks_with_VM_service_VMs";

/// The object from which VM Operator learns which of its features are on.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct Capabilities {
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    supervisor: BTreeMap<String, Capability>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Capability {
    activated: bool,
}

impl Capabilities {
    pub fn key() -> Key {
        Key::cluster("supervisor-capabilities")
    }

    pub fn has_shared_disks(&self) -> bool {
        (self.status.supervisor.get(SHARED_DISKS)).is_some_and(|it| it.activated)
    }
}

/// The older kind of attachment, which the controller of BatchAttachments indexes when it starts.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct SingleAttachment {
    metadata: Meta,
}

view!(
    SingleAttachment,
    Kind {
        group: "cns.vmware.com",
        versions: &["v1alpha1"],
        name: "CnsNodeVmAttachment",
        plural: "cnsnodevmattachments"
    }
);
