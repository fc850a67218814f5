{{- $hook := "volwarden.webhook.hook" }}
{{- $any := dict "root" $ "path" "mutate" }}
{{- $vms := merge (dict "group" "vmoperator.vmware.com" "resources" "virtualmachines") $any }}
{{- $creates := merge (dict "operations" "CREATE") $any }}
{{- $dropsHold := include "volwarden.webhook.dropsAnnotation" "delete.check.vmoperator.vmware.com/volwarden" }}
{{- $dropsOwnership := include "volwarden.webhook.dropsAnnotation" "vmoperator.vmware.com/vm-owned-volumes" }}
{{- $core := merge (dict "group" "") $any }}
{{- $enforces := eq .Values.mode "enforce" }}
{{- $consent := ".metadata.?annotations[?'volwarden.io/give-up-disks']" }}
{{- $givesUp := printf "(object%[1]s.hasValue() && object%[1]s != oldObject%[1]s)" $consent }}
{{- $label := ".metadata.?labels[?'cns.vmware.com/volume-ownership']" }}
{{- $changes := "oldObject%[1]s.hasValue() && object%[1]s != oldObject%[1]s" }}
{{- $adopts := ternary "object.?spec.instanceUUID.hasValue() || " "" .Values.ownership.enabled }}
{{- $finalizers := "object.metadata.?finalizers.orValue([])" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "volwarden.webhook.configurationMetadata" . | nindent 2 }}
webhooks:
  # Fails closed: without its hold, a deleted VM takes its disks with it.
  {{- include $hook (merge (dict "name" "hold" "operations" "UPDATE" "when" (print $dropsHold " || " $givesUp) "everywhere" true
    "closed" $enforces) $vms) | nindent 2 }}
  {{- include $hook (merge (dict "name" "vm-ownership" "operations" "UPDATE" "when" $dropsOwnership) $vms) | nindent 2 }}
  {{- if .Values.ownership.enabled }}
  # Fails closed: a lost record is rebuilt from this annotation.
  {{- include $hook (merge (dict "name" "holder" "resources" "persistentvolumes" "operations" "UPDATE" "closed" $enforces
    "when" (printf $changes ".metadata.?annotations[?'volwarden.io/holder']")) $core) | nindent 2 }}
  {{- include $hook (merge (dict "name" "claim-markers" "resources" "persistentvolumeclaims" "operations" "UPDATE"
    "when" (printf $changes $label)) $core) | nindent 2 }}
  {{- include $hook (merge (dict "name" "new-vm" "optedIn" (eq .Values.ownership.namespaces "labelled")) $vms $creates) | nindent 2 }}
  {{- include $hook (merge (dict "name" "new-vm-snapshot" "group" "vmoperator.vmware.com"
    "resources" "virtualmachinesnapshots") $creates) | nindent 2 }}
  {{- include $hook (merge (dict "name" "new-attachment" "group" "cns.vmware.com"
    "resources" "cnsnodevmbatchattachments") $creates) | nindent 2 }}
  {{- end }}
  # A copy can be restored into any namespace, and into a cluster where ownership is off.
  {{- include $hook (merge (dict "name" "copied-vm" "path" "mutate/copy"
    "when" (printf "%sobject%s.hasValue() || 'delete.check.vmoperator.vmware.com/volwarden' in object.metadata.?annotations.orValue({}) || 'volwarden.io/vm-protection' in %s" $adopts $consent $finalizers)) $vms $creates) | nindent 2 }}
  {{- include $hook (merge (dict "name" "copied-claim" "resources" "persistentvolumeclaims"
    "when" (printf "object%s.hasValue() || %s.exists(name, name in ['volwarden.io/claim-protection', 'cns.vmware.com/pvc-protection'])" $label $finalizers)) $core $creates) | nindent 2 }}
  {{- if .Values.groups.enabled }}
  {{- include $hook (merge (dict "name" "new-group-content" "group" "groupsnapshot.storage.k8s.io"
    "resources" "volumegroupsnapshotcontents"
    "when" "object.?spec.driver.orValue('') == 'csi.vsphere.vmware.com'") $creates) | nindent 2 }}
  # Velero loses or doubles a member that it sees before it is ready, or that gets its owner back.
  {{- $members := merge (dict "group" "snapshot.storage.k8s.io" "operations" "UPDATE") $any }}
  {{- $isVeleros := ".metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'VolumeGroupSnapshot' && owner.name.startsWith('velero-'))" }}
  {{- include $hook (merge (dict "name" "velero-member" "resources" "volumesnapshots/status"
    "when" (printf "object%s && object.?status.volumeGroupSnapshotName.hasValue() && !object.?status.readyToUse.orValue(false)" $isVeleros)) $members) | nindent 2 }}
  {{- include $hook (merge (dict "name" "velero-owner" "resources" "volumesnapshots"
    "when" (printf "object%[1]s && !oldObject%[1]s" $isVeleros)) $members) | nindent 2 }}
  {{- end }}
