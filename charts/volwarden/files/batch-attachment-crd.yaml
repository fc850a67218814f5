# The vSphere CSI driver's BatchAttachment API, plus `diskPath`, for clusters where that driver does not install it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cnsnodevmbatchattachments.cns.vmware.com
spec:
  group: cns.vmware.com
  scope: Namespaced
  names:
    kind: CnsNodeVMBatchAttachment
    plural: cnsnodevmbatchattachments
    singular: cnsnodevmbatchattachment
    shortNames: [batchattach]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: InstanceUUID, type: string, jsonPath: .spec.instanceUUID}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The claims that one VM wants as disks. VM Operator writes the spec, and Volwarden the status.
          type: object
          properties:
            spec:
              type: object
              required: [instanceUUID]
              properties:
                instanceUUID: {type: string, description: The VM's instance UUID in vCenter.}
                volumes:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, persistentVolumeClaim]
                    properties:
                      name: {type: string, description: The volume's name in the VM's spec.}
                      persistentVolumeClaim:
                        type: object
                        required: [claimName, diskMode, sharingMode, controllerKey, unitNumber]
                        properties:
                          claimName: {type: string, description: A claim in this namespace.}
                          diskMode:
                            type: string
                            enum: [persistent, nonpersistent, independent_persistent, independent_nonpersistent]
                          sharingMode: {type: string, enum: [sharingNone, sharingMultiWriter]}
                          controllerKey: {type: integer, format: int32, description: The controller's device key.}
                          unitNumber: {type: integer, format: int32, description: The slot on that controller.}
            status:
              type: object
              properties:
                conditions: &conditions
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                volumes:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, persistentVolumeClaim]
                    properties:
                      name: {type: string}
                      persistentVolumeClaim:
                        type: object
                        required: [claimName]
                        properties:
                          claimName: {type: string}
                          attached: {type: boolean, description: Whether the condition VolumeAttached holds.}
                          error: {type: string, description: Why the attach or detach is failing.}
                          cnsVolumeId: {type: string, description: The volume's id in CNS.}
                          diskUUID: {type: string, description: The UUID by which the guest knows the disk.}
                          diskPath: {type: string, description: The disk's file while it is out of CNS.}
                          conditions: *conditions
