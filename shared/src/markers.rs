//! The exact names of every label, annotation and finalizer that Volwarden reads or writes.

/// The vSphere CSI driver.
pub const DRIVER: &str = "csi.vsphere.vmware.com";

pub mod namespace {
    /// Label: `"true"` opts the namespace's new VMs in to owning their volumes.
    pub const OWNED_VOLUMES: &str = "volwarden.io/vm-owned-volumes";
}

pub mod vm {
    /// Annotation: `"true"` makes the VM own its volumes, and `"false"` drains it.
    pub const OWNED_VOLUMES: &str = "vmoperator.vmware.com/vm-owned-volumes";
    /// Annotation: while it is present, VM Operator does not destroy the vCenter VM.
    pub const HOLD: &str = "delete.check.vmoperator.vmware.com/volwarden";
    /// The value that we give [`HOLD`].
    pub const HOLD_REASON: &str = "its disks must return to CNS first";
    /// The prefix of every component's hold.
    pub const HOLD_PREFIX: &str = "delete.check.vmoperator.vmware.com/";
    /// Annotation: the VM's own UID, by which a privileged user drops the hold and accepts losing the VM's disks.
    pub const GIVE_UP_DISKS: &str = "volwarden.io/give-up-disks";
    /// Finalizer: keeps the object, and so the VM's identity, until its disks are back.
    pub const FINALIZER: &str = "volwarden.io/vm-protection";
    /// Annotation: while it is present, Volwarden leaves the VM's volumes as they are.
    pub const PAUSED: &str = "volwarden.io/paused";
    /// Annotation or label: VM Operator's own pause.
    pub const OPERATOR_PAUSED: &str = "vmoperator.vmware.com/paused";
    /// Annotation: the vCenter VM outlives the object.
    pub const SKIP_DELETE: &str = "vmoperator.vmware.com.protected/skip-delete-platform-resource";
    /// Annotation that VM Operator sets during a revert.
    pub const REVERT_IN_PROGRESS: &str = "vmoperator.vmware.com/snapshot-revert-in-progress";
}

pub mod vm_snapshot {
    /// Finalizer: waits for the disks that this snapshot alone retained.
    pub const FINALIZER: &str = "csi.vsphere.vmware.com/snapshot";
    /// Annotation: VM Operator writes [`SYNC_REQUESTED`] and waits for [`SYNC_COMPLETED`].
    pub const SYNC: &str = "csi.vsphere.volume.sync";
    pub const SYNC_REQUESTED: &str = "requested";
    pub const SYNC_COMPLETED: &str = "completed";
}

pub mod attachment {
    /// Finalizer, with the stock controller's name so that either can release it.
    pub const FINALIZER: &str = "cns.vmware.com";
    /// The conditions of each volume in the status.
    pub const VOLUME_ATTACHED: &str = "VolumeAttached";
    pub const VOLUME_DETACHED: &str = "VolumeDetached";
    pub const ATTACH_METHOD: &str = "AttachMethod";
    /// The reason of [`ATTACH_METHOD`] for a disk that stays in CNS.
    pub const CNS_ATTACH: &str = "CnsAttach";
    /// The attachment's own condition, and its event, for a claim's disk that the VM has and nothing lists.
    pub const UNLISTED_DISK: &str = "UnlistedDisk";
    /// The reason of the event that tells of a second controller.
    pub const RIVAL_EVENT: &str = "AnotherController";
}

pub mod claim {
    /// Label: one of [`CSI_OWNED`], [`VM_OWNED`] and [`RETAINED`].
    pub const OWNERSHIP: &str = "cns.vmware.com/volume-ownership";
    pub const CSI_OWNED: &str = "csi-owned";
    pub const VM_OWNED: &str = "vm-owned";
    pub const RETAINED: &str = "retained-by-snapshot";
    /// Finalizer: held while the disk is out of CNS.
    pub const FINALIZER: &str = "volwarden.io/claim-protection";
    /// The stock controller's finalizer: held while any VM has the disk through CNS.
    pub const CNS_FINALIZER: &str = "cns.vmware.com/pvc-protection";
    /// Annotation, followed by an instance UUID: that VM has the disk through CNS.
    pub const USED_BY_PREFIX: &str = "cns.vmware.com/usedby-vm-";
    /// Annotation: the volume is encrypted.
    pub const ENCRYPTION_CLASS: &str = "csi.vsphere.encryption-class";
    /// Annotation: the backing type for an attach through CNS.
    pub const DISK_BACKING: &str = "cns.vmware.com.protected/disk-backing";
    /// Annotation on the probe's scratch claim: its disk has been out of CNS.
    pub const PROBE_LEFT_CNS: &str = "volwarden.io/probe-left-cns";
}

pub mod persistent_volume {
    /// Annotation: the disk and the VM that it was given to, as JSON. Present while the disk may be out of CNS.
    pub const HOLDER: &str = "volwarden.io/holder";
    /// Annotations: the datastore's name, the disk's file and the storage policy's id, as the audit last saw them.
    pub const DATASTORE: &str = "volwarden.io/datastore";
    pub const DISK_PATH: &str = "volwarden.io/disk-path";
    pub const STORAGE_POLICY: &str = "volwarden.io/storage-policy";
    /// Annotation: the labels of its claim, or of its last one, as a JSON object.
    pub const CLAIM_LABELS: &str = "volwarden.io/claim-labels";
    /// Label: `Filesystem` or `Block`. CNS keeps a PersistentVolume's labels, and nothing else of its mode.
    pub const VOLUME_MODE: &str = "volwarden.io/volume-mode";
    /// Annotation: `orphans recover` made it, and so also makes its claim until it has been bound.
    pub const RECOVERED: &str = "volwarden.io/recovered";
}

pub mod node_attachment {
    /// The attacher's annotation on a VolumeAttachment: the BIOS UUID of the node's VM.
    pub const NODE_ID: &str = "csi.alpha.kubernetes.io/node-id";
}

pub mod volume_info {
    /// Finalizer: held while the disk is out of CNS.
    pub const FINALIZER: &str = "csi.vsphere.vmware.com/cvi-protection";
    /// Label: the disk's UUID, for looking a volume up from a VM's device.
    pub const DISK_UUID: &str = "cns.vmware.com/disk-uuid";
    /// Annotation: a person's answer to a stuck volume, a datastore path or [`ABANDON`].
    pub const RESOLVE: &str = "volwarden.io/resolve";
    pub const ABANDON: &str = "abandon";
}

pub mod group {
    /// The stock finalizer on a content, which whoever plays the driver's sidecar removes.
    pub const CONTENT_FINALIZER: &str =
        "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";
    /// The stock finalizer with which a group's member VolumeSnapshot is created.
    pub const MEMBER_FINALIZER: &str =
        "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection";
    /// The stock finalizer on a group, without which its deletion would not reach the content.
    pub const FINALIZER: &str =
        "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection";
    /// The stock annotation on a content while unpublished snapshots of it may exist.
    pub const BEING_CREATED: &str =
        "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created";
    /// The stock annotation on a content whose group is being deleted.
    pub const BEING_DELETED: &str =
        "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted";
    /// Label on a content: the number of the only attempt that may still be published.
    pub const ATTEMPT: &str = "volwarden.io/attempt";
    /// Label on a content: how far that attempt is, [`CUTTING`] or [`PUBLISHED`], or [`GAVE_UP`] when there will be no other.
    pub const ATTEMPT_STATE: &str = "volwarden.io/attempt-state";
    pub const CUTTING: &str = "cutting";
    pub const PUBLISHED: &str = "published";
    pub const GAVE_UP: &str = "gave-up";
    /// Annotation on a content: the time from its first snapshot to its last.
    pub const SKEW: &str = "volwarden.io/skew";
    /// Annotation on a content and its group: how the members are known to agree.
    pub const CONSISTENCY: &str = "volwarden.io/consistency";
    /// Annotation on a content and its group: the longest that a node was frozen for the published attempt.
    pub const FROZEN_FOR: &str = "volwarden.io/frozen-for";
    /// Label on a content: how many of its attempts have asked for a freeze.
    pub const FREEZES: &str = "volwarden.io/freezes";
    /// Label on a content: the Unix time before which it may not ask for another.
    pub const NEXT_FREEZE: &str = "volwarden.io/next-freeze";
    /// Annotation on a group: the claims that it was cut from, as JSON.
    pub const SOURCES: &str = "volwarden.io/sources";
    /// Label on a group: the GroupSnapshotSchedule that made it.
    pub const SCHEDULE: &str = "volwarden.io/schedule";
    /// Annotation on a group: that schedule's UID.
    pub const SCHEDULE_UID: &str = "volwarden.io/schedule-uid";
    /// Annotation on a group while `restore --replace` works from it: the old claims' UIDs by name, as a JSON object.
    pub const RESTORING: &str = "volwarden.io/restoring";
    /// Velero's label on a group that it made, and on each member that it has taken out of one.
    pub const VELERO_BACKUP: &str = "velero.io/backup-name";
    /// Annotation on a content: the handles of snapshots that CNS took but failed to record.
    pub const UNRECORDED: &str = "volwarden.io/unrecorded-snapshots";
    /// Annotation: `"true"` makes a class its driver's default.
    pub const IS_DEFAULT_CLASS: &str = "groupsnapshot.storage.kubernetes.io/is-default-class";
}

pub mod moves {
    /// Label on a VolumeMove: the command that made it.
    pub const BATCH: &str = "volwarden.io/batch";
    /// Finalizer on a VolumeMove, while it is `Moving`.
    pub const MOVING: &str = "volwarden.io/moving";
    /// Finalizer on a Datastore, while this cluster's mark may be on the datastore.
    pub const SUSPENDED: &str = "volwarden.io/suspended";
}

pub mod operations {
    /// The ConfigMap, in the reconciler's namespace, of the vCenter tasks that are still running.
    pub const NAME: &str = "volwarden-operations";
}

pub mod lease {
    /// Annotation on the reconciler's Lease: when each vCenter last refused a login, as JSON.
    pub const REFUSED_LOGINS: &str = "volwarden.io/refused-logins";
}

pub mod orphan {
    /// Annotation: what the volume's last PersistentVolume said, as JSON.
    pub const LAST_VOLUME: &str = "volwarden.io/last-persistent-volume";
}

pub mod cluster_id {
    /// The ConfigMap, in the reconciler's namespace, that has the cluster id in use.
    pub const NAME: &str = "volwarden-cluster-id";
    pub const KEY: &str = "clusterID";
    /// Annotation on it: the new id, by which an administrator confirms a change.
    pub const CONFIRM: &str = "volwarden.io/confirm-cluster-id";
}

pub mod probe {
    /// The ConfigMap of results, and the scratch claim, both in the reconciler's namespace.
    pub const NAME: &str = "volwarden-probe";
    /// The stored result for a vCenter that keeps ids. Any other text says what went wrong.
    pub const ID_KEPT: &str = "id kept";
}

/// Whether any part of Volwarden reads this annotation. Views drop the others, which can be large.
pub(crate) fn is_read(annotation: &str) -> bool {
    const FRAGMENTS: [&str; 7] = [
        node_attachment::NODE_ID,
        "vmware.com",
        "vsphere",
        "volwarden.io/",
        "snapshot.storage.",
        "pv.kubernetes.io/migrated-to",
        "pv.kubernetes.io/provisioned-by",
    ];
    FRAGMENTS
        .iter()
        .any(|fragment| annotation.contains(fragment))
}
