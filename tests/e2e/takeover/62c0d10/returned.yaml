apiVersion: cns.vmware.com/v1alpha1
kind: CsiVolumeInfo
metadata:
  name: csi-volume-info-${volume}
  labels:
    cns.vmware.com/disk-uuid: ${diskUUID}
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
    message: CNS has the volume
    reason: InCns
    status: 'True'
    type: Ready
  diskPath: ${path}
  diskUUID: ${diskUUID}
  ownershipState: CSI_MANAGED
  since: ${time}
  storagePolicyID: aa6d5a82-1c88-45da-85d3-3d74b91a5bad
  vcenter: ${vcenter}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels:
    cns.vmware.com/volume-ownership: csi-owned
---
apiVersion: vmoperator.vmware.com/v1alpha6
kind: VirtualMachine
metadata:
  name: db
  annotations:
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
