{{- /*
`helm test` runs `kubectl volwarden doctor`. Its account may not impersonate the reconciler, so a missing privilege on
VM Operator shows here only once a hold has been refused. Only the Pod is a hook: `--logs` takes every hook for a Pod.
*/}}
{{- $c := dict "root" $ "component" "doctor" }}
{{- $reconciler := dict "root" $ "component" "reconciler" }}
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
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  - {apiGroups: [volwarden.io], resources: [datastores, fullsyncs, volumemoves], verbs: [list]}
  # A disk can be out of CNS although ownership is off.
  - {apiGroups: [""], resources: [events, persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [cns.vmware.com], resources: [csivolumeinfos, cnsnodevmbatchattachments], verbs: [list]}
  - {apiGroups: [vmoperator.vmware.com], resources: [virtualmachines], verbs: [list]}
  {{- if .Values.ownership.enabled }}
  - {apiGroups: [iaas.vmware.com], resources: [capabilities], resourceNames: [supervisor-capabilities], verbs: [get]}
  {{- end }}
  {{- if .Values.groups.enabled }}
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses, volumegroupsnapshotcontents, volumegroupsnapshots]
    verbs: [list]
  # A node can be frozen although the agent is off.
  - {apiGroups: [volwarden.io], resources: [volumefreezes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  {{- end }}
  {{- if include "volwarden.audit.isEnabled" . }}
  - {apiGroups: [volwarden.io], resources: [audits], resourceNames: [cluster], verbs: [get]}
  - {apiGroups: [volwarden.io], resources: [findings], verbs: [list]}
  {{- end }}
---
{{ include "volwarden.binding" (merge (dict "kind" "ClusterRole") $c) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [volwarden-reconciler], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps, persistentvolumeclaims], resourceNames: [volwarden-probe], verbs: [get]}
  {{- if include "volwarden.agent.isEnabled" . }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- end }}
  # For a dry run, whose denial shows that the API server reaches the webhook. A real create would be denied too.
  - {apiGroups: [cns.vmware.com], resources: [csivolumeinfos], verbs: [create]}
---
{{ include "volwarden.binding" (merge (dict "kind" "Role" "namespace" .Release.Namespace) $c) }}
{{- if include "volwarden.isConnected" . }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "volwarden.labels" $c | fromYaml) .Values.reconciler.podLabels | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    # The Pod stays until the next test, since `helm test --logs` reads it afterwards.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}
  {{- include "volwarden.podPlacement" $reconciler | nindent 2 }}
  containers:
    - name: doctor
      command: [kubectl-volwarden, doctor]
      {{- include "volwarden.baseContainer" $reconciler | nindent 6 }}
{{- end }}
