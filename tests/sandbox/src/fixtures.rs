//! Manifests for tests and the demo, as small as a user would write them.
//!
//! Each function gives the plain case, and [`Manifest`] varies it:
//! `claim("shop", "data").label("app", "db").with(json!({"spec": {"volumeMode": "Block"}}))`.

use serde_json::{Value, json};

/// The name of the vSphere CSI driver.
pub const DRIVER: &str = "csi.vsphere.vmware.com";

/// The size of every claim and PV made here.
pub const SIZE: &str = "1Gi";

/// The parameter of a StorageClass that chooses the file system.
pub const FS_TYPE: &str = "csi.storage.k8s.io/fstype";

const VM_API: &str = "vmoperator.vmware.com/v1alpha6";
const GROUP_API: &str = "groupsnapshot.storage.k8s.io/v1";

/// Chainable edits of a manifest.
pub trait Manifest: Sized {
    /// Applies a JSON merge patch: objects merge, lists are replaced and `null` removes.
    fn with(self, patch: Value) -> Self;

    /// Moves the manifest to another version of its API group, such as `v1beta1`.
    fn at_version(self, version: &str) -> Self;

    fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    fn annotate(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }
}

impl Manifest for Value {
    fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self, &patch);
        self
    }

    fn at_version(self, version: &str) -> Self {
        let api_version = match self["apiVersion"].as_str().and_then(|v| v.split_once('/')) {
            Some((group, _)) => format!("{group}/{version}"),
            None => version.to_owned(),
        };
        self.with(json!({"apiVersion": api_version}))
    }
}

fn namespaced(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    cluster_scoped(api_version, kind, name).with(json!({"metadata": {"namespace": namespace}}))
}

fn cluster_scoped(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn namespace(name: &str) -> Value {
    cluster_scoped("v1", "Namespace", name)
}

/// A class of the vSphere driver whose volumes get this file system.
pub fn storage_class(name: &str, file_system: &str) -> Value {
    cluster_scoped("storage.k8s.io/v1", "StorageClass", name)
        .with(json!({"provisioner": DRIVER, "parameters": {FS_TYPE: file_system}}))
}

/// A single-writer block claim of the default class.
pub fn claim(namespace: &str, name: &str) -> Value {
    namespaced("v1", "PersistentVolumeClaim", namespace, name).with(json!({"spec": {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": SIZE}},
    }}))
}

/// A claim that becomes a file volume.
pub fn file_claim(namespace: &str, name: &str) -> Value {
    claim(namespace, name).with(json!({"spec": {"accessModes": ["ReadWriteMany"]}}))
}

/// A claim that binds to the classless PV `pv`, and stays pending until there is one.
pub fn claim_of(namespace: &str, name: &str, pv: &str) -> Value {
    claim(namespace, name).with(json!({"spec": {"storageClassName": "", "volumeName": pv}}))
}

/// A claim that is restored from a VolumeSnapshot.
pub fn restored_claim(namespace: &str, name: &str, snapshot: &str) -> Value {
    claim(namespace, name).with(json!({"spec": {"dataSource": {
        "apiGroup": "snapshot.storage.k8s.io",
        "kind": "VolumeSnapshot",
        "name": snapshot,
    }}}))
}

/// A static PV with no class, under `Retain`.
pub fn pv(name: &str, volume_id: &str) -> Value {
    cluster_scoped("v1", "PersistentVolume", name).with(json!({"spec": {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": SIZE},
        "persistentVolumeReclaimPolicy": "Retain",
        "csi": {"driver": DRIVER, "volumeHandle": volume_id},
    }}))
}

/// A pod with one volume per claim.
pub fn pod(namespace: &str, name: &str, claims: &[&str]) -> Value {
    namespaced("v1", "Pod", namespace, name).with(json!({"spec": {
        "containers": [{"name": "app", "image": "app"}],
        "terminationGracePeriodSeconds": 0,
        "volumes": volumes(claims),
    }}))
}

/// A running VM whose volumes give only a name and a claim. Each is named after its claim.
pub fn vm(namespace: &str, name: &str, claims: &[&str]) -> Value {
    namespaced(VM_API, "VirtualMachine", namespace, name).with(json!({"spec": {
        "className": "small",
        "imageName": "linux",
        "powerState": "PoweredOn",
        "volumes": volumes(claims),
    }}))
}

/// One item of `spec.volumes`, for a VM or a pod.
pub fn volume(claim: &str) -> Value {
    json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
}

/// A whole `spec.volumes`, for a VM or a pod.
pub fn volumes(claims: &[&str]) -> Value {
    claims.iter().copied().map(volume).collect()
}

pub fn vm_snapshot(namespace: &str, name: &str, vm: &str) -> Value {
    namespaced(VM_API, "VirtualMachineSnapshot", namespace, name)
        .with(json!({"spec": {"vmName": vm}}))
}

/// A BatchAttachment written by hand, with the claims on the first SCSI controller from unit 1.
/// VM Operator overwrites it unless the VM is paused.
pub fn attachment(namespace: &str, vm: &str, instance_uuid: &str, claims: &[&str]) -> Value {
    let entries = claims.iter().zip((1..).filter(|unit| *unit != 7));
    let entries = entries.map(|(claim, unit)| {
        volume(claim).with(json!({"persistentVolumeClaim": {
            "diskMode": "persistent",
            "sharingMode": "sharingNone",
            "controllerKey": 1000,
            "unitNumber": unit,
        }}))
    });
    let spec = json!({"instanceUUID": instance_uuid, "volumes": entries.collect::<Value>()});
    let kind = "CnsNodeVMBatchAttachment";
    namespaced("cns.vmware.com/v1alpha1", kind, namespace, vm).with(json!({"spec": spec}))
}

/// A group snapshot class of the vSphere driver, under `Delete`.
pub fn group_class(name: &str) -> Value {
    cluster_scoped(GROUP_API, "VolumeGroupSnapshotClass", name)
        .with(json!({"driver": DRIVER, "deletionPolicy": "Delete"}))
}

/// A group snapshot of the claims that are labelled `app=<app>`.
pub fn group(namespace: &str, name: &str, class: &str, app: &str) -> Value {
    namespaced(GROUP_API, "VolumeGroupSnapshot", namespace, name).with(json!({"spec": {
        "volumeGroupSnapshotClassName": class,
        "source": {"selector": {"matchLabels": {"app": app}}},
    }}))
}

/// The group snapshot that binds to a pre-provisioned content.
pub fn preprovisioned_group(namespace: &str, name: &str, content: &str) -> Value {
    namespaced(GROUP_API, "VolumeGroupSnapshot", namespace, name)
        .with(json!({"spec": {"source": {"volumeGroupSnapshotContentName": content}}}))
}

/// A pre-provisioned content under `Delete`, meant for the group `namespace/group`. Its name is
/// also its group handle.
pub fn preprovisioned_content(name: &str, namespace: &str, group: &str, handles: &[&str]) -> Value {
    cluster_scoped(GROUP_API, "VolumeGroupSnapshotContent", name).with(json!({"spec": {
        "driver": DRIVER,
        "deletionPolicy": "Delete",
        "volumeGroupSnapshotRef": {"namespace": namespace, "name": group},
        "source": {"groupSnapshotHandles": {
            "volumeGroupSnapshotHandle": name,
            "volumeSnapshotHandles": handles,
        }},
    }}))
}

/// A move of a detached volume to the datastore of that name.
pub fn volume_move(name: &str, pv: &str, datastore: &str) -> Value {
    cluster_scoped("volwarden.io/v1alpha1", "VolumeMove", name)
        .with(json!({"spec": {"persistentVolumeName": pv, "datastore": datastore}}))
}
