use serde::Deserialize;

use crate::{Kind, Meta, markers::vm as marker, or_default, view};

/// VM Operator's VirtualMachine, at any version. Indexed by instance UUID.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Vm {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: VmSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: VmStatus,
}

view!(
    Vm,
    Kind {
        group: "vmoperator.vmware.com",
        versions: &["v1alpha6", "v1alpha5", "v1alpha4", "v1alpha3", "v1alpha2", "v1alpha1"],
        name: "VirtualMachine",
        plural: "virtualmachines",
    },
    index: |vm| vm.instance_uuid(),
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmSpec {
    #[serde(deserialize_with = "or_default")]
    pub volumes: Vec<VmVolume>,
    /// The snapshot to revert to. VM Operator clears it when it has done so.
    #[serde(deserialize_with = "or_default")]
    pub current_snapshot_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmVolume {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VmStatus {
    #[serde(rename = "instanceUUID")]
    pub instance_uuid: String,
    /// Never read. It makes a change of power a change of the view, which wakes whatever waits on the VM.
    #[serde(rename = "powerState")]
    pub power_state: String,
}

impl VmVolume {
    pub fn claim_name(&self) -> Option<&str> {
        self.persistent_volume_claim
            .as_ref()
            .map(|source| source.claim_name.as_str())
    }
}

impl Vm {
    /// `None` until the vCenter VM exists, and again for a moment after a revert.
    pub fn instance_uuid(&self) -> Option<&str> {
        Some(self.status.instance_uuid.as_str()).filter(|uuid| !uuid.is_empty())
    }

    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.spec.volumes.iter().filter_map(VmVolume::claim_name)
    }

    pub fn owns_volumes(&self) -> bool {
        self.metadata.annotation(marker::OWNED_VOLUMES) == Some("true")
    }

    /// Whether it has opted out, so that any disk it owns should go back to CNS.
    pub fn is_draining(&self) -> bool {
        self.metadata.annotation(marker::OWNED_VOLUMES) == Some("false")
    }

    /// Whether our hold keeps VM Operator from destroying it.
    pub fn is_held(&self) -> bool {
        self.metadata.annotations.contains_key(marker::HOLD)
    }

    /// Whether a privileged user has accepted losing its disks. A copy of the annotation names another UID.
    pub fn has_given_up_disks(&self) -> bool {
        let uid = self.metadata.uid.as_str();
        !uid.is_empty() && self.metadata.annotation(marker::GIVE_UP_DISKS) == Some(uid)
    }

    /// Whether someone has paused our work on it.
    pub fn is_paused(&self) -> bool {
        self.metadata.annotations.contains_key(marker::PAUSED)
    }

    pub fn is_reverting(&self) -> bool {
        !self.spec.current_snapshot_name.is_empty()
            || self
                .metadata
                .annotations
                .contains_key(marker::REVERT_IN_PROGRESS)
    }

    /// Whether nothing but our hold stands between the vCenter VM and its destruction.
    pub fn is_about_to_be_destroyed(&self) -> bool {
        let meta = &self.metadata;
        let spares = |name: &str| {
            [marker::SKIP_DELETE, marker::OPERATOR_PAUSED, marker::PAUSED].contains(&name)
                || (name.starts_with(marker::HOLD_PREFIX) && name != marker::HOLD)
        };
        meta.is_terminating()
            && !meta.labels.contains_key(marker::OPERATOR_PAUSED)
            && !meta.annotations.keys().any(spares)
    }
}
