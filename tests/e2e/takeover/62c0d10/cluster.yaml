apiVersion: volwarden.io/v1alpha1
kind: FullSync
metadata:
  name: ${vcenter}
spec:
  request: 1
status:
  clusterID: sandbox
  conditions:
  - lastTransitionTime: ${time}
    message: ''
    reason: Valid
    status: 'True'
    type: Configured
  - lastTransitionTime: ${time}
    message: logged in as VSPHERE.LOCAL\volwarden
    reason: Connected
    status: 'True'
    type: Connected
  - lastTransitionTime: ${time}
    message: '1 failed, such as ${volume}: neither CNS nor any datastore has this volume; correct the PV''s handle or path, restore the disk, or delete the PV'
    reason: VolumesFailed
    status: 'False'
    type: Synced
  - lastTransitionTime: ${time}
    message: ''
    reason: NoSigns
    status: 'False'
    type: ClusterIdSuspect
  lastPass:
    dryRun: false
    failed: 1
    failures:
    - message: neither CNS nor any datastore has this volume; correct the PV's handle or path, restore the disk, or delete the PV
      persistentVolume: ${pv}
      reason: DiskNotFound
      volume: ${volume}
    finishedAt: ${time}
    orphans: 1
    registered: 0
    request: 1
    startedAt: ${time}
    unregistered: 0
    updated: 0
    volumes: 16
  vcenter: ${vcenter}
  version: 9.2.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: volwarden-probe
  namespace: volwarden-system
data:
  ${vcenterUUID}.9.2.0.92000001: id kept
