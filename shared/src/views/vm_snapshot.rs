use serde::Deserialize;

use crate::{Key, Kind, Meta, conditions::Condition, or_default, view};

/// VM Operator's VirtualMachineSnapshot. Indexed by its VM's key, as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VmSnapshot {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: VmSnapshotSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: VmSnapshotStatus,
}

view!(
    VmSnapshot,
    Kind {
        group: "vmoperator.vmware.com",
        versions: &["v1alpha6", "v1alpha5"],
        name: "VirtualMachineSnapshot",
        plural: "virtualmachinesnapshots",
    },
    index: |snapshot| [snapshot.vm().to_string()],
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmSnapshotSpec {
    pub vm_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VmSnapshotStatus {
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
}

impl VmSnapshot {
    pub fn vm(&self) -> Key {
        Key::new(&self.metadata.namespace, &self.spec.vm_name)
    }
}
