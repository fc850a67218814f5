apiVersion: cns.vmware.com/v1alpha1
kind: CsiVolumeInfo
metadata:
  name: csi-volume-info-${volume}
  labels:
    cns.vmware.com/disk-uuid: ${diskUUID}
  finalizers:
  - csi.vsphere.vmware.com/cvi-protection
  ownerReferences:
  - apiVersion: v1
    controller: true
    kind: PersistentVolume
    name: ${pv}
    uid: ${pvUID}
spec:
  pvName: ${pv}
  pvcName: data
  volumeID: ${volume}
status:
  conditions:
  - lastTransitionTime: ${time}
    message: 'the disk has left VM db, and returns to CNS once no snapshot holds it: "after"'
    reason: Retained
    status: 'True'
    type: Ready
  diskChain:
  - ${delta}
  - ${path}
  diskPath: ${delta}
  diskUUID: ${diskUUID}
  ownershipState: VM_MANAGED
  retainedBy:
    snapshots:
    - after
    vmInstanceUUID: ${instanceUUID}
    vmName: db
  since: ${time}
  storagePolicyID: aa6d5a82-1c88-45da-85d3-3d74b91a5bad
  vcenter: ${vcenter}
  vmChangeVersion: ${changeVersion}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels:
    cns.vmware.com/volume-ownership: retained-by-snapshot
  finalizers:
  - volwarden.io/claim-protection
---
apiVersion: vmoperator.vmware.com/v1alpha6
kind: VirtualMachine
metadata:
  name: db
  annotations:
    delete.check.vmoperator.vmware.com/volwarden: its disks must return to CNS first
    vmoperator.vmware.com/vm-owned-volumes: 'true'
  finalizers:
  - volwarden.io/vm-protection
---
apiVersion: cns.vmware.com/v1alpha1
kind: CnsNodeVMBatchAttachment
metadata:
  name: db
  finalizers:
  - cns.vmware.com
status:
  conditions:
  - lastTransitionTime: ${time}
    message: ''
    reason: 'True'
    status: 'True'
    type: Ready
  volumes: []
---
apiVersion: vmoperator.vmware.com/v1alpha6
kind: VirtualMachineSnapshot
metadata:
  name: after
  annotations:
    csi.vsphere.volume.sync: completed
  finalizers:
  - csi.vsphere.vmware.com/snapshot
