{{- $c := dict "root" $ "component" "reconciler" }}
{{- $name := include "volwarden.componentName" $c }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "volwarden.labels" $c | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  # Every job must know which volumes are out of CNS, even with ownership off.
  - apiGroups: [cns.vmware.com]
    resources: [csivolumeinfos]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Moves, which happen only on request, and the nodes that must reach a target.
  - apiGroups: [volwarden.io]
    resources: [volumemoves]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [volwarden.io]
    resources: [volumemoves/status]
    verbs: [patch]
  - apiGroups: [volwarden.io]
    resources: [datastores]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list]
  {{- if .Values.ownership.enabled }}
  # VM-owned volumes.
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: [cns.vmware.com]
    resources: [csivolumeinfos]
    verbs: [create, patch, delete]
  - apiGroups: [cns.vmware.com]
    resources: [cnsnodevmbatchattachments]
    verbs: [get, list, watch, patch]
  - apiGroups: [cns.vmware.com]
    resources: [csivolumeinfos/status, cnsnodevmbatchattachments/status]
    verbs: [patch]
  - apiGroups: [vmoperator.vmware.com]
    resources: [virtualmachines, virtualmachinesnapshots]
    verbs: [get, list, watch, patch]
  - apiGroups: [iaas.vmware.com]
    resources: [capabilities]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.groups.enabled }}
  # Group snapshots.
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshots]
    verbs: [get, list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [get]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io]
    verbs: [get]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # To talk to the nodes' agents. Also with the agent off, since its last VolumeFreezes must still be released.
  - apiGroups: [volwarden.io]
    resources: [volumefreezes]
    verbs: [get, list, watch, create, patch, delete]
  # To tie a pre-provisioned group's members to it, and to name the snapshots that fill a volume's limit.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, patch]
  # Schedules.
  - apiGroups: [volwarden.io]
    resources: [groupsnapshotschedules]
    verbs: [get, list, watch]
  - apiGroups: [volwarden.io]
    resources: [groupsnapshotschedules/status]
    verbs: [patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshots]
    verbs: [create, delete]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [list, watch]
  # A Supervisor's snapshot limit for a namespace.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cns-csi-limits]
    verbs: [get]
  {{- end }}
  {{- if .Values.sync.enabled }}
  # FullSync.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [cns.vmware.com]
    resources: [cnsvspherevolumemigrations]
    verbs: [list, watch, create]
  - apiGroups: [volwarden.io]
    resources: [orphanvolumes, fullsyncs]
    verbs: [list, watch, create, delete]
  - apiGroups: [volwarden.io]
    resources: [orphanvolumes]
    verbs: [get]
  - apiGroups: [volwarden.io]
    resources: [orphanvolumes, orphanvolumes/status, fullsyncs/status]
    verbs: [patch]
  {{- end }}
  {{- if include "volwarden.audit.isEnabled" . }}
  # The inventory.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch]
  - apiGroups: [volwarden.io]
    resources: [datastores]
    verbs: [list, create, patch, delete]
  # The audit, and what it compares with vCenter.
  - apiGroups: [volwarden.io]
    resources: [audits]
    verbs: [get, list, watch, create]
  - apiGroups: [volwarden.io]
    resources: [audits/status]
    verbs: [patch]
  - apiGroups: [volwarden.io]
    resources: [findings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: [cns.vmware.com]
    resources: [cnsvspherevolumemigrations]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [list]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [list]
  - apiGroups: [volwarden.io]
    resources: [orphanvolumes]
    verbs: [list]
  # A request for a full sync starts an audit too.
  - apiGroups: [volwarden.io]
    resources: [fullsyncs]
    verbs: [list, watch]
  # A repair detaches nothing that a pod uses.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- end }}
---
{{ include "volwarden.binding" (merge (dict "kind" "ClusterRole") $c) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
rules:
  # RBAC cannot limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [volwarden-reconciler]
    verbs: [get, update]
  # The cluster id in use.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volwarden-cluster-id]
    verbs: [get, list, watch, patch]
  # The vCenter tasks that are still running.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volwarden-operations]
    verbs: [get, patch]
  {{- if .Values.ownership.enabled }}
  # The probe's scratch claim, and its stored result.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    resourceNames: [volwarden-probe]
    verbs: [delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volwarden-probe]
    verbs: [get, list, watch, patch]
  {{- end }}
---
{{ include "volwarden.binding" (merge (dict "kind" "Role" "namespace" .Release.Namespace) $c) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-vcenter
  namespace: {{ .Values.vcenter.secret.namespace | quote }}
  labels:
    {{- include "volwarden.labels" $c | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.vcenter.secret.name | quote }}]
    verbs: [list, watch]
  # With several vCenters, the driver records here which one has each volume.
  - apiGroups: [cns.vmware.com]
    resources: [cnsvolumeinfoes]
    verbs: [list, watch]
  # The driver keeps its cluster id and feature switches here.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [vsphere-csi-cluster-id, csi-feature-states, internal-feature-states.csi.vsphere.vmware.com]
    verbs: [list, watch]
---
{{ include "volwarden.binding" (merge (dict "kind" "Role" "name" (printf "%s-vcenter" $name) "namespace" .Values.vcenter.secret.namespace) $c) }}
