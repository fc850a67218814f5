{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
{{- $settings := . }}
{{- $groups := ($.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $unknown := .disabled }}
{{- range $group := $groups }}
{{- $rules := list }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $settings.runbookUrl (lower .alert)) }}
{{- if has .alert $settings.disabled }}
{{- $unknown = without $unknown .alert }}
{{- else }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $rules }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.prometheusRule.disabled names no such alert: %s; docs/reference/runbook.md lists them" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "volwarden.fullname" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- $labels := include "volwarden.labels" (dict "root" $ "component" "monitoring") | fromYaml }}
    {{- merge $labels .labels | toYaml | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}
