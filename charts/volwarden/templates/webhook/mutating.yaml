{{- $hook := "volwarden.webhook.hook" }}
{{- $any := dict "root" $ "path" "mutate" }}
{{- $vms := merge (dict "group" "vmoperator.vmware.com" "resources" "virtualmachines") $any }}
{{- $creates := merge (dict "operations" "CREATE") $any }}
{{- $dropsHold := include "volwarden.webhook.dropsAnnotation" "delete.check.vmoperator.vmware.com/volwarden" }}
{{- $dropsOwnership := include "volwarden.webhook.dropsAnnotation" "vmoperator.vmware.com/vm-owned-volumes" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "volwarden.webhook.configurationMetadata" . | nindent 2 }}
webhooks:
  # Fails closed: without its hold, a deleted VM takes its disks with it.
  {{- include $hook (merge (dict "name" "hold" "operations" "UPDATE" "when" $dropsHold "everywhere" true
    "closed" (eq .Values.mode "enforce")) $vms) | nindent 2 }}
  {{- include $hook (merge (dict "name" "vm-ownership" "operations" "UPDATE" "when" $dropsOwnership) $vms) | nindent 2 }}
  {{- if .Values.ownership.enabled }}
  {{- include $hook (merge (dict "name" "new-vm" "optedIn" (eq .Values.ownership.namespaces "labelled")) $vms $creates) | nindent 2 }}
  {{- include $hook (merge (dict "name" "new-vm-snapshot" "group" "vmoperator.vmware.com"
    "resources" "virtualmachinesnapshots") $creates) | nindent 2 }}
  {{- include $hook (merge (dict "name" "new-attachment" "group" "cns.vmware.com"
    "resources" "cnsnodevmbatchattachments") $creates) | nindent 2 }}
  {{- end }}
  {{- if .Values.groups.enabled }}
  {{- include $hook (merge (dict "name" "new-group-content" "group" "groupsnapshot.storage.k8s.io"
    "resources" "volumegroupsnapshotcontents"
    "when" "object.?spec.driver.orValue('') == 'csi.vsphere.vmware.com'") $creates) | nindent 2 }}
  {{- end }}
