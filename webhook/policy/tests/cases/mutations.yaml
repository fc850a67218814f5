mutation:
  - name: a new VM owns its volumes
    create: &vm
      apiVersion: vmoperator.vmware.com/v1alpha6
      kind: VirtualMachine
      metadata: {name: new, namespace: shop}
      spec: {className: small}
    results: &owned
      annotations: {vmoperator.vmware.com/vm-owned-volumes: "true"}
      finalizers: [volwarden.io/vm-protection]
  - name: a new VM keeps its other markers
    create: {<<: *vm, metadata: {name: new, namespace: shop, annotations: {note: kept}, finalizers: [example.com/other]}}
    results:
      annotations: {vmoperator.vmware.com/vm-owned-volumes: "true", note: kept}
      finalizers: [example.com/other, volwarden.io/vm-protection]
  - name: a new VM at the oldest version owns its volumes
    create: {<<: *vm, apiVersion: vmoperator.vmware.com/v1alpha1, spec: {className: small, imageName: linux}}
    results: *owned
  - name: a new VM opts out
    create: {<<: *vm, metadata: {name: new, namespace: shop, annotations: &out {vmoperator.vmware.com/vm-owned-volumes: "false"}}}
    results: {annotations: *out}
  - name: a new VM in a namespace that has not opted in is left alone
    create: {<<: *vm, metadata: {name: new, namespace: bank}}
    results: {}
  - name: a Cluster API node is left alone
    create: {<<: *vm, metadata: {name: new, namespace: shop, labels: {capv.vmware.com/cluster.role: node}}}
    results: {}

  - name: a replace drops every marker, and gets them back
    target: VirtualMachine/db
    patch: &replace {metadata: {annotations: null, labels: null, finalizers: null}}
    whenDown: refused
    results: &held
      annotations:
        vmoperator.vmware.com/vm-owned-volumes: "true"
        delete.check.vmoperator.vmware.com/volwarden: its disks must return to CNS first
      finalizers: [volwarden.io/vm-protection]
  - name: a revert rewrites the volumes and annotations, and keeps the hold
    as: vm-operator
    target: VirtualMachine/db
    patch:
      metadata: {annotations: null}
      spec: {volumes: [{name: scratch, persistentVolumeClaim: {claimName: scratch}}]}
    whenDown: refused
    results: *held
  - name: a terminating VM keeps its hold
    target: VirtualMachine/leaving
    patch: &unhold {metadata: {annotations: {delete.check.vmoperator.vmware.com/volwarden: null}}}
    whenDown: refused
    results: *held
  - {name: a privileged user's replace keeps the hold too, as: admin, target: VirtualMachine/db, patch: *replace, whenDown: refused, results: *held}
  - {name: also of a terminating VM, as: admin, target: VirtualMachine/leaving, patch: *replace, whenDown: refused, results: *held}
  - {name: removing the hold is not enough, as: admin, target: VirtualMachine/db, patch: *unhold, whenDown: refused, results: *held}
  - name: nor is the consent that was given for another VM
    as: admin
    target: VirtualMachine/db
    patch: {metadata: {annotations: {delete.check.vmoperator.vmware.com/volwarden: null, volwarden.io/give-up-disks: another-uid}}}
    whenDown: refused
    results: *held
  - name: consent that leaves the hold on is not kept for later
    as: admin
    target: VirtualMachine/db
    patch: {metadata: {annotations: {volwarden.io/give-up-disks: uid-db}}}
    whenDown: refused
    results: *held
  - name: an ordinary user cannot give disks up
    target: VirtualMachine/db
    patch: &give-up {metadata: {annotations: {delete.check.vmoperator.vmware.com/volwarden: null, volwarden.io/give-up-disks: uid-db}}}
    whenDown: refused
    results: *held
  - {name: nor can a revert, as: vm-operator, target: VirtualMachine/db, patch: *give-up, whenDown: refused, results: *held}
  - {name: the reconciler drops the hold, as: reconciler, target: VirtualMachine/db, patch: *unhold, results: *owned}
  - name: even a privileged user's replace keeps the ownership annotation
    as: admin
    target: VirtualMachine/web
    patch: {metadata: {annotations: null}}
    results: *owned

  - name: a privileged user's replace keeps a claim's markers
    as: admin
    target: PersistentVolumeClaim/data
    patch: *replace
    results: &protected {labels: {cns.vmware.com/volume-ownership: vm-owned}, finalizers: [volwarden.io/claim-protection]}
  - name: so does an older copy of the claim
    as: admin
    target: PersistentVolumeClaim/data
    patch: {metadata: {labels: {cns.vmware.com/volume-ownership: csi-owned}, finalizers: null}}
    results: *protected
  - name: a replace keeps a PV's holder
    as: admin
    target: PersistentVolume/pv-data
    patch: *replace
    whenDown: refused
    results: &holder {annotations: {volwarden.io/holder: '{"vmName":"db"}'}}
  - name: so does an older copy of the PV
    as: admin
    target: PersistentVolume/pv-data
    patch: {metadata: {annotations: {volwarden.io/holder: '{"vmName":"web"}'}, finalizers: null}}
    whenDown: refused
    results: *holder
  - {name: the reconciler removes the holder, as: reconciler, target: PersistentVolume/pv-data, patch: *replace, results: {}}

  - name: a restored VM loses the hold and the consent
    create:
      <<: *vm
      metadata: &copied
        name: new
        namespace: shop
        annotations: {delete.check.vmoperator.vmware.com/volwarden: copied, volwarden.io/give-up-disks: uid-db}
        finalizers: [volwarden.io/vm-protection]
    results: *owned
  - name: a VM that is made again for a vCenter VM with disks is held at once
    as: admin
    create: {<<: *vm, spec: {className: small, instanceUUID: 50010000-0000-4000-8000-000000000001}}
    results:
      annotations:
        vmoperator.vmware.com/vm-owned-volumes: "true"
        delete.check.vmoperator.vmware.com/volwarden: "its disks must return to CNS first"
      finalizers: [volwarden.io/vm-protection]
  - {name: not for one with none, as: admin, create: {<<: *vm, metadata: *copied, spec: {className: small, instanceUUID: 50020000-0000-4000-8000-000000000002}}, results: *owned}
  - name: where it will own nothing, it loses the finalizer too
    create: {<<: *vm, metadata: {<<: *copied, namespace: bank}}
    results: {}
  - name: a copied claim that will get a new volume loses every marker
    create: &claim
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: new
        namespace: shop
        labels: {app: db, cns.vmware.com/volume-ownership: vm-owned}
        annotations: {cns.vmware.com/usedby-vm-50010000-0000-4000-8000-000000000001: ""}
        finalizers: [volwarden.io/claim-protection, kubernetes.io/pvc-protection, cns.vmware.com/pvc-protection]
      spec: &claim-spec {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: gold}
    results: {labels: {app: db}, finalizers: [kubernetes.io/pvc-protection]}
  - name: one that names its volume keeps them
    create: {<<: *claim, spec: {<<: *claim-spec, volumeName: pv-restored}}
    results:
      labels: {app: db, cns.vmware.com/volume-ownership: vm-owned}
      annotations: {cns.vmware.com/usedby-vm-50010000-0000-4000-8000-000000000001: ""}
      finalizers: [volwarden.io/claim-protection, kubernetes.io/pvc-protection, cns.vmware.com/pvc-protection]

  - name: a snapshot of an owning VM gets the finalizer
    create: &snapshot
      apiVersion: vmoperator.vmware.com/v1alpha6
      kind: VirtualMachineSnapshot
      metadata: {name: new, namespace: shop}
      spec: {vmName: db}
    results: {finalizers: [csi.vsphere.vmware.com/snapshot]}
  - {name: a snapshot of another VM does not, create: {<<: *snapshot, spec: {vmName: legacy}}, results: {}}
  - name: an attachment gets the finalizer
    as: vm-operator
    create:
      apiVersion: cns.vmware.com/v1alpha1
      kind: CnsNodeVMBatchAttachment
      metadata: {name: web, namespace: shop}
      spec: {instanceUUID: 50020000-0000-4000-8000-000000000002}
    results: {finalizers: [cns.vmware.com]}
  - name: a group content of our driver gets the finalizer
    create: &content
      apiVersion: groupsnapshot.storage.k8s.io/v1
      kind: VolumeGroupSnapshotContent
      metadata: {name: new}
      spec: &spec
        driver: csi.vsphere.vmware.com
        deletionPolicy: Delete
        volumeGroupSnapshotRef: {namespace: shop, name: new}
        source: {volumeHandles: [vol-a]}
    results: {finalizers: [groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection]}
  - {name: another driver's does not, create: {<<: *content, spec: {<<: *spec, driver: rbd.csi.ceph.com}}, results: {}}
