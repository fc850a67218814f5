{{- $name := printf "%s-schedules" (include "volwarden.fullname" .) }}
{{- $labels := include "volwarden.labels" (dict "root" $ "component" "schedules") }}
# The status is left out: it is the record of which groups a schedule may delete.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [volwarden.io]
    resources: [groupsnapshotschedules]
    verbs: [get, list, watch, create, update, patch, delete]
---
# The reconciler creates and deletes groups for whoever wrote the schedule, so they must be allowed to do that
# themselves. The API server decides this alone, so it holds in observe mode and while the webhook is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [volwarden.io]
        apiVersions: ["*"]
        resources: [groupsnapshotschedules]
        operations: [CREATE, UPDATE]
        scope: "*"
  variables:
    {{- $groups := "authorizer.group('groupsnapshot.storage.k8s.io').resource('volumegroupsnapshots').namespace(request.namespace)" }}
    - name: mayCreate
      expression: {{ $groups }}.check('create').allowed()
    - name: mayDelete
      expression: {{ $groups }}.check('delete').allowed()
    # Each of these decides when a group that exists is deleted.
    - name: isRewritten
      expression: >-
        oldObject != null && (
        object.spec.schedule != oldObject.spec.schedule ||
        object.spec.?timeZone != oldObject.spec.?timeZone ||
        object.spec.selector != oldObject.spec.selector ||
        object.spec.?volumeGroupSnapshotClassName != oldObject.spec.?volumeGroupSnapshotClassName ||
        object.spec.keep != oldObject.spec.keep)
    - name: startsRuns
      expression: oldObject == null || variables.isRewritten || oldObject.spec.suspend && !object.spec.suspend
  validations:
    - expression: "!variables.startsRuns || variables.mayCreate"
      reason: Forbidden
      message: >-
        schedule-rights: a schedule creates VolumeGroupSnapshots, which you may not do in this namespace;
        ask for the right to create volumegroupsnapshots.groupsnapshot.storage.k8s.io
    - expression: "!variables.isRewritten || variables.mayDelete"
      reason: Forbidden
      message: >-
        schedule-rights: this change could have the schedule delete its VolumeGroupSnapshots sooner, and you may not
        delete them; ask for the right to delete volumegroupsnapshots.groupsnapshot.storage.k8s.io
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
