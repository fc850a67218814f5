# The cluster in which every case happens. No case changes it.
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {volwarden.io/vm-owned-volumes: "true"}}}
- {apiVersion: v1, kind: Namespace, metadata: {name: bank}}

# VM db holds claim data, is giving up claim logs, and retains claim archive in snapshot db-monday.
- &vm
  apiVersion: vmoperator.vmware.com/v1alpha6
  kind: VirtualMachine
  metadata:
    name: db
    namespace: shop
    uid: uid-db
    annotations: &held
      vmoperator.vmware.com/vm-owned-volumes: "true"
      delete.check.vmoperator.vmware.com/volwarden: its disks must return to CNS first
    finalizers: [volwarden.io/vm-protection]
  spec:
    volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
  status: {instanceUUID: 50010000-0000-4000-8000-000000000001}
# VMs web and batch own their volumes, and have none. A snapshot of batch is being taken.
- <<: *vm
  metadata: &owning
    name: web
    namespace: shop
    annotations: {vmoperator.vmware.com/vm-owned-volumes: "true"}
    finalizers: [volwarden.io/vm-protection]
  spec: {className: small}
  status: {instanceUUID: 50020000-0000-4000-8000-000000000002}
- {<<: *vm, metadata: {<<: *owning, name: batch}, spec: {className: small}, status: {}}
# VM legacy does not own its volumes, and lists a claim that db holds.
- {<<: *vm, metadata: {name: legacy, namespace: shop, finalizers: [example.com/other]}, status: {}}
- <<: *vm
  metadata: {<<: *owning, name: leaving, annotations: *held, deletionTimestamp: &then "2026-01-01T00:00:00Z"}
  spec: {className: small}
  status: {}
- {<<: *vm, metadata: {name: ledger, namespace: bank}, spec: {className: small}, status: {instanceUUID: 5003-ledger}}

- &snapshot
  apiVersion: vmoperator.vmware.com/v1alpha6
  kind: VirtualMachineSnapshot
  metadata: &ours {name: db-monday, namespace: shop, finalizers: [csi.vsphere.vmware.com/snapshot]}
  spec: {vmName: db}
  status:
    conditions:
      - &created {type: VirtualMachineSnapshotCreated, status: "True", reason: "True", message: "", lastTransitionTime: *then}
- {<<: *snapshot, metadata: {<<: *ours, name: db-tuesday}}
- {<<: *snapshot, metadata: {<<: *ours, name: db-sunday, deletionTimestamp: *then}, status: {}}
- {<<: *snapshot, metadata: {<<: *ours, name: batch-now}, spec: {vmName: batch}, status: {}}
- {<<: *snapshot, metadata: {<<: *ours, name: legacy-now}, spec: {vmName: legacy}, status: {}}
- <<: *snapshot
  metadata: {<<: *ours, name: web-failed}
  spec: {vmName: web}
  status:
    conditions: [{<<: *created, status: "False", reason: VirtualMachineSnapshotCreationFailed}]

- &attachment
  apiVersion: cns.vmware.com/v1alpha1
  kind: CnsNodeVMBatchAttachment
  metadata: {name: db, namespace: shop, finalizers: [cns.vmware.com]}
  spec:
    instanceUUID: 50010000-0000-4000-8000-000000000001
    volumes:
      - name: data
        persistentVolumeClaim: &slot
          {claimName: data, diskMode: persistent, sharingMode: sharingNone, controllerKey: 1000, unitNumber: 1}
# Invalid twice over, as if made before Volwarden came.
- <<: *attachment
  metadata: {name: invalid, namespace: shop, finalizers: [cns.vmware.com]}
  spec:
    instanceUUID: 5003-ledger
    volumes: [{name: a, persistentVolumeClaim: *slot}, {name: b, persistentVolumeClaim: *slot}]

- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gold}, provisioner: csi.vsphere.vmware.com, allowVolumeExpansion: true}
- &pv
  apiVersion: v1
  kind: PersistentVolume
  metadata: {name: pv-data, annotations: &holder {volwarden.io/holder: '{"vmName":"db"}'}}
  spec: &pv-spec
    accessModes: [ReadWriteOnce]
    capacity: {storage: 1Gi}
    storageClassName: gold
    csi: {driver: csi.vsphere.vmware.com, volumeHandle: vol-data}
- {<<: *pv, metadata: {name: pv-spare}, spec: {<<: *pv-spec, csi: {driver: csi.vsphere.vmware.com, volumeHandle: vol-spare}}}
- {<<: *pv, metadata: {name: pv-unclaimed, annotations: *holder}, spec: {<<: *pv-spec, csi: {driver: csi.vsphere.vmware.com, volumeHandle: vol-unclaimed}}}
- {<<: *pv, metadata: {name: pv-unrecorded}, spec: {<<: *pv-spec, csi: {driver: csi.vsphere.vmware.com, volumeHandle: vol-unrecorded}}}
- {<<: *pv, metadata: {name: pv-nfs}, spec: {<<: *pv-spec, csi: {driver: nfs.csi.k8s.io, volumeHandle: vol-data}}}

- &claim
  apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: &protected
    name: data
    namespace: shop
    labels: {cns.vmware.com/volume-ownership: vm-owned}
    finalizers: [volwarden.io/claim-protection]
  spec: &claim-spec
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: 1Gi}}
    storageClassName: gold
    volumeName: pv-data
- <<: *claim
  metadata: {<<: *protected, name: archive, labels: {cns.vmware.com/volume-ownership: retained-by-snapshot}}
  spec: {<<: *claim-spec, volumeName: pv-archive}
- {<<: *claim, metadata: {<<: *protected, name: scratch}, spec: {<<: *claim-spec, volumeName: pv-scratch}}
- <<: *claim
  metadata: {<<: *protected, name: spare, labels: {cns.vmware.com/volume-ownership: csi-owned}}
  spec: {<<: *claim-spec, volumeName: pv-spare}
# The record of claim unrecorded is missing, and that of claim restored is blank.
- {<<: *claim, metadata: {<<: *protected, name: unrecorded}, spec: {<<: *claim-spec, volumeName: pv-unrecorded}}
- {<<: *claim, metadata: {<<: *protected, name: restored}, spec: {<<: *claim-spec, volumeName: pv-restored}}
- {apiVersion: cns.vmware.com/v1alpha1, kind: CsiVolumeInfo, metadata: {name: csi-volume-info-vol-restored, namespace: shop}, spec: {volumeID: vol-restored, pvcName: restored, pvName: pv-restored}}
- {<<: *claim, metadata: {name: nfs, namespace: shop, finalizers: [example.com/other]}, spec: {<<: *claim-spec, volumeName: pv-nfs}}

- &info
  apiVersion: cns.vmware.com/v1alpha1
  kind: CsiVolumeInfo
  metadata: {name: csi-volume-info-vol-data, namespace: shop}
  spec: {volumeID: vol-data, pvcName: data, pvName: pv-data}
  status: {ownershipState: VM_MANAGED, vmName: db, vmInstanceUUID: 50010000-0000-4000-8000-000000000001, diskUUID: 6000c291}
- <<: *info
  metadata: {name: csi-volume-info-vol-logs, namespace: shop}
  spec: {volumeID: vol-logs, pvcName: logs, pvName: pv-logs}
  status: {ownershipState: TRANSFERRING_TO_CSI, vmName: db, diskUUID: 6000c292}
- <<: *info
  metadata: {name: csi-volume-info-vol-archive, namespace: shop}
  spec: {volumeID: vol-archive, pvcName: archive, pvName: pv-archive}
  status: {ownershipState: VM_MANAGED, diskUUID: 6000c293, retainedBy: {vmName: db, vmInstanceUUID: 50010000-0000-4000-8000-000000000001, snapshots: [db-monday]}}
- <<: *info
  metadata: {name: csi-volume-info-vol-scratch, namespace: shop}
  spec: {volumeID: vol-scratch, pvcName: scratch, pvName: pv-scratch}
  status: {ownershipState: VM_MANAGED, diskUUID: 6000c294, retainedBy: {vmName: leaving, vmInstanceUUID: "5004", snapshots: [last]}}
- <<: *info
  metadata: {name: csi-volume-info-vol-spare, namespace: shop}
  spec: {volumeID: vol-spare, pvcName: spare, pvName: pv-spare}
  status: {ownershipState: CSI_MANAGED, diskUUID: 6000c295}

- &class
  apiVersion: groupsnapshot.storage.k8s.io/v1
  kind: VolumeGroupSnapshotClass
  metadata: {name: vsphere, annotations: &default {groupsnapshot.storage.kubernetes.io/is-default-class: "true"}}
  driver: csi.vsphere.vmware.com
  deletionPolicy: Delete
- {<<: *class, metadata: {name: standby}}
- {<<: *class, metadata: {name: retaining}, deletionPolicy: Retain}
- {<<: *class, metadata: {name: invalid, annotations: *default, finalizers: [example.com/other]}, parameters: {speed: high}}

- apiVersion: groupsnapshot.storage.k8s.io/v1
  kind: VolumeGroupSnapshot
  metadata: {name: invalid, namespace: shop, finalizers: [example.com/other]}
  spec: {source: {selector: {matchExpressions: [{key: app, operator: Exists}]}}}

- apiVersion: volwarden.io/v1alpha1
  kind: GroupSnapshotSchedule
  metadata: {name: invalid, namespace: shop}
  spec: {schedule: nightly, selector: {}}

- &content
  apiVersion: groupsnapshot.storage.k8s.io/v1
  kind: VolumeGroupSnapshotContent
  metadata: {name: nightly}
  spec: &content-spec
    driver: csi.vsphere.vmware.com
    deletionPolicy: Delete
    volumeGroupSnapshotRef: {namespace: shop, name: nightly, uid: uid-1}
    source: {volumeHandles: [vol-a, vol-b]}
  status:
    volumeGroupSnapshotHandle: group-1
    readyToUse: true
    volumeSnapshotInfoList:
      - {volumeHandle: vol-a, snapshotHandle: vol-a+snap-1}
      - {volumeHandle: vol-b, snapshotHandle: vol-b+snap-2}
- {<<: *content, metadata: {name: pending}, status: {}}
- {<<: *content, metadata: {name: leaving, finalizers: [example.com/other], deletionTimestamp: *then}}
- {<<: *content, metadata: {name: ceph}, spec: &ceph {<<: *content-spec, driver: rbd.csi.ceph.com}}
- {<<: *content, metadata: {name: ceph-pending}, spec: *ceph, status: {}}
- <<: *content
  metadata: {name: invalid, finalizers: [example.com/other]}
  spec: {<<: *content-spec, source: {volumeHandles: [vol-z]}}
- <<: *content
  metadata: {name: imported}
  spec:
    <<: *content-spec
    volumeGroupSnapshotRef: {namespace: shop, name: imported}
    source: {groupSnapshotHandles: {volumeGroupSnapshotHandle: group-2, volumeSnapshotHandles: [vol-a+snap-3]}}
  status: {}

- apiVersion: snapshot.storage.k8s.io/v1
  kind: VolumeSnapshotContent
  metadata: {name: member}
  spec:
    driver: csi.vsphere.vmware.com
    deletionPolicy: Delete
    source: {volumeHandle: vol-a}
    volumeSnapshotRef: {namespace: shop, name: member}
  status: {snapshotHandle: vol-a+snap-1, volumeGroupSnapshotHandle: group-1}

- apiVersion: volwarden.io/v1alpha1
  kind: VolumeFreeze
  metadata: {name: nightly-1, finalizers: [example.com/other]}
  spec:
    nodeName: node-1
    step: Prepare
    request: {group: shop/nightly, content: nightly, contentUID: uid-nightly, attempt: 1, freeze: true, timeoutMillis: 30000, volumes: []}

# Claim books has a scheduled group, a snapshot of its own, and a retained group of another namespace.
- {<<: *claim, metadata: {name: books, namespace: shop}, spec: {<<: *claim-spec, volumeName: pv-books}}
- <<: *pv
  metadata: {name: pv-books}
  spec: {<<: *pv-spec, claimRef: {namespace: shop, name: books}, csi: {driver: csi.vsphere.vmware.com, volumeHandle: vol-books}}
- {<<: *pv, metadata: {name: pv-nfs-books}, spec: {<<: *pv-spec, csi: {driver: nfs.csi.k8s.io, volumeHandle: vol-books}}}
- apiVersion: groupsnapshot.storage.k8s.io/v1
  kind: VolumeGroupSnapshot
  metadata: {name: books-monday, namespace: shop, labels: {volwarden.io/schedule: books}}
  spec: {source: {volumeGroupSnapshotContentName: books-monday}}
- <<: *content
  metadata: {name: books-monday}
  spec:
    <<: *content-spec
    volumeGroupSnapshotRef: {namespace: shop, name: books-monday}
    source: {groupSnapshotHandles: {volumeGroupSnapshotHandle: group-4, volumeSnapshotHandles: [vol-books+snap-4]}}
  status: {}
- <<: *content
  metadata: {name: books-audit}
  spec:
    <<: *content-spec
    volumeGroupSnapshotRef: {namespace: bank, name: audit}
    source: {groupSnapshotHandles: {volumeGroupSnapshotHandle: group-5, volumeSnapshotHandles: [vol-books+snap-5]}}
  status: {}
- &single
  apiVersion: snapshot.storage.k8s.io/v1
  kind: VolumeSnapshotContent
  metadata: {name: books-member}
  spec: &single-spec
    driver: csi.vsphere.vmware.com
    deletionPolicy: Delete
    source: {snapshotHandle: vol-books+snap-4}
    volumeSnapshotRef: {namespace: shop, name: books-member}
- <<: *single
  metadata: {name: books-by-hand}
  spec: {<<: *single-spec, source: {snapshotHandle: vol-books+snap-6}, volumeSnapshotRef: {namespace: shop, name: by-hand}}
