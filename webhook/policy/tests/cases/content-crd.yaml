# As much of a content CRD as the rules read, with the versions of external-snapshotter v8.6.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io}
spec:
  versions:
    - &current
      name: v1
      served: true
      schema: {openAPIV3Schema: {properties: {status: {properties: {volumeSnapshotInfoList: {}}}}}}
    - name: v1beta1
      served: true
      schema: {openAPIV3Schema: {properties: {status: {properties: {volumeSnapshotHandlePairList: {}}}}}}
    - {<<: *current, name: v1beta2, storage: true}
