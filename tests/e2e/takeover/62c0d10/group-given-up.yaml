apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotContent
metadata:
  name: groupsnapcontent-${groupUID}
  labels:
    volwarden.io/attempt: '4'
  finalizers:
  - groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection
status:
  error:
    message: 'gave up after 5s, the class''s `deadline`; delete the group and create it again. The last failure: CNS did not snapshot claim ${namespace}/data-1, so the whole attempt was rolled back: CnsCreateSnapshots failed with CnsFault: the datastore is full'
    time: ${time}
  readyToUse: false
