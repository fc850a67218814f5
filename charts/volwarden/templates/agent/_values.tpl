{{/*
The values under `agent`, as YAML. `helm upgrade --reuse-values` hides values.yaml behind the installed release's, which
may have none of these, so the defaults are repeated here.
*/}}
{{- define "volwarden.agent.values" -}}
{{- $values := include "volwarden.agent.defaults" . | fromYaml -}}
{{- range $name, $value := .Values.agent -}}
{{- $_ := set $values $name $value -}}
{{- end -}}
{{- toYaml $values -}}
{{- end -}}

{{- define "volwarden.agent.defaults" -}}
enabled: false
kubeletDir: /var/lib/kubelet
maxUnavailable: 10%
resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 128Mi}
priorityClassName: system-node-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
affinity: {}
podSecurityContext:
  runAsUser: 0
  runAsGroup: 0
  seccompProfile: {type: RuntimeDefault}
podLabels: {}
podAnnotations: {}
extraEnv: []
{{- end -}}

{{/* Not empty when the agent is on. */}}
{{- define "volwarden.agent.isEnabled" -}}
{{- if (.Values.agent).enabled }}true{{ end -}}
{{- end -}}

{{/* The components that serve metrics under these values, joined by commas. */}}
{{- define "volwarden.servingComponents" -}}
webhook,reconciler{{ if include "volwarden.agent.isEnabled" . }},agent{{ end }}
{{- end -}}
