{{- $c := dict "root" $ "component" "webhook" }}
{{- $name := include "volwarden.webhook.name" . }}
{{- $selfManaged := eq .Values.certificates.mode "self-managed" }}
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
  # A PV's holder stands in for a missing record.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [cns.vmware.com]
    resources: [csivolumeinfos]
    verbs: [list, watch]
  - apiGroups: [vmoperator.vmware.com]
    resources: [virtualmachines, virtualmachinesnapshots]
    verbs: [list, watch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses, volumegroupsnapshotcontents, volumegroupsnapshots]
    verbs: [list, watch]
  # To name the snapshots that keep a claim from growing.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io]
    verbs: [list, watch]
  {{- if $selfManaged }}
  # To publish its authority in caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  {{- end }}
---
{{ include "volwarden.binding" (merge (dict "kind" "ClusterRole") $c) }}
{{- if $selfManaged }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-ca]
    verbs: [get, update]
  # To replace that Secret if it is deleted. RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
{{ include "volwarden.binding" (merge (dict "kind" "Role" "namespace" .Release.Namespace) $c) }}
{{- end }}
