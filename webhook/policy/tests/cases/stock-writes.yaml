# Every kind of write that external-snapshotter's controller and sidecar make, in the order of a
# group's life. Unlike the other cases, each builds on those before it.
stock:
  - name: a user asks for a group
    create:
      apiVersion: groupsnapshot.storage.k8s.io/v1
      kind: VolumeGroupSnapshot
      metadata: {name: stock, namespace: shop}
      spec: {source: {selector: {matchLabels: {app: db}}}}
  - &group {name: the default class is filled in, as: snapshot-controller, target: VolumeGroupSnapshot/stock, patch: {spec: {volumeGroupSnapshotClassName: vsphere}}}
  - &group-status {name: an error comes before any binding, as: snapshot-controller, target: VolumeGroupSnapshot/stock, status: {readyToUse: false, error: &error {message: failed, time: "2026-01-01T00:00:00Z"}}}
  - name: the content is created
    as: snapshot-controller
    create: &new-content
      apiVersion: groupsnapshot.storage.k8s.io/v1
      kind: VolumeGroupSnapshotContent
      metadata: {name: stock}
      spec: &spec
        driver: csi.vsphere.vmware.com
        deletionPolicy: Delete
        volumeGroupSnapshotClassName: vsphere
        volumeGroupSnapshotRef: {kind: VolumeGroupSnapshot, namespace: shop, name: stock, uid: uid-stock}
        source: {volumeHandles: [vol-data]}
  - {<<: *group-status, name: the group is bound, status: {boundVolumeGroupSnapshotContentName: stock, error: null}}
  - <<: *group
    name: the group gets its finalizer
    patch: {metadata: {finalizers: [groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection]}}
  - &content
    name: the content gets its finalizer
    as: snapshot-controller
    target: VolumeGroupSnapshotContent/stock
    patch: {metadata: {finalizers: [groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection]}}

  - {<<: *content, name: the sidecar starts, as: sidecar, patch: {metadata: {annotations: {groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created: "yes"}}}}
  - &content-status {name: the sidecar reports only an error, as: sidecar, target: VolumeGroupSnapshotContent/stock, status: {readyToUse: false, error: *error}}
  - <<: *content-status
    name: the sidecar publishes after the error
    status: {volumeGroupSnapshotHandle: group-stock, error: null, volumeSnapshotInfoList: [{volumeHandle: vol-data, snapshotHandle: vol-data+snap}]}
  - {<<: *content-status, name: the content becomes ready, status: {readyToUse: true}}
  - {<<: *content-status, name: and not ready, status: {readyToUse: false}}
  - {<<: *content, name: the sidecar ends, as: sidecar, patch: {metadata: {annotations: null}}}

  # The controller repeats these on every pass until the group is ready.
  - &make-content
    name: a member content is created with no class and no uid
    as: snapshot-controller
    create:
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshotContent
      metadata: {name: stock, annotations: {groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle: group-stock}}
      spec:
        driver: csi.vsphere.vmware.com
        deletionPolicy: Delete
        source: {volumeHandle: vol-data}
        sourceVolumeMode: Filesystem
        volumeSnapshotRef: {kind: VolumeSnapshot, namespace: shop, name: stock}
  - &make-member
    name: a member is created for a claim that a VM holds by now
    as: snapshot-controller
    create: &new-member
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshot
      metadata: &member-meta {name: stock, namespace: shop, finalizers: [snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection]}
      spec: {source: {persistentVolumeClaimName: data}}
  - &member-content
    name: the member content is bound
    as: snapshot-controller
    target: VolumeSnapshotContent/stock
    patch:
      metadata: {finalizers: [snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection]}
      spec: {volumeSnapshotRef: {uid: uid-member}}
  - &member-status
    name: the member's status is reset
    as: snapshot-controller
    target: VolumeSnapshot/stock
    status: {boundVolumeSnapshotContentName: stock, readyToUse: null, volumeGroupSnapshotName: null}
  - &member-content-status
    name: the member content's status is reset to its handles
    as: snapshot-controller
    target: VolumeSnapshotContent/stock
    status: {snapshotHandle: vol-data+snap, volumeGroupSnapshotHandle: group-stock, readyToUse: null, restoreSize: null, creationTime: null}
  - {<<: *member-content-status, name: the sidecar fills in the rest, as: sidecar, status: {readyToUse: true, restoreSize: 1024, creationTime: 1}}
  - {<<: *member-status, name: the member learns its group, status: {volumeGroupSnapshotName: stock, readyToUse: true}}
  - *make-content
  - *make-member
  - *member-content
  - *member-status
  - *member-content-status
  - <<: *make-member
    name: a member is created for a volume with no claim
    create: {<<: *new-member, metadata: {<<: *member-meta, name: stock-unclaimed}, spec: {source: {persistentVolumeClaimName: ""}}}
  - &member
    name: the member gains a finalizer and an owner
    as: snapshot-controller
    target: VolumeSnapshot/stock
    patch:
      metadata:
        finalizers: [snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection, snapshot.storage.kubernetes.io/volumesnapshot-bound-protection]
        ownerReferences: [{apiVersion: example.com/v1, kind: VolumeGroupSnapshot, name: stock, uid: uid-stock}]
  - {<<: *group-status, name: the group is ready, status: {readyToUse: true, creationTime: "2026-01-01T00:00:00Z"}}
  - {<<: *group-status, name: and no longer ready, status: {readyToUse: false}}

  - name: an administrator imports a content
    create:
      <<: *new-content
      metadata: {name: stock-imported}
      spec:
        driver: csi.vsphere.vmware.com
        deletionPolicy: Retain
        volumeGroupSnapshotRef: {namespace: shop, name: stock-imported}
        source: {groupSnapshotHandles: {volumeGroupSnapshotHandle: group-old, volumeSnapshotHandles: [vol-a+old]}}
  - &bind
    <<: *content
    name: the imported content is bound
    target: VolumeGroupSnapshotContent/stock-imported
    patch: {spec: {volumeGroupSnapshotRef: {uid: uid-imported}, volumeGroupSnapshotClassName: vsphere}}
    crdMayRefuse: true
  - *bind

  - {name: the user deletes the group, target: VolumeGroupSnapshot/stock, delete: true}
  - {<<: *content, name: the content is marked, patch: {metadata: {annotations: {groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted: "yes"}}}}
  - &delete {name: the content is deleted, as: snapshot-controller, target: VolumeGroupSnapshotContent/stock, delete: true}
  - *delete
  - {<<: *delete, name: the member is deleted while its group exists, target: VolumeSnapshot/stock}
  - {<<: *content-status, name: the sidecar clears the status but for the list, status: {volumeGroupSnapshotHandle: null, readyToUse: null}}
  - {<<: *content, name: the sidecar releases the content, as: sidecar, patch: &release {metadata: {finalizers: null}}}
  - {<<: *group, name: the group is released, patch: *release}
  - {<<: *member-content, name: the member content is marked, patch: {metadata: {annotations: {snapshot.storage.kubernetes.io/volumesnapshot-being-deleted: "yes"}}}}
  - {<<: *delete, name: the member content is deleted, target: VolumeSnapshotContent/stock}
  - {<<: *member-content, name: the sidecar releases the member content, as: sidecar, patch: *release}
  - {<<: *member, name: the garbage collector orphans the member, as: garbage-collector, patch: {metadata: {ownerReferences: null}}}
  - {<<: *member, name: the member is released, patch: *release}
  - {<<: *delete, name: the garbage collector deletes a content, as: garbage-collector, target: VolumeGroupSnapshotContent/stock-imported}
