{{- if include "volwarden.agent.isEnabled" . }}
{{- $c := dict "root" $ "component" "agent" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "volwarden.componentName" $c }}
  labels:
    {{- include "volwarden.labels" $c | nindent 4 }}
rules:
  - apiGroups: [volwarden.io]
    resources: [volumefreezes]
    verbs: [get, list, watch]
  # RBAC cannot limit this to one node's. The rule freeze-status-writer does.
  - apiGroups: [volwarden.io]
    resources: [volumefreezes/status]
    verbs: [patch]
  # To see for itself that a volume is attached to its node.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get]
---
{{ include "volwarden.binding" (merge (dict "kind" "ClusterRole") $c) }}
{{- end }}
