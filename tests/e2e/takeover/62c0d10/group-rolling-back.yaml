apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotContent
metadata:
  name: groupsnapcontent-${groupUID}
  labels:
    volwarden.io/attempt: '2'
  annotations:
    groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-created: 'yes'
  finalizers:
  - groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection
