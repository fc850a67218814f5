{{- if .Values.networkPolicy.enabled }}
{{- range include "volwarden.servingComponents" . | splitList "," }}
{{- $c := dict "root" $ "component" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "volwarden.selectorLabels" $c | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      {{- with $.Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq . "webhook" }}
    - ports: [{port: 8443}]
      {{- with $.Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
