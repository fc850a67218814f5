{{- $c := dict "root" $ "component" "reconciler" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
  annotations:
    volwarden.io/active-jobs: {{ include "volwarden.activeJobs" . | quote }}
spec:
  replicas: {{ .Values.reconciler.replicas }}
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
            - --lease-seconds={{ .Values.leaderElection.leaseSeconds }}
            {{- include "volwarden.vcenterArgs" . | nindent 12 }}
            {{- range .Values.vcenter.ignoredVms }}
            - {{ printf "--vcenter-ignored-vm=%s" . | quote }}
            {{- end }}
            - --ownership={{ .Values.ownership.enabled }}
            - --ownership-concurrency={{ int64 .Values.ownership.concurrency }}
            - --ownership-poll-interval={{ .Values.ownership.pollInterval }}
            - --ownership-settle-time={{ .Values.ownership.settleTime }}
            - --ownership-probe-deadline={{ .Values.ownership.probe.deadline }}
            {{- with .Values.ownership.probe.storageClass }}
            - {{ printf "--ownership-probe-storage-class=%s" . | quote }}
            {{- end }}
            - --groups={{ .Values.groups.enabled }}
            - --groups-concurrency={{ int64 .Values.groups.concurrency }}
            - --groups-settle-time={{ .Values.groups.settleTime }}
            - --agent={{ include "volwarden.agent.isEnabled" . | default "false" }}
            - --sync={{ .Values.sync.enabled }}
            - --sync-interval={{ .Values.sync.interval }}
            - --sync-concurrency={{ int64 .Values.sync.concurrency }}
            - --sync-orphans={{ .Values.sync.orphans }}
            - --sync-orphan-grace={{ .Values.sync.orphanGrace }}
            - --sync-orphan-limit={{ int64 .Values.sync.orphanLimit }}
            {{- range .Values.sync.formerClusterIds }}
            - {{ printf "--sync-former-cluster-id=%s" . | quote }}
            {{- end }}
            - --audit={{ include "volwarden.audit.isEnabled" . | default "false" }}
            - --audit-interval={{ .Values.sync.interval }}
            - --audit-confirm-after={{ (.Values.audit).confirmAfter | default "10m" }}
            - --moves-concurrency={{ (.Values.moves).concurrency | default 8 }}
            - --moves-settle-time={{ (.Values.moves).settleTime | default "30s" }}
          ports:
            - {name: metrics, containerPort: 8080}
