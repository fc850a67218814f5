apiVersion: volwarden.io/v1alpha1
kind: OrphanVolume
metadata:
  name: ${volume}
spec:
  unregister: false
  volumeID: ${volume}
status:
  cnsMetadata:
    changes: 0
    digest: 55a7912d2382cb78
  datastore: datastore1
  fileShare: false
  firstSeen: ${time}
  lastClaim: ${namespace}/orphan-registered
  lastPersistentVolume:
    accessModes:
    - ReadWriteOnce
    fsType: ext4
    name: pvc-8c276e91-275c-431a-bb4e-60f5df053397
    volumeMode: Filesystem
  message: no PersistentVolume names this volume; take it back with `kubectl volwarden orphans pv ${volume}`, or set spec.unregister to remove it from CNS and keep its disk
  path: ${path}
  size: 1Gi
  sizeBytes: 1073741824
  state: Registered
  vcenter: ${vcenter}
  volumeName: pvc-8c276e91-275c-431a-bb4e-60f5df053397
