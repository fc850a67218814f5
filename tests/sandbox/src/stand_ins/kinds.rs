//! The Kubernetes kinds that the stand-ins work with.

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}

const fn namespaced(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind {
        group,
        name,
        plural,
        namespaced: true,
    }
}

const fn cluster_scoped(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind {
        group,
        name,
        plural,
        namespaced: false,
    }
}

const CNS: &str = "cns.vmware.com";
const GROUPS: &str = "groupsnapshot.storage.k8s.io";
const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
const VMS: &str = "vmoperator.vmware.com";

pub const CLAIM: Kind = namespaced("", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const PV: Kind = cluster_scoped("", "PersistentVolume", "persistentvolumes");
pub const STORAGE_CLASS: Kind = cluster_scoped("storage.k8s.io", "StorageClass", "storageclasses");
pub const POD: Kind = namespaced("", "Pod", "pods");
pub const NODE: Kind = cluster_scoped("", "Node", "nodes");
pub const CSI_NODE: Kind = cluster_scoped("storage.k8s.io", "CSINode", "csinodes");
pub const VOLUME_ATTACHMENT: Kind =
    cluster_scoped("storage.k8s.io", "VolumeAttachment", "volumeattachments");

pub const VM: Kind = namespaced(VMS, "VirtualMachine", "virtualmachines");
pub const VM_SNAPSHOT: Kind = namespaced(VMS, "VirtualMachineSnapshot", "virtualmachinesnapshots");

pub const ATTACHMENT: Kind =
    namespaced(CNS, "CnsNodeVMBatchAttachment", "cnsnodevmbatchattachments");
pub const SINGLE_ATTACHMENT: Kind = namespaced(CNS, "CnsNodeVmAttachment", "cnsnodevmattachments");
pub const VOLUME_MIGRATION: Kind = cluster_scoped(
    CNS,
    "CnsVSphereVolumeMigration",
    "cnsvspherevolumemigrations",
);

pub const SNAPSHOT: Kind = namespaced(SNAPSHOTS, "VolumeSnapshot", "volumesnapshots");
pub const SNAPSHOT_CONTENT: Kind =
    cluster_scoped(SNAPSHOTS, "VolumeSnapshotContent", "volumesnapshotcontents");
pub const SNAPSHOT_CLASS: Kind =
    cluster_scoped(SNAPSHOTS, "VolumeSnapshotClass", "volumesnapshotclasses");

pub const GROUP: Kind = namespaced(GROUPS, "VolumeGroupSnapshot", "volumegroupsnapshots");
pub const GROUP_CONTENT: Kind = cluster_scoped(
    GROUPS,
    "VolumeGroupSnapshotContent",
    "volumegroupsnapshotcontents",
);
pub const GROUP_CLASS: Kind = cluster_scoped(
    GROUPS,
    "VolumeGroupSnapshotClass",
    "volumegroupsnapshotclasses",
);
