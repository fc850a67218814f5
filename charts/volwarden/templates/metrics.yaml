{{- range include "volwarden.servingComponents" . | splitList "," }}
{{- $c := dict "root" $ "component" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "volwarden.componentName" $c }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "volwarden.labels" $c | nindent 4 }}
spec:
  selector:
    {{- include "volwarden.selectorLabels" $c | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}
{{- if .Values.monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "volwarden.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels := include "volwarden.labels" (dict "root" $ "component" "monitoring") | fromYaml }}
    {{- merge $labels .Values.monitoring.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Chart.Name }}
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.serviceMonitor.interval }}
{{- end }}
