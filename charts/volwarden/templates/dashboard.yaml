{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "volwarden.fullname" $ }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels:
    {{- $labels := include "volwarden.labels" (dict "root" $ "component" "monitoring") | fromYaml }}
    {{- merge $labels .labels | toYaml | nindent 4 }}
data:
  volwarden.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
