apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    cns.vmware.com/usedby-vm-${instanceUUID}: ''
  finalizers:
  - cns.vmware.com/pvc-protection
---
apiVersion: vmoperator.vmware.com/v1alpha6
kind: VirtualMachine
metadata:
  name: db
  annotations:
    vmoperator.vmware.com/vm-owned-volumes: 'false'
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
  volumes:
  - name: data
    persistentVolumeClaim:
      claimName: data
      cnsVolumeId: ${volume}
      conditions:
      - lastTransitionTime: ${time}
        message: it stays in CNS because the VM does not own its volumes
        reason: CnsAttach
        status: 'True'
        type: AttachMethod
      - lastTransitionTime: ${time}
        message: ''
        reason: 'True'
        status: 'True'
        type: VolumeAttached
      diskUUID: ${diskUUID}
