{{- /*
Before Volwarden goes, or one of its jobs is switched off, a hook makes sure that no disk is out of CNS or frozen, and
then removes our markers. It runs as the reconciler, the one account that VM Operator lets release a hold.
*/}}
{{- $reconciler := dict "root" $ "component" "reconciler" }}
{{- $deployment := include "volwarden.componentName" $reconciler }}
{{- $webhook := include "volwarden.componentName" (dict "root" $ "component" "webhook") }}
{{- $connected := include "volwarden.isConnected" . }}
{{- $hooks := dict }}
{{- if or $connected .Values.renderUninstallHook }}
{{- $_ := set $hooks "leave" (dict "events" "pre-delete") }}
{{- end }}

{{- /*
A rollback runs the hooks stored with its target, so that hook is always there and looks for itself. An upgrade, or an
install that adopts applied manifests, runs it only when it has work and an account to run as.
*/}}
{{- $off := include "volwarden.inactiveJobs" . }}
{{- if and $connected $off }}
{{- $events := "pre-rollback" }}
{{- if and (lookup "v1" "ServiceAccount" .Release.Namespace $deployment) (include "volwarden.stopsAJob" (dict "root" $ "name" $deployment)) }}
{{- $events = "pre-rollback,pre-upgrade,pre-install" }}
{{- end }}
{{- $_ := set $hooks "switch" (dict "events" $events "off" $off) }}
{{- end }}

{{- range $component, $hook := $hooks }}
{{- $c := dict "root" $ "component" $component }}
{{- $name := include "volwarden.componentName" $c }}
{{- $annotations := dict "helm.sh/hook" $hook.events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- /* The VMs' holds count even if ownership is off, when the reconciler itself may not see them. An older release's role has no VolumeFreezes. */}}
{{- $roles := dict
  "Role" (list
    (dict "apiGroups" (list "apps") "resources" (list "deployments") "resourceNames" (list $deployment) "verbs" (list "get" "patch"))
    (dict "apiGroups" (list "batch") "resources" (list "jobs") "resourceNames" (list $name) "verbs" (list "get"))
    (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list")))
  "ClusterRole" (list
    (dict "apiGroups" (list "vmoperator.vmware.com") "resources" (list "virtualmachines") "verbs" (list "list"))
    (dict "apiGroups" (list "volwarden.io") "resources" (list "volumefreezes") "verbs" (list "list" "patch" "delete"))
    (dict "apiGroups" (list "volwarden.io") "resources" (list "audits") "resourceNames" (list "cluster") "verbs" (list "delete"))
    (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list "mutatingwebhookconfigurations")
      "resourceNames" (list $webhook) "verbs" (list "delete"))) }}
{{- range $kind, $rules := $roles }}
{{- $namespace := eq $kind "Role" | ternary $.Release.Namespace "" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "volwarden.labels" $c | nindent 4 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
{{ include "volwarden.binding" (merge (dict "kind" $kind "name" $name "namespace" $namespace "annotations" $annotations) $reconciler) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
  annotations:
    {{- toYaml $annotations | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  # A refusal is an answer, not a failure to retry.
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- merge (include "volwarden.labels" $c | fromYaml) $.Values.reconciler.podLabels | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $deployment }}
      {{- include "volwarden.podPlacement" $reconciler | nindent 6 }}
      containers:
        - name: leave
          command: [volwarden-reconciler]
          args:
            {{- include "volwarden.vcenterArgs" $ | nindent 12 }}
            - leave
            - --deployment={{ $deployment }}
            - --webhook-configuration={{ $webhook }}
            {{- if $connected }}
            - --hook-job={{ $name }}
            {{- end }}
            {{- with $hook.off }}
            - --switched-off={{ . }}
            {{- end }}
          {{- include "volwarden.baseContainer" $reconciler | nindent 10 }}
{{- end }}
