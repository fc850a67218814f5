{{- /*
Renders nothing. It refuses, before Helm stores a revision, what the leaving hook cannot guard: that hook runs as the
reconciler of its own names, and knows of no other. Each install has one binding that is named after its account.
*/}}
{{- $name := include "volwarden.componentName" (dict "root" $ "component" "reconciler") }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $account := .subjects | default list | first | default dict }}
{{- $isOurs := eq (get $labels "app.kubernetes.io/name") $.Chart.Name }}
{{- $isReconciler := eq (get $labels "app.kubernetes.io/component") "reconciler" }}
{{- if and $isOurs $isReconciler (eq .metadata.name (get $account "name")) }}
{{- $release := get $labels "app.kubernetes.io/instance" }}

{{- if or (ne $release $.Release.Name) (ne (get $account "namespace") $.Release.Namespace) }}
{{- fail (printf "Volwarden is already installed, as release %s in namespace %s, and two installs would deny each other's work. Upgrade that release, or uninstall it first." $release $account.namespace) }}
{{- end }}

{{- if ne $account.name $name }}
{{- $owns := include "volwarden.runningJobs" $account | contains "ownership" }}
{{- if or $owns (include "volwarden.stopsAJob" (dict "root" $ "name" $account.name)) }}
{{- fail (printf "These values would rename %s to %s, past the hook that keeps disks from being stranded. Keep the names with --set fullnameOverride=%s. To rename, first upgrade to mode=observe under the old names." $account.name $name (trimSuffix "-reconciler" $account.name)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
