apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotContent
metadata:
  name: groupsnapcontent-${groupUID}
  labels:
    volwarden.io/attempt: '1'
    volwarden.io/attempt-state: published
  annotations:
    volwarden.io/skew: 13ms
  finalizers:
  - groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection
status:
  creationTime: ${time}
  readyToUse: true
  volumeGroupSnapshotHandle: groupsnapshot-${groupUID}
  volumeSnapshotInfoList:
  - creationTime: 1798554616584995433
    readyToUse: true
    restoreSize: 1073741824
    snapshotHandle: ${volume0}+${snapshot0}
    volumeHandle: ${volume0}
  - creationTime: 1798554616597610698
    readyToUse: true
    restoreSize: 1073741824
    snapshotHandle: ${volume1}+${snapshot1}
    volumeHandle: ${volume1}
