{{- range list "webhook" "reconciler" }}
{{- $c := dict "root" $ "component" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
spec:
  # Neither a single replica nor a broken one may block a node's drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "volwarden.selectorLabels" $c | nindent 6 }}
{{- end }}
