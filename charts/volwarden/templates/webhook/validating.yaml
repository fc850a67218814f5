{{- $hook := "volwarden.webhook.hook" }}
{{- $drops := "volwarden.webhook.dropsFinalizer" }}
{{- $any := dict "root" $ "path" "validate" }}
{{- $core := merge (dict "group" "") $any }}
{{- $cns := merge (dict "group" "cns.vmware.com") $any }}
{{- $vmOperator := merge (dict "group" "vmoperator.vmware.com") $any }}
{{- $snapshots := merge (dict "group" "snapshot.storage.k8s.io") $any }}
{{- $groups := merge (dict "group" "groupsnapshot.storage.k8s.io") $any }}
{{- $contents := merge (dict "resources" "volumegroupsnapshotcontents volumegroupsnapshotcontents/status") $groups }}
{{- $changesPairs := include "volwarden.webhook.changesPairs" . }}
{{- $enforced := dict }}
{{- range $rule, $action := .Values.admission.rules }}
{{- $_ := set $enforced $rule (and (eq $.Values.mode "enforce") (eq (toString $action) "enforce")) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "volwarden.webhook.configurationMetadata" . | nindent 2 }}
webhooks:
  # Fails closed in every mode: a forged path would attach someone else's disk.
  {{- include $hook (merge (dict "name" "volume-info" "resources" "csivolumeinfos csivolumeinfos/status"
    "operations" "CREATE UPDATE DELETE" "closed" true "everywhere" true) $cns) | nindent 2 }}

  # These two fail closed in every mode: a forged spec would stall someone else's volumes, and a forged status would
  # pass a group for consistent. The rightful writers never wait for the webhook, so its outage delays no thaw.
  {{- $freezes := dict "root" $ "path" "validate/freeze" "group" "volwarden.io" "closed" true "everywhere" true }}
  {{- $isUser := "request.userInfo.username == '%s'" }}
  {{- include $hook (merge (dict "name" "freeze-spec" "resources" "volumefreezes" "operations" "CREATE UPDATE"
    "exempt" (printf $isUser (include "volwarden.webhook.reconcilerAccount" .))
    "when" "request.operation == 'CREATE' || object.spec != oldObject.spec") $freezes) | nindent 2 }}

  {{- $isOnItsNode := "oldObject.spec.nodeName in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])" }}
  {{- include $hook (merge (dict "name" "freeze-status" "resources" "volumefreezes/status" "operations" "UPDATE"
    "exempt" (print (printf $isUser (include "volwarden.webhook.agentAccount" .)) " && " $isOnItsNode)) $freezes) | nindent 2 }}

  # Fails closed: deletion and restore trust the published pairs.
  {{- include $hook (merge (dict "name" "group-pairs" "operations" "UPDATE" "when" $changesPairs
    "closed" (get $enforced "group-pairs-immutable")) $contents) | nindent 2 }}

  {{- if get $enforced "group-lossy-version" }}
  # Fails closed. Naming v1beta2 and asking for v1beta1 matches only where the CRD has both.
  {{- include $hook (merge (dict "name" "group-version" "operations" "UPDATE DELETE" "versions" (list "v1beta2") "closed" true
    "when" "request.requestKind.version == 'v1beta1' && !has(oldObject.metadata.deletionTimestamp)") $contents) | nindent 2 }}
  {{- end }}

  # The rest fail open.
  {{- include $hook (merge (dict "name" "group-content" "operations" "CREATE UPDATE DELETE"
    "when" (print "!" $changesPairs)) $contents) | nindent 2 }}

  {{- include $hook (merge (dict "name" "group-member" "resources" "volumesnapshotcontents/status" "operations" "UPDATE"
    "when" "has(oldObject.status) && has(oldObject.status.volumeGroupSnapshotHandle) && object.?status.volumeGroupSnapshotHandle != oldObject.?status.volumeGroupSnapshotHandle") $snapshots) | nindent 2 }}

  {{- include $hook (merge (dict "name" "group-snapshot" "resources" "volumegroupsnapshots" "operations" "CREATE UPDATE"
    "when" "request.operation == 'CREATE' || object.?spec.source != oldObject.?spec.source") $groups) | nindent 2 }}

  {{- include $hook (merge (dict "name" "group-class" "resources" "volumegroupsnapshotclasses"
    "operations" "CREATE UPDATE") $groups) | nindent 2 }}

  {{- include $hook (merge (dict "name" "schedule" "group" "volwarden.io" "resources" "groupsnapshotschedules"
    "operations" "CREATE UPDATE" "when" "request.operation == 'CREATE' || object.?spec != oldObject.?spec") $any) | nindent 2 }}

  {{- include $hook (merge (dict "name" "vm" "resources" "virtualmachines" "operations" "CREATE UPDATE") $vmOperator) | nindent 2 }}

  {{- include $hook (merge (dict "name" "vm-snapshot" "resources" "virtualmachinesnapshots" "operations" "UPDATE"
    "when" (include $drops "csi.vsphere.vmware.com/snapshot")) $vmOperator) | nindent 2 }}

  {{- include $hook (merge (dict "name" "attachment" "resources" "cnsnodevmbatchattachments"
    "operations" "CREATE UPDATE") $cns) | nindent 2 }}

  {{- $driver := "'csi.vsphere.vmware.com'" }}
  {{- $label := ".metadata.?labels[?'cns.vmware.com/volume-ownership']" }}
  {{- $mayBeOurs := printf "has(oldObject.spec.volumeName) && oldObject.metadata.?annotations[?'volume.kubernetes.io/storage-provisioner'].orValue(%[1]s) == %[1]s" $driver }}
  {{- $isProtected := "'volwarden.io/claim-protection' in oldObject.metadata.?finalizers.orValue([])" }}
  {{- $isCovered := printf "request.operation == 'DELETE' || object.spec.resources != oldObject.spec.resources || object%[1]s != oldObject%[1]s || %[2]s" $label (include $drops "volwarden.io/claim-protection") }}
  {{- include $hook (merge (dict "name" "claim" "resources" "persistentvolumeclaims" "operations" "UPDATE DELETE"
    "when" (printf "(%s || %s) && (%s)" $isProtected $mayBeOurs $isCovered)) $core) | nindent 2 }}

  {{- include $hook (merge (dict "name" "persistent-volume" "resources" "persistentvolumes" "operations" "DELETE"
    "when" (print "oldObject.spec.?csi.driver.orValue('') == " $driver)) $core) | nindent 2 }}

  {{- include $hook (merge (dict "name" "volume-snapshot" "resources" "volumesnapshots" "operations" "CREATE"
    "when" "object.?spec.source.persistentVolumeClaimName.hasValue()") $snapshots) | nindent 2 }}

  {{- if .Values.ownership.enabled }}

  # Only warns, and holds a Pod up for a second at most.
  {{- include $hook (merge (dict "name" "pod" "resources" "pods" "operations" "CREATE" "timeout" 1
    "when" "object.spec.?volumes.orValue([]).exists(volume, has(volume.persistentVolumeClaim))") $core) | nindent 2 }}
  {{- end }}
