# Whoever may view a namespace may run `kubectl volwarden status` and `explain` in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "volwarden.fullname" . }}-view
  labels:
    {{- include "volwarden.labels" (dict "root" $ "component" "view") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [cns.vmware.com]
    resources: [csivolumeinfos, cnsnodevmbatchattachments]
    verbs: [get, list, watch]
  - apiGroups: [vmoperator.vmware.com]
    resources: [virtualmachines, virtualmachinesnapshots]
    verbs: [get, list, watch]
  - apiGroups: [volwarden.io]
    resources: [groupsnapshotschedules]
    verbs: [get, list, watch]
  # These have no namespace, so only a viewer of the whole cluster gets them.
  - apiGroups: [volwarden.io]
    resources: [audits, datastores, findings, volumemoves]
    verbs: [get, list, watch]
