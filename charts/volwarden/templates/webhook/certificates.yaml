{{- $c := dict "root" $ "component" "webhook" }}
{{- $name := include "volwarden.webhook.name" . }}
{{- $metadata := include "volwarden.metadata" $c | fromYaml }}
{{- $caMetadata := merge (dict "name" (print $name "-ca")) $metadata }}
{{- $issuerRef := .Values.certificates.certManager.issuerRef }}

{{- if eq .Values.certificates.mode "self-managed" }}
# The webhook fills this in at run time. It is the release's, so that an uninstall removes the key.
apiVersion: v1
kind: Secret
metadata:
  {{- toYaml $caMetadata | nindent 2 }}
type: Opaque

{{- else if eq .Values.certificates.mode "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- $issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not $issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-issuer
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- toYaml $caMetadata | nindent 2 }}
spec:
  isCA: true
  commonName: Volwarden webhook CA
  secretName: {{ $name }}-issuer
  duration: 43800h
  # Before 1.19, cert-manager does not overlap authorities. One that keeps its key needs no overlap.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- toYaml $caMetadata | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
