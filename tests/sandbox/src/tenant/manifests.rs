//! A namespace's objects at one moment, more or less.

use serde_json::Value;

use crate::{Namespace, Result, stand_ins::json::Json};

pub(crate) const VM: &str = "VirtualMachine";
pub(crate) const SNAPSHOT: &str = "VirtualMachineSnapshot";
pub(crate) const CLAIM: &str = "PersistentVolumeClaim";
pub(crate) const GROUP: &str = "VolumeGroupSnapshot";
pub(crate) const ATTACHMENT: &str = "CnsNodeVMBatchAttachment";
pub(crate) const RECORD: &str = "CsiVolumeInfo";
pub(crate) const PV: &str = "PersistentVolume";

/// What the user made, and what is kept beside it. Each field is a JSON list.
pub struct Manifests {
    pub vms: Value,
    pub snapshots: Value,
    pub claims: Value,
    pub groups: Value,
    pub attachments: Value,
    pub records: Value,
}

impl Manifests {
    pub(super) async fn of(ns: &Namespace) -> Result<Self> {
        let (vms, snapshots, claims, groups, attachments, records) = tokio::try_join!(
            ns.list(VM),
            ns.list(SNAPSHOT),
            ns.list(CLAIM),
            ns.list(GROUP),
            ns.list(ATTACHMENT),
            ns.list(RECORD)
        )?;
        Ok(Self {
            vms: vms.into(),
            snapshots: snapshots.into(),
            claims: claims.into(),
            groups: groups.into(),
            attachments: attachments.into(),
            records: records.into(),
        })
    }

    pub fn record_of(&self, volume: &str) -> Option<&Value> {
        named(&self.records, &format!("csi-volume-info-{volume}"))
    }

    /// The claims in a VM's spec.
    pub fn claims_of(vm: &Value) -> Vec<&str> {
        let volumes = vm["spec"]["volumes"].items().iter();
        volumes
            .map(|volume| volume["persistentVolumeClaim"]["claimName"].text())
            .collect()
    }

    /// The objects of a list that are not being deleted.
    pub fn living(objects: &Value) -> Vec<&Value> {
        let objects = objects.items().iter();
        objects.filter(|object| !object.is_terminating()).collect()
    }

    pub fn is_ready(snapshot: &Value) -> bool {
        snapshot["status"]["conditions"].holds("VirtualMachineSnapshotReady")
    }
}

pub(crate) fn named<'a>(objects: &'a Value, name: &str) -> Option<&'a Value> {
    objects.items().iter().find(|object| object.name() == name)
}
