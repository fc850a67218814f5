group-pairs-immutable:
  - &tampering
    name: a published snapshot handle changes
    target: VolumeGroupSnapshotContent/nightly
    status:
      volumeSnapshotInfoList:
        - &a {volumeHandle: vol-a, snapshotHandle: vol-a+snap-1}
        - {volumeHandle: vol-b, snapshotHandle: vol-b+snap-9}
    denied: [status.volumeSnapshotInfoList]
    whenDown: refused
  - {<<: *tampering, name: a privileged user is no exception, as: admin}
  - {<<: *tampering, name: nor is another driver, target: VolumeGroupSnapshotContent/ceph}
  - {<<: *tampering, name: nor is a terminating content, target: VolumeGroupSnapshotContent/leaving}
  - <<: *tampering
    name: a volume handle changes
    status: {volumeSnapshotInfoList: [*a, {volumeHandle: vol-c, snapshotHandle: vol-b+snap-2}]}
  - <<: *tampering
    name: two snapshot handles are swapped
    status:
      volumeSnapshotInfoList:
        - {volumeHandle: vol-a, snapshotHandle: vol-b+snap-2}
        - {volumeHandle: vol-b, snapshotHandle: vol-a+snap-1}
  - <<: *tampering
    name: an entry is added
    status:
      volumeSnapshotInfoList:
        - *a
        - &b {volumeHandle: vol-b, snapshotHandle: vol-b+snap-2}
        - &c {volumeHandle: vol-c, snapshotHandle: vol-c+snap-3}
  - {<<: *tampering, name: an entry is dropped, status: {volumeSnapshotInfoList: [*a]}}
  - {<<: *tampering, name: an entry is duplicated, status: {volumeSnapshotInfoList: [*a, *b, *a]}}
  - {<<: *tampering, name: the list is emptied, status: {volumeSnapshotInfoList: []}}
  - {<<: *tampering, name: the list is removed, status: {volumeSnapshotInfoList: null}}
  - {<<: *tampering, name: the whole status is removed, target: VolumeGroupSnapshotContent/leaving, status: null}
  - &annotating
    name: the conversion annotation names other snapshots
    target: VolumeGroupSnapshotContent/nightly
    patch: &plant
      metadata:
        annotations:
          groupsnapshot.storage.kubernetes.io/volume-snapshot-info-list: '[{"volumeHandle": "vol-a", "snapshotHandle": "vol-a+snap-9"}]'
    denied: &annotation ["metadata.annotations[groupsnapshot.storage.kubernetes.io/volume-snapshot-info-list]"]
    whenDown: refused
  - <<: *annotating
    name: the conversion annotation is not a list
    patch: {metadata: {annotations: {groupsnapshot.storage.kubernetes.io/volume-snapshot-info-list: "{}"}}}
  - name: the entries change order, and gain a size
    target: VolumeGroupSnapshotContent/nightly
    status: {volumeSnapshotInfoList: [{<<: *b, restoreSize: 1073741824}, *a]}
  - {name: readiness changes, target: VolumeGroupSnapshotContent/nightly, status: {readyToUse: false}}
  - {name: the deletion policy changes, target: VolumeGroupSnapshotContent/nightly, patch: {spec: {deletionPolicy: Retain}}}
  - {name: an already invalid content loses its finalizers, target: VolumeGroupSnapshotContent/invalid, patch: &release {metadata: {finalizers: null}}}

group-pairs-valid:
  - &publishing
    name: a list leaves a source volume out
    target: VolumeGroupSnapshotContent/pending
    status: {volumeSnapshotInfoList: [*a]}
    denied: [status.volumeSnapshotInfoList]
  - {<<: *publishing, name: a list has a stranger, status: {volumeSnapshotInfoList: [*a, *b, *c]}, denied: &third ["status.volumeSnapshotInfoList[2]"]}
  - {<<: *publishing, name: a list has a volume twice, status: {volumeSnapshotInfoList: [*a, *b, *a]}, denied: *third}
  - <<: *publishing
    name: handles are empty, or of another volume
    status: {volumeSnapshotInfoList: [{<<: *a, snapshotHandle: ""}, {<<: *b, snapshotHandle: vol-a+snap-2}]}
    denied: ["status.volumeSnapshotInfoList[0]", "status.volumeSnapshotInfoList[1]"]
  - {name: a list comes by the conversion annotation, target: VolumeGroupSnapshotContent/pending, patch: *plant, denied: *annotation}
  - <<: *publishing
    name: a pre-provisioned content lists another snapshot
    target: VolumeGroupSnapshotContent/imported
    denied: ["status.volumeSnapshotInfoList[0]", status.volumeSnapshotInfoList]
  - {name: a group is ready with no list, target: VolumeGroupSnapshotContent/pending, status: {readyToUse: true}, warned: [status.readyToUse]}
  - name: the whole list is published
    target: VolumeGroupSnapshotContent/pending
    status: {volumeGroupSnapshotHandle: group-3, readyToUse: true, volumeSnapshotInfoList: [*a, *b]}
  - {name: another driver publishes what it likes, target: VolumeGroupSnapshotContent/ceph-pending, status: {volumeSnapshotInfoList: [*c]}}
  - {name: a pre-provisioned content needs no list, target: VolumeGroupSnapshotContent/imported, status: {readyToUse: true}}
  - name: it may list its own snapshots
    target: VolumeGroupSnapshotContent/imported
    status: {volumeSnapshotInfoList: [{volumeHandle: vol-a, snapshotHandle: vol-a+snap-3}]}

group-identity-immutable:
  - name: a live content loses its group handle
    target: VolumeGroupSnapshotContent/nightly
    status: &clear {volumeGroupSnapshotHandle: null}
    denied: &handle [status.volumeGroupSnapshotHandle]
  - name: a terminating content's group handle changes
    target: VolumeGroupSnapshotContent/leaving
    status: &rename {volumeGroupSnapshotHandle: group-9}
    denied: *handle
    crdMayRefuse: true
  - {name: a member loses its group handle and would be deleted twice, target: VolumeSnapshotContent/member, status: *clear, denied: *handle}
  - {name: a member's group handle changes, target: VolumeSnapshotContent/member, status: *rename, denied: *handle}
  - &editing
    name: the driver changes
    target: VolumeGroupSnapshotContent/ceph
    patch: {spec: {driver: csi.vsphere.vmware.com}}
    denied: [spec.driver]
    crdMayRefuse: true
  - {<<: *editing, name: the source changes, patch: {spec: {source: {volumeHandles: [vol-a]}}}, denied: [spec.source]}
  - <<: *editing
    name: the reference moves
    patch: {spec: {volumeGroupSnapshotRef: {namespace: bank, name: mine, uid: uid-2}}}
    denied: [spec.volumeGroupSnapshotRef.namespace, spec.volumeGroupSnapshotRef.name, spec.volumeGroupSnapshotRef.uid]
  - {<<: *editing, name: the reference loses its uid, patch: {spec: {volumeGroupSnapshotRef: {uid: null}}}, denied: [spec.volumeGroupSnapshotRef.uid]}
  - {name: a terminating content loses its group handle, target: VolumeGroupSnapshotContent/leaving, status: *clear}
  # Upstream's v1alpha1 CRD freezes the whole reference, which is why such a group never binds there.
  - name: a pre-provisioned content is bound
    target: VolumeGroupSnapshotContent/imported
    patch: {spec: {volumeGroupSnapshotRef: {uid: uid-3}}}
    crdMayRefuse: true
  - {name: a member becomes ready, target: VolumeSnapshotContent/member, status: {readyToUse: true}}

# These need a CRD that serves v1beta1 beside v1beta2.
group-lossy-version:
  - &lossy
    name: a label is added through v1beta1
    target: VolumeGroupSnapshotContent/nightly
    version: v1beta1
    patch: &label {metadata: {labels: {team: shop}}}
    denied: [apiVersion]
    whenDown: refused
  - {<<: *lossy, name: another driver's content is no exception, target: VolumeGroupSnapshotContent/ceph}
  - {name: a status write through v1beta1, target: VolumeGroupSnapshotContent/nightly, version: v1beta1, status: {readyToUse: false}, denied: [apiVersion], whenDown: refused}
  - {name: a delete through v1beta1, target: VolumeGroupSnapshotContent/nightly, version: v1beta1, delete: true, denied: [apiVersion], whenDown: refused}
  - {name: a terminating content loses its finalizers through v1beta1, target: VolumeGroupSnapshotContent/leaving, version: v1beta1, patch: *release, warned: [apiVersion]}
  - {name: a label is added through v1, target: VolumeGroupSnapshotContent/nightly, version: v1, patch: *label}
  - {name: or through v1beta2, target: VolumeGroupSnapshotContent/nightly, version: v1beta2, patch: *label}
  - {name: a content with no list has nothing to lose, target: VolumeGroupSnapshotContent/pending, version: v1beta1, patch: *label, whenDown: refused}

group-selector:
  - name: a group selects by expression
    create: &group
      apiVersion: groupsnapshot.storage.k8s.io/v1
      kind: VolumeGroupSnapshot
      metadata: {name: nightly, namespace: shop}
      spec: {source: {selector: {matchExpressions: &expressions [{key: app, operator: In, values: [db]}]}}}
    denied: [spec.source.selector.matchExpressions]
  - name: labels beside the expression do not help
    create: {<<: *group, spec: {source: {selector: {matchLabels: {tier: gold}, matchExpressions: *expressions}}}}
    denied: [spec.source.selector.matchExpressions]
  - {name: an empty selector, create: {<<: *group, spec: {source: {selector: {}}}}, denied: [spec.source.selector]}
  - {name: a group selects by label, create: {<<: *group, spec: {source: {selector: {matchLabels: {app: db}}}}}}
  - {name: a pre-provisioned group has no selector, create: {<<: *group, spec: {source: {volumeGroupSnapshotContentName: imported}}}}
  - {name: an already invalid group loses its finalizers, target: VolumeGroupSnapshot/invalid, patch: *release}

group-class:
  - name: a class has a misspelt parameter
    create: &class
      apiVersion: groupsnapshot.storage.k8s.io/v1
      kind: VolumeGroupSnapshotClass
      metadata: {name: online}
      driver: csi.vsphere.vmware.com
      deletionPolicy: Delete
      parameters: {consistancy: per-volume}
    denied: ["parameters[consistancy]"]
  - name: each bad parameter is named
    create: {<<: *class, parameters: {consistency: group, csi.storage.k8s.io/fstype: xfs, deadline: soon}}
    denied: ["parameters[consistency]", "parameters[csi.storage.k8s.io/fstype]", "parameters[deadline]"]
  - name: a second default is created
    create: {<<: *class, parameters: {}, metadata: &default {name: online, annotations: &is-default {groupsnapshot.storage.kubernetes.io/is-default-class: "true"}}}
    denied: &second ["metadata.annotations[groupsnapshot.storage.kubernetes.io/is-default-class]"]
  - {name: a class becomes a second default, target: VolumeGroupSnapshotClass/standby, patch: {metadata: {annotations: *is-default}}, denied: *second}
  - {name: a class has the driver's parameters, create: {<<: *class, parameters: {consistency: per-volume, deadline: 10m}}}
  - {name: a class freezes for as long as it may, create: {<<: *class, parameters: {consistency: frozen, freezeTimeout: 5m}}}
  - {name: a class freezes for longer, create: {<<: *class, parameters: {consistency: frozen, freezeTimeout: 301s}}, denied: &timeout ["parameters[freezeTimeout]"]}
  - {name: a class freezes for no time, create: {<<: *class, parameters: {consistency: frozen, freezeTimeout: 0s}}, denied: *timeout}
  - {name: a freezeTimeout has no unit, create: {<<: *class, parameters: {consistency: frozen, freezeTimeout: "30"}}, denied: *timeout}
  - name: a class names a secret
    create:
      <<: *class
      parameters: {csi.storage.k8s.io/group-snapshotter-secret-name: a, csi.storage.k8s.io/group-snapshotter-secret-namespace: b}
  - {name: another driver has its own default and parameters, create: {<<: *class, metadata: *default, driver: rbd.csi.ceph.com}}
  - {name: an already invalid class loses its finalizers, target: VolumeGroupSnapshotClass/invalid, patch: *release}
