{{- /* Templates rather than crds/, so that an upgrade updates them. Deleting one would delete its objects. */}}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $crds := list }}
{{- range $path, $_ := .Files.Glob "files/crds/*.json" }}
{{- $crds = append $crds ($.Files.Get $path | mustFromJson) }}
{{- end }}

{{- /*
The BatchAttachment CRD is the vSphere CSI driver's, so ours only fills a gap, and is upgraded only while it is still
ours. A driver that takes it over may leave Helm's annotations, but not our schema. Tools that render without lookup,
such as Argo CD, still pass the served kinds.
*/}}
{{- if .Values.ownership.enabled }}
{{- $crd := .Files.Get "files/batch-attachment-crd.yaml" | fromYaml }}
{{- $served := .Capabilities.APIVersions.Has "cns.vmware.com/v1alpha1/CnsNodeVMBatchAttachment" }}
{{- $installed := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $isOfRelease := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $installed | eq .Release.Name }}
{{- $hasOurSchema := dig "spec" "versions" list $installed | toJson | contains "Volwarden" }}
{{- if or (not (or $served $installed)) (and $isOfRelease $hasOurSchema) }}
{{- $crds = append $crds $crd }}
{{- end }}
{{- end }}

{{- range $crds }}
---
{{ merge . (dict "metadata" (dict "annotations" $kept)) | toYaml }}
{{- end }}
