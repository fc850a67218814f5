{{- $c := dict "root" $ "component" "webhook" }}
{{- $name := include "volwarden.webhook.name" . }}
{{- $certificates := .Values.certificates }}
{{- $mountsSecret := ne $certificates.mode "self-managed" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "volwarden.selectorLabels" $c | nindent 6 }}
  template:
    metadata:
      {{- include "volwarden.podMetadata" $c | nindent 6 }}
    spec:
      {{- include "volwarden.podSpec" $c | nindent 6 }}
      containers:
        - {{- include "volwarden.container" $c | nindent 10 }}
          args:
            {{- include "volwarden.commonArgs" . | nindent 12 }}
            - --name={{ $name }}
            {{- if .Values.ownership.enabled }}
            - --ownership
            {{- end }}
            {{- if .Values.groups.enabled }}
            - --groups
            {{- end }}
            {{- with .Values.admission }}
            {{- range $rule, $action := .rules }}
            {{- if ne (toString $action) "enforce" }}
            - --rule={{ $rule }}={{ $action | default "off" }}
            {{- end }}
            {{- end }}
            {{- range .privilegedUsers }}
            - {{ print "--privileged-user=" . | quote }}
            {{- end }}
            {{- /* An empty name stands for no group at all, in place of the flag's defaults. */}}
            {{- range .privilegedGroups | default (list "") }}
            - {{ print "--privileged-group=" . | quote }}
            {{- end }}
            - {{ print "--vm-operator-account=" .vmOperatorAccount | quote }}
            {{- end }}
            - --reconciler-account={{ include "volwarden.webhook.reconcilerAccount" . }}
            - --agent-account={{ include "volwarden.webhook.agentAccount" . }}
            {{- if $mountsSecret }}
            - --tls-dir=/etc/volwarden/tls
            {{- else }}
            - --certificate-lifetime={{ $certificates.selfManaged.lifetime }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          {{- if $mountsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/volwarden/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            {{- if eq $certificates.mode "secret" }}
            secretName: {{ required "certificates.mode=secret needs certificates.secret.name" $certificates.secret.name | quote }}
            {{- else }}
            secretName: {{ $name }}-tls
            {{- end }}
          {{- end }}
