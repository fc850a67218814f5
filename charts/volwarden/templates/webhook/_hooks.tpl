{{- define "volwarden.webhook.name" -}}
{{ include "volwarden.componentName" (dict "root" . "component" "webhook") }}
{{- end -}}

{{- define "volwarden.webhook.reconcilerAccount" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "volwarden.componentName" (dict "root" . "component" "reconciler") }}
{{- end -}}

{{- define "volwarden.webhook.agentAccount" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "volwarden.componentName" (dict "root" . "component" "agent") }}
{{- end -}}

{{/* The users whom a hook leaves out by default. The webhook's own list is in webhook/policy/src/caller.rs. */}}
{{- define "volwarden.webhook.exemptUsers" -}}
{{- $users := list (include "volwarden.webhook.reconcilerAccount" .) "system:kube-controller-manager" -}}
{{- range list "generic-garbage-collector" "namespace-controller" "persistent-volume-binder" "pv-protection-controller" "pvc-protection-controller" -}}
{{- $users = append $users (print "system:serviceaccount:kube-system:" .) -}}
{{- end -}}
{{- toJson $users -}}
{{- end -}}

{{/* The metadata of both configurations. */}}
{{- define "volwarden.webhook.configurationMetadata" -}}
name: {{ include "volwarden.webhook.name" . }}
labels:
  {{- include "volwarden.labels" (dict "root" . "component" "webhook") | nindent 2 }}
{{- if eq .Values.certificates.mode "cert-manager" }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "volwarden.webhook.name" . }}
{{- end }}
{{- end -}}

{{/*
One hook, as a list item. Takes "root", "path", "name", "group", "resources" and "operations", and optionally:
  when      a CEL condition that narrows it
  exempt    a CEL condition on the caller, in place of the exempt users
  closed    true if it refuses the write while the webhook is down
  versions  the API versions to convert to; by default each request is judged at its own
  optedIn   true if it applies only in namespaces that opted in to VM-owned volumes
  everywhere  true if it applies in kube-system too
  timeout   its own timeoutSeconds
*/}}
{{- define "volwarden.webhook.hook" -}}
- name: {{ .name }}.volwarden.io
  admissionReviewVersions: [v1]
  sideEffects: None
  matchPolicy: Equivalent
  failurePolicy: {{ if .closed }}Fail{{ else }}Ignore{{ end }}
  timeoutSeconds: {{ .timeout | default .root.Values.admission.timeoutSeconds }}
  {{- if hasPrefix "mutate" .path }}
  reinvocationPolicy: IfNeeded
  {{- end }}
  clientConfig:
    service:
      namespace: {{ .root.Release.Namespace | quote }}
      name: {{ include "volwarden.webhook.name" .root }}
      port: 8443
      path: /{{ .path }}
    {{- with .root.Values.certificates }}
    {{- if eq .mode "secret" }}
    caBundle: {{ required "certificates.mode=secret needs certificates.secret.caBundle: try --set-file certificates.secret.caBundle=ca.crt" .secret.caBundle | b64enc }}
    {{- end }}
    {{- end }}
  rules:
    - apiGroups: [{{ quote .group }}]
      apiVersions: {{ .versions | default (list "*") | toJson }}
      resources: {{ splitList " " .resources | toJson }}
      operations: {{ splitList " " .operations | toJson }}
      scope: "*"
  {{- if not .everywhere }}
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
      {{- if .optedIn }}
      - {key: volwarden.io/vm-owned-volumes, operator: In, values: ["true"]}
      {{- end }}
  {{- end }}
  matchConditions:
    - name: not-exempt
      expression: |-
        !({{ .exempt | default (print "request.userInfo.username in " (include "volwarden.webhook.exemptUsers" .root)) }})
    {{- with .when }}
    - name: covered
      expression: {{ quote . }}
    {{- end }}
{{- end -}}

{{/* CEL: the request removes this finalizer. */}}
{{- define "volwarden.webhook.dropsFinalizer" -}}
(request.operation == 'UPDATE' && '{{ . }}' in oldObject.metadata.?finalizers.orValue([]) && !('{{ . }}' in object.metadata.?finalizers.orValue([])))
{{- end -}}

{{/* CEL: the request removes this annotation. */}}
{{- define "volwarden.webhook.dropsAnnotation" -}}
('{{ . }}' in oldObject.metadata.?annotations.orValue({}) && !('{{ . }}' in object.metadata.?annotations.orValue({})))
{{- end -}}

{{/* CEL: the request changes a content's published handle pairs, or writes the annotation that overrules them. */}}
{{- define "volwarden.webhook.changesPairs" -}}
{{- $list := "%[1]s.?status.volumeSnapshotInfoList.or(%[1]s.?status.volumeSnapshotHandlePairList).orValue([])" -}}
{{- $old := printf $list "oldObject" -}}
{{- $new := printf $list "object" -}}
{{- $handles := ".map(p, [p.?volumeHandle.orValue(''), p.?snapshotHandle.orValue('')])" -}}
{{- $annotation := ".metadata.?annotations[?'groupsnapshot.storage.kubernetes.io/volume-snapshot-info-list']" -}}
{{- $byStatus := printf "%[1]s != %[2]s && (size(%[1]s) != size(%[2]s) || !sets.equivalent(%[1]s%[3]s, %[2]s%[3]s))" $old $new $handles -}}
{{- $byAnnotation := printf "object%[1]s.hasValue() && object%[1]s != oldObject%[1]s" $annotation -}}
(request.operation == 'UPDATE' && size({{ $old }}) > 0 && ({{ $byStatus }} || {{ $byAnnotation }}))
{{- end -}}
