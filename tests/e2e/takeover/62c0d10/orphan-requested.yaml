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
    digest: 294b5a82494c3167
  datastore: datastore1
  fileShare: false
  firstSeen: ${time}
  lastClaim: ${namespace}/orphan-requested
  lastPersistentVolume:
    accessModes:
    - ReadWriteOnce
    fsType: ext4
    name: pvc-55b681f8-5892-4327-8642-ec85ffb77fcd
    volumeMode: Filesystem
  message: no PersistentVolume names this volume; take it back with `kubectl volwarden orphans pv ${volume}`, or set spec.unregister to remove it from CNS and keep its disk
  path: ${path}
  size: 1Gi
  sizeBytes: 1073741824
  state: Registered
  vcenter: ${vcenter}
  volumeName: pvc-55b681f8-5892-4327-8642-ec85ffb77fcd
