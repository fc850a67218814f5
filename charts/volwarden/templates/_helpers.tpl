{{/* Helpers that are about one component take (dict "root" $ "component" "webhook"). */}}

{{/* Short enough to leave room for the longest suffix within 63 characters. */}}
{{- define "volwarden.fullname" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{/* The name of a component's workload, ServiceAccount and roles. */}}
{{- define "volwarden.componentName" -}}
{{ include "volwarden.fullname" .root }}-{{ .component }}
{{- end -}}

{{- define "volwarden.selectorLabels" -}}
app.kubernetes.io/name: {{ .root.Chart.Name }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end -}}

{{- define "volwarden.labels" -}}
{{ include "volwarden.selectorLabels" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* The metadata of a component's namespaced object. */}}
{{- define "volwarden.metadata" -}}
name: {{ include "volwarden.componentName" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "volwarden.labels" . | nindent 2 }}
{{- end -}}

{{- define "volwarden.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{- define "volwarden.podMetadata" -}}
{{- $values := get .root.Values .component -}}
labels:
  {{- merge (include "volwarden.labels" . | fromYaml) $values.podLabels | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* Where and as whom a component's Pods run. Hook Pods borrow the reconciler's. */}}
{{- define "volwarden.podPlacement" -}}
{{- $values := get .root.Values .component -}}
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "volwarden.podSpec" -}}
serviceAccountName: {{ include "volwarden.componentName" . }}
enableServiceLinks: false
{{ include "volwarden.podPlacement" . }}
topologySpreadConstraints:
  {{- with (get .root.Values .component).topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "volwarden.selectorLabels" $ | nindent 8 }}
  {{- end }}
  {{- end }}
{{- end -}}

{{/* What every container of ours has, hooks included. It ends with the list `env`. Optionally takes "capabilities". */}}
{{- define "volwarden.baseContainer" -}}
{{- $values := get .root.Values .component -}}
image: {{ include "volwarden.image" .root | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    {{- with .capabilities }}
    add: {{ toJson . }}
    {{- end }}
resources:
  {{- toYaml $values.resources | nindent 2 }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - name: POD_NAMESPACE
    valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
  {{- with $values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* A component's container, but for its args, ports and mounts. It must name a port "metrics". */}}
{{- define "volwarden.container" -}}
name: {{ .component }}
command: [volwarden-{{ .component }}]
{{ include "volwarden.baseContainer" . }}
{{ include "volwarden.probes" . }}
{{- end -}}

{{/* /healthz asks nothing of the API server or vCenter, so their outage restarts nothing. */}}
{{- define "volwarden.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}

{{- define "volwarden.commonArgs" -}}
- --mode={{ .Values.mode }}
- --log-format={{ .Values.log.format }}
- --log-level={{ .Values.log.level }}
{{- end -}}

{{- define "volwarden.vcenterArgs" -}}
- --vcenter-secret={{ .Values.vcenter.secret.namespace }}/{{ .Values.vcenter.secret.name }}
{{- with .Values.vcenter.caBundle }}
- {{ printf "--vcenter-ca-bundle=%s" . | quote }}
{{- end }}
{{- end -}}

{{/* Not empty when the audit is on. After `helm upgrade --reuse-values` its values may be missing. */}}
{{- define "volwarden.audit.isEnabled" -}}
{{- if ne (toString (.Values.audit).enabled) "false" }}true{{ end -}}
{{- end -}}

{{/* The jobs that put finalizers or annotations on other people's objects under these values, joined by commas. */}}
{{- define "volwarden.activeJobs" -}}
{{- $active := list -}}
{{- range list "ownership" "groups" -}}
{{- if and (eq $.Values.mode "enforce") (get $.Values .).enabled -}}
{{- $active = append $active . -}}
{{- end -}}
{{- end -}}
{{- if include "volwarden.audit.isEnabled" . -}}
{{- $active = append $active "audit" -}}
{{- end -}}
{{- join "," $active -}}
{{- end -}}

{{/*
Not empty when Helm is talking to a cluster. `helm template` prints hooks like any other object, and whoever applied
its output would run them at once.
*/}}
{{- define "volwarden.isConnected" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end -}}
{{- end -}}

{{/* The jobs of volwarden.activeJobs that these values leave off, joined by commas. */}}
{{- define "volwarden.inactiveJobs" -}}
{{- $inactive := list "ownership" "groups" "audit" -}}
{{- range include "volwarden.activeJobs" . | splitList "," -}}
{{- $inactive = without $inactive . -}}
{{- end -}}
{{- join "," $inactive -}}
{{- end -}}

{{/*
The jobs that the installed reconciler of this "name", in this "namespace", runs. If its Deployment does not say, disks
may be out of CNS.
*/}}
{{- define "volwarden.runningJobs" -}}
{{- lookup "apps/v1" "Deployment" .namespace .name | dig "metadata" "annotations" "volwarden.io/active-jobs" "ownership" -}}
{{- end -}}

{{/* Not empty when these values stop a job of the installed reconciler of this "name". Also takes "root". */}}
{{- define "volwarden.stopsAJob" -}}
{{- $inactive := include "volwarden.inactiveJobs" .root | splitList "," -}}
{{- range include "volwarden.runningJobs" (dict "namespace" .root.Release.Namespace "name" .name) | splitList "," | compact -}}
{{- if has . $inactive }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/*
Binds a component's ServiceAccount to a role. Also takes "kind", for a Role its "namespace", and optionally
"annotations" and the role's "name", which is otherwise the component's.
*/}}
{{- define "volwarden.binding" -}}
{{- $name := .name | default (include "volwarden.componentName" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "volwarden.labels" . | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "volwarden.componentName" . }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}
