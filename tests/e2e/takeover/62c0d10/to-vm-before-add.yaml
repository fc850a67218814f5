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
    message: the disk is on its way to VM db
    reason: Attaching
    status: 'False'
    type: Ready
  diskPath: ${path}
  diskUUID: ${diskUUID}
  ownershipState: TRANSFERRING_TO_VM
  pendingCall:
    at: ${time}
    call: Unregister
  since: ${time}
  storagePolicyID: aa6d5a82-1c88-45da-85d3-3d74b91a5bad
  vcenter: ${vcenter}
  vmChangeVersion: ${changeVersion}
  vmInstanceUUID: ${instanceUUID}
  vmName: db
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  labels:
    cns.vmware.com/volume-ownership: csi-owned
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
    message: volumes are being attached or detached
    reason: InProgress
    status: 'False'
    type: Ready
  volumes:
  - name: data
    persistentVolumeClaim:
      claimName: data
      cnsVolumeId: ${volume}
      conditions:
      - lastTransitionTime: ${time}
        message: the VM owns it as a plain disk
        reason: Reconfig
        status: 'True'
        type: AttachMethod
      diskPath: ${path}
      diskUUID: ${diskUUID}
