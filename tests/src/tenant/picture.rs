//! A namespace's objects at one moment, more or less.

use serde_json::Value;

use crate::{Namespace, Result, stand_ins::json::Json};

pub(super) const VM: &str = "VirtualMachine";
pub(super) const SNAPSHOT: &str = "VirtualMachineSnapshot";
pub(super) const CLAIM: &str = "PersistentVolumeClaim";
pub(super) const GROUP: &str = "VolumeGroupSnapshot";

/// What the user made. Each field is a JSON list.
pub struct Picture {
    pub vms: Value,
    pub snapshots: Value,
    pub claims: Value,
    pub groups: Value,
}

impl Picture {
    pub(super) async fn of(ns: &Namespace) -> Result<Self> {
        let (vms, snapshots, claims, groups) = tokio::try_join!(
            ns.list(VM),
            ns.list(SNAPSHOT),
            ns.list(CLAIM),
            ns.list(GROUP)
        )?;
        Ok(Self {
            vms: vms.into(),
            snapshots: snapshots.into(),
            claims: claims.into(),
            groups: groups.into(),
        })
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

pub(super) fn named<'a>(objects: &'a Value, name: &str) -> Option<&'a Value> {
    objects.items().iter().find(|object| object.name() == name)
}
