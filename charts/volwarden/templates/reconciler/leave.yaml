{{- /*
Before Volwarden goes, or one of its jobs is switched off, a hook makes sure that no disk is out of CNS and then
removes our finalizers. It runs as the reconciler, the one account that VM Operator lets release a hold.
*/}}
{{- $reconciler := dict "root" $ "component" "reconciler" }}
{{- $deployment := include "volwarden.componentName" $reconciler }}
{{- $webhook := include "volwarden.componentName" (dict "root" $ "component" "webhook") }}
{{- $hooks := dict "leave" (dict "events" "pre-delete") }}

{{- $off := list }}
{{- range list "ownership" "groups" }}
{{- if not (contains . (include "volwarden.activeJobs" $)) }}
{{- $off = append $off . }}
{{- end }}
{{- end }}

{{- /*
A rollback runs the hooks stored with its target, so that hook is always there and looks for itself. An upgrade's is
rendered only when it has work, because Argo CD would also run it before the first install.
*/}}
{{- if $off }}
{{- $events := "pre-rollback" }}
{{- $active := lookup "apps/v1" "Deployment" .Release.Namespace $deployment | dig "metadata" "annotations" "volwarden.io/active-jobs" "" }}
{{- range $off }}
{{- if contains . $active }}
{{- $events = "pre-rollback,pre-upgrade" }}
{{- end }}
{{- end }}
{{- $_ := set $hooks "switch" (dict "events" $events "off" (join "," $off)) }}
{{- end }}

{{- range $component, $hook := $hooks }}
{{- $c := dict "root" $ "component" $component }}
{{- $name := include "volwarden.componentName" $c }}
{{- $annotations := dict "helm.sh/hook" $hook.events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $roles := dict
  "Role" (list
    (dict "apiGroups" (list "apps") "resources" (list "deployments") "resourceNames" (list $deployment) "verbs" (list "get" "patch"))
    (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list")))
  "ClusterRole" (list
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
          command: [volwarden-reconciler, leave]
          args:
            - --deployment={{ $deployment }}
            - --webhook-configuration={{ $webhook }}
            {{- with $hook.off }}
            - --switched-off={{ . }}
            {{- end }}
          {{- include "volwarden.baseContainer" $reconciler | nindent 10 }}
{{- end }}
