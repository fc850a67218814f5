claim-has-snapshots:
  - name: a claim grows whose volume has snapshots
    target: PersistentVolumeClaim/books
    patch: &grow {spec: {resources: {requests: {storage: 2Gi}}}}
    warned: [spec.resources.requests.storage]
  - {name: a claim grows whose volume has none, target: PersistentVolumeClaim/spare, patch: *grow}
  - {name: a claim with snapshots gains a label, target: PersistentVolumeClaim/books, patch: {metadata: {labels: {app: db}}}}
  - {name: a claim with snapshots is deleted, target: PersistentVolumeClaim/books, delete: true}

volume-has-groups:
  - name: deleting a PV whose volume carries groups
    target: PersistentVolume/pv-books
    delete: true
    warned: &handle [spec.csi.volumeHandle]
  - {name: a privileged user deletes that PV, as: admin, target: PersistentVolume/pv-books, delete: true, warned: *handle}
  - {name: deleting a PV whose volume carries none, target: PersistentVolume/pv-spare, delete: true}
  - {name: deleting another driver's PV with the same handle, target: PersistentVolume/pv-nfs-books, delete: true}
