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
    message: a person gave the disk up; Volwarden no longer protects it
    reason: Abandoned
    status: 'False'
    type: Ready
  diskChain:
  - ${path}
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
    message: 'data: vCenter has no VM with instance UUID ${instanceUUID}; delete the VirtualMachine, or restore the VM'
    reason: Failed
    status: 'False'
    type: Ready
  volumes:
  - name: data
    persistentVolumeClaim:
      claimName: data
      cnsVolumeId: ${volume}
      conditions:
      - lastTransitionTime: ${time}
        message: 'VmNotInVCenter: vCenter has no VM with instance UUID ${instanceUUID}; delete the VirtualMachine, or restore the VM'
        reason: AttachFailed
        status: 'False'
        type: VolumeAttached
