vm-ownership-immutable:
  - name: a user turns ownership off
    target: VirtualMachine/db
    patch: &drain {metadata: {annotations: {vmoperator.vmware.com/vm-owned-volumes: "false"}}}
    denied: &annotation ["metadata.annotations[vmoperator.vmware.com/vm-owned-volumes]"]
  - name: a user turns ownership on for an existing VM
    target: VirtualMachine/legacy
    patch: &own {metadata: {annotations: {vmoperator.vmware.com/vm-owned-volumes: "true"}}}
    denied: *annotation
  - {name: a privileged user drains the VM, as: admin, target: VirtualMachine/db, patch: *drain}
  - {name: a revert brings the annotation, as: vm-operator, target: VirtualMachine/legacy, patch: *own}

vm-claim-held:
  - name: a VM gains a claim that another VM holds
    target: VirtualMachine/web
    patch: {spec: &with-data {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}
    denied: &first ["spec.volumes[0].persistentVolumeClaim.claimName"]
  - name: a new VM names that claim
    create: &vm
      apiVersion: vmoperator.vmware.com/v1alpha6
      kind: VirtualMachine
      metadata: {name: new, namespace: shop}
      spec: *with-data
    denied: *first
  - {name: so does one at v1alpha5, create: {<<: *vm, apiVersion: vmoperator.vmware.com/v1alpha5}, denied: *first}
  - {name: so does one at v1alpha4, create: {<<: *vm, apiVersion: vmoperator.vmware.com/v1alpha4}, denied: *first}
  - {name: so does one at v1alpha3, create: {<<: *vm, apiVersion: vmoperator.vmware.com/v1alpha3}, denied: *first}
  - {name: so does one at v1alpha2, create: {<<: *vm, apiVersion: vmoperator.vmware.com/v1alpha2}, denied: *first}
  - {name: so does one at v1alpha1, create: {<<: *vm, apiVersion: vmoperator.vmware.com/v1alpha1, spec: {<<: *with-data, className: small, imageName: linux}}, denied: *first}
  - name: an entry's claim changes to a retained one, and a detaching one is added
    as: admin
    target: VirtualMachine/legacy
    patch:
      spec:
        volumes:
          - {name: data, persistentVolumeClaim: {claimName: archive}}
          - {name: logs, persistentVolumeClaim: {claimName: logs}}
    denied: ["spec.volumes[0].persistentVolumeClaim.claimName", "spec.volumes[1].persistentVolumeClaim.claimName"]
  - name: a VM gains a claim that is in CNS
    target: VirtualMachine/web
    patch: &add-spare {spec: {volumes: [{name: spare, persistentVolumeClaim: {claimName: spare}}]}}
  - name: a VM takes back the claim that it retains
    target: VirtualMachine/db
    patch: {spec: {volumes: [{name: archive, persistentVolumeClaim: {claimName: archive}}]}}
  - {name: a claim of that name in another namespace is another claim, target: VirtualMachine/ledger, patch: {spec: *with-data}}
  - {name: an already invalid VM loses its finalizers, target: VirtualMachine/legacy, patch: &release {metadata: {finalizers: null}}}

vm-claim-repeated:
  - name: a VM lists one claim twice
    target: VirtualMachine/web
    patch: &twice {spec: {volumes: [{name: a, persistentVolumeClaim: {claimName: spare}}, {name: b, persistentVolumeClaim: {claimName: spare}}]}}
    denied: ["spec.volumes[1].persistentVolumeClaim.claimName"]
  - {name: a VM lists it once, target: VirtualMachine/web, patch: *add-spare}
  - {name: a revert is not held up, as: vm-operator, target: VirtualMachine/web, patch: *twice}

vm-volumes-during-snapshot:
  - {name: a VM gains a volume while a snapshot of it is being taken, target: VirtualMachine/batch, patch: *add-spare, denied: [spec.volumes]}
  - {name: a VM whose snapshot has failed gains a volume, target: VirtualMachine/web, patch: *add-spare}
  - {name: created and terminating snapshots do not count, target: VirtualMachine/db, patch: {spec: {volumes: null}}}
  - {name: a VM that does not own its volumes is free, target: VirtualMachine/legacy, patch: *add-spare}
  - {name: other fields are free, target: VirtualMachine/batch, patch: {spec: {className: large}}}
  - {name: VM Operator is exempt, as: vm-operator, target: VirtualMachine/batch, patch: *add-spare}

vm-revert-target-deleting:
  - name: a revert to a snapshot that is being deleted
    target: VirtualMachine/db
    patch: {spec: {currentSnapshotName: db-sunday}}
    denied: [spec.currentSnapshotName]
  - {name: a revert to a live snapshot, target: VirtualMachine/db, patch: {spec: {currentSnapshotName: db-monday}}}
  - {name: a missing snapshot is VM Operator's to report, target: VirtualMachine/db, patch: {spec: {currentSnapshotName: none}}}

attachment-vm:
  - name: an attachment names a VM of another namespace
    create: &attachment
      apiVersion: cns.vmware.com/v1alpha1
      kind: CnsNodeVMBatchAttachment
      metadata: {name: web, namespace: shop}
      spec: {instanceUUID: 5003-ledger}
    denied: [spec.instanceUUID]
  - {name: capitals do not disguise it, create: {<<: *attachment, spec: {instanceUUID: 5003-LEDGER}}, denied: [spec.instanceUUID]}
  - name: even VM Operator cannot move an attachment to another VM
    as: vm-operator
    target: CnsNodeVMBatchAttachment/db
    patch: {spec: {instanceUUID: 50020000-0000-4000-8000-000000000002}}
    denied: [spec.instanceUUID]
  - {name: an attachment names a VM of its own namespace, create: {<<: *attachment, spec: {instanceUUID: 50020000-0000-4000-8000-000000000002}}}
  - {name: a VM that is not known yet passes, create: {<<: *attachment, spec: {instanceUUID: 5009-new}}}

attachment-volumes:
  - name: a claim moves to another slot
    target: CnsNodeVMBatchAttachment/db
    patch: &move
      spec:
        volumes:
          - name: data
            persistentVolumeClaim: &moved
              {claimName: data, diskMode: persistent, sharingMode: sharingNone, controllerKey: 1000, unitNumber: 2}
    denied: ["spec.volumes[0].persistentVolumeClaim.unitNumber"]
  - name: a renamed entry changes its claim's modes
    target: CnsNodeVMBatchAttachment/db
    patch:
      spec:
        volumes:
          - name: renamed
            persistentVolumeClaim: {<<: *moved, unitNumber: 1, diskMode: independent_persistent, sharingMode: sharingMultiWriter}
    denied: ["spec.volumes[0].persistentVolumeClaim.diskMode", "spec.volumes[0].persistentVolumeClaim.sharingMode"]
  - name: even VM Operator cannot list a claim and a slot twice
    as: vm-operator
    target: CnsNodeVMBatchAttachment/db
    patch: {spec: {volumes: [{name: a, persistentVolumeClaim: *moved}, {name: b, persistentVolumeClaim: *moved}]}}
    denied: ["spec.volumes[1].persistentVolumeClaim.claimName", "spec.volumes[1].persistentVolumeClaim.unitNumber"]
  - name: an entry changes its claim and its slot together
    target: CnsNodeVMBatchAttachment/db
    patch: {spec: {volumes: [{name: data, persistentVolumeClaim: {<<: *moved, claimName: spare}}]}}
  - {name: VM Operator moves a claim, as: vm-operator, target: CnsNodeVMBatchAttachment/db, patch: *move}
  - {name: an already invalid attachment loses its finalizers, target: CnsNodeVMBatchAttachment/invalid, patch: *release}

volume-info-writer:
  - name: a user changes a disk's path
    target: &info CsiVolumeInfo/csi-volume-info-vol-data
    status: &forge {diskPath: "[ds1] bank/ledger.vmdk"}
    denied: [status]
    whenDown: refused
  - name: a user creates a record
    create:
      apiVersion: cns.vmware.com/v1alpha1
      kind: CsiVolumeInfo
      metadata: {name: csi-volume-info-vol-x, namespace: shop}
      spec: {volumeID: vol-x, pvcName: x, pvName: x}
    denied: &whole [(the whole object)]
    whenDown: refused
  - {name: VM Operator edits one, as: vm-operator, target: *info, patch: {spec: {pvcName: x}}, denied: *whole, whenDown: refused}
  - {name: a user deletes one, target: *info, delete: true, denied: *whole, whenDown: refused}
  - name: a privileged user answers for a lost disk
    as: admin
    target: *info
    patch: {metadata: {annotations: {volwarden.io/resolve: abandon}}}
    whenDown: refused
  - {name: the reconciler writes the status, as: reconciler, target: *info, status: *forge}
  - {name: the garbage collector deletes one, as: garbage-collector, target: *info, delete: true}
  - {name: a namespace's deletion deletes one, as: namespace-controller, target: *info, delete: true}

claim-held:
  - name: a claim grows while a VM holds it
    target: PersistentVolumeClaim/data
    patch: &grow {spec: {resources: {requests: {storage: 2Gi}}}}
    denied: [spec.resources.requests.storage]
  - name: a snapshot of a held claim
    create: &snapshot
      apiVersion: snapshot.storage.k8s.io/v1
      kind: VolumeSnapshot
      metadata: {name: new, namespace: shop}
      spec: {source: {persistentVolumeClaimName: data}}
    denied: [spec.source.persistentVolumeClaimName]
  - {name: deleting a held claim's PV, as: admin, target: PersistentVolume/pv-data, delete: true, denied: [spec.csi.volumeHandle]}
  - {name: deleting a retained claim, as: admin, target: PersistentVolumeClaim/archive, delete: true, denied: [metadata.name]}
  - {name: deleting an attached claim, target: PersistentVolumeClaim/data, delete: true, warned: [metadata.name]}
  - {name: deleting a claim that a terminating VM retains, target: PersistentVolumeClaim/scratch, delete: true, warned: [metadata.name]}
  - {name: a marked claim with no record grows, target: PersistentVolumeClaim/unrecorded, patch: *grow, denied: [spec.resources.requests.storage]}
  - {name: deleting a marked PV with no record and no claim, target: PersistentVolume/pv-unclaimed, delete: true, warned: [spec.csi.volumeHandle]}
  - name: a Pod names a held claim
    create:
      apiVersion: v1
      kind: Pod
      metadata: {name: new, namespace: shop}
      spec:
        containers: [{name: app, image: app}]
        volumes: [{name: spare, persistentVolumeClaim: {claimName: spare}}, {name: data, persistentVolumeClaim: {claimName: data}}]
    warned: ["spec.volumes[1].persistentVolumeClaim.claimName"]
  - {name: a claim that is in CNS grows, target: PersistentVolumeClaim/spare, patch: *grow}
  - {name: a snapshot of a claim that is in CNS, create: {<<: *snapshot, spec: {source: {persistentVolumeClaimName: spare}}}}
  - name: a group's member names a claim that has since left CNS
    create: {<<: *snapshot, metadata: {name: new, namespace: shop, finalizers: [snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection]}}
  - {name: a held claim gains a label, target: PersistentVolumeClaim/data, patch: {metadata: {labels: {app: db}}}}
  - {name: deleting a PV that is in CNS, target: PersistentVolume/pv-spare, delete: true}
  - {name: deleting another driver's PV with the same handle, target: PersistentVolume/pv-nfs, delete: true}
  - {name: another driver's claim loses its finalizers, target: PersistentVolumeClaim/nfs, patch: *release}
  - {name: a namespace's deletion deletes a retained claim, as: namespace-controller, target: PersistentVolumeClaim/archive, delete: true}

markers-protected:
  - {name: a held claim loses its finalizer, target: PersistentVolumeClaim/data, patch: *release, denied: &finalizers [metadata.finalizers]}
  - name: a retained claim loses its label
    target: PersistentVolumeClaim/archive
    patch: &unlabel {metadata: {labels: null}}
    denied: ["metadata.labels[cns.vmware.com/volume-ownership]"]
  - {name: a claim whose record is missing loses its finalizer, target: PersistentVolumeClaim/unrecorded, patch: *release, denied: *finalizers}
  - {name: so does one whose record is blank, target: PersistentVolumeClaim/restored, patch: *release, denied: *finalizers}
  - {name: a VM with disks loses its finalizer, target: VirtualMachine/db, patch: *release, denied: *finalizers}
  - {name: so does its attachment, target: CnsNodeVMBatchAttachment/db, patch: *release, denied: *finalizers}
  - {name: so does a snapshot that retains a disk, target: VirtualMachineSnapshot/db-monday, patch: *release, denied: *finalizers}
  - {name: a claim that is back in CNS loses its finalizer, target: PersistentVolumeClaim/spare, patch: *release}
  - {name: it loses its label, target: PersistentVolumeClaim/spare, patch: *unlabel}
  - {name: a VM with no disks loses its finalizer, target: VirtualMachine/web, patch: *release}
  - {name: so does a snapshot that retains none, target: VirtualMachineSnapshot/db-tuesday, patch: *release}
  - name: a privileged user removes a claim's finalizer
    as: admin
    target: PersistentVolumeClaim/data
    patch: *release
    warned: *finalizers
    results: {}
  - {name: and an attachment's, as: admin, target: CnsNodeVMBatchAttachment/db, patch: *release, warned: *finalizers, results: {}}
  - name: a privileged user gives a VM's disks up
    as: admin
    target: VirtualMachine/db
    patch: {metadata: {annotations: {delete.check.vmoperator.vmware.com/volwarden: null, volwarden.io/give-up-disks: uid-db}}}
    warned: ["metadata.annotations[volwarden.io/give-up-disks]"]
    whenDown: refused
    results:
      annotations: {vmoperator.vmware.com/vm-owned-volumes: "true", volwarden.io/give-up-disks: uid-db}
      finalizers: [volwarden.io/vm-protection]
  - {name: the reconciler removes the finalizer, as: reconciler, target: VirtualMachine/db, patch: *release}
