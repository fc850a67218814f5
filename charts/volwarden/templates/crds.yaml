{{- /* Templates rather than crds/, so that an upgrade updates them. Deleting one would delete its objects. */}}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $crds := list }}
{{- range $path, $_ := .Files.Glob "files/crds/*.json" }}
{{- $crds = append $crds ($.Files.Get $path | mustFromJson) }}
{{- end }}

{{- /*
The BatchAttachment CRD is the vSphere CSI driver's, so ours only fills a gap. Tools that render without lookup,
such as Argo CD, still pass the served kinds.
*/}}
{{- if .Values.ownership.enabled }}
{{- $crd := .Files.Get "files/batch-attachment-crd.yaml" | fromYaml }}
{{- $served := .Capabilities.APIVersions.Has "cns.vmware.com/v1alpha1/CnsNodeVMBatchAttachment" }}
{{- if not (or $served (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
{{- $crds = append $crds $crd }}
{{- end }}
{{- end }}

{{- range $crds }}
---
{{ merge . (dict "metadata" (dict "annotations" $kept)) | toYaml }}
{{- end }}
