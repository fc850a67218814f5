apiVersion: volwarden.io/v1alpha1
kind: OrphanVolume
metadata:
  name: ${volume}
spec:
  unregister: true
  volumeID: ${volume}
status:
  cnsMetadata:
    changes: 0
    digest: 4a77674f3f13386c
  datastore: datastore1
  fileShare: false
  firstSeen: ${time}
  lastClaim: ${namespace}/orphan-unregistered
  lastPersistentVolume:
    accessModes:
    - ReadWriteOnce
    fsType: ext4
    name: pvc-3442b3bb-e0cf-408e-b7db-e9cad24166dc
    volumeMode: Filesystem
  message: it has left CNS, but its disk still fills the datastore; delete the disk in vCenter, or take it back with `kubectl volwarden orphans pv`
  path: ${path}
  size: 1Gi
  sizeBytes: 1073741824
  state: Unregistered
  unregisteredAt: ${time}
  vcenter: ${vcenter}
  volumeName: pvc-3442b3bb-e0cf-408e-b7db-e9cad24166dc
