{{- if include "volwarden.agent.isEnabled" . }}
{{- $agent := include "volwarden.agent.values" . | fromYaml }}
{{- /* The helpers read the values from their root, so this one has the agent's defaults and its own user. */}}
{{- $values := dict "agent" $agent "podSecurityContext" $agent.podSecurityContext "image" .Values.image "fullnameOverride" .Values.fullnameOverride }}
{{- $c := dict "root" (dict "Values" $values "Chart" .Chart "Release" .Release) "component" "agent" }}
{{- $container := merge (dict "capabilities" (list "SYS_ADMIN" "DAC_READ_SEARCH")) $c }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
spec:
  # With no surge, a node's new agent starts only when its old one has thawed and gone.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $agent.maxUnavailable }}}
  selector:
    matchLabels:
      {{- include "volwarden.selectorLabels" $c | nindent 6 }}
  template:
    metadata:
      {{- include "volwarden.podMetadata" $c | nindent 6 }}
    spec:
      serviceAccountName: {{ include "volwarden.componentName" $c }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than any freezeTimeout. With nothing frozen, both containers stop at once.
      terminationGracePeriodSeconds: 330
      {{- include "volwarden.podPlacement" $c | nindent 6 }}
      containers:
        {{- range $name, $command := dict "agent" "run" "watchdog" "watchdog" }}
        - name: {{ $name }}
          command: [volwarden-agent, {{ $command }}]
          args:
            - --state-dir=/host/state
            - --staging-dir=/host/staging
            {{- if eq $name "agent" }}
            - --dev-dir=/host/dev
            {{- end }}
            - --log-format={{ $.Values.log.format }}
            - --log-level={{ $.Values.log.level }}
          {{- include "volwarden.baseContainer" $container | nindent 10 }}
          {{- /* The watchdog has no probe: nothing may restart it while it holds a deadline. */}}
          {{- if eq $name "agent" }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          {{- include "volwarden.probes" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 8080}
          {{- end }}
          volumeMounts:
            - {name: state, mountPath: /host/state}
            - {name: staging, mountPath: /host/staging, readOnly: true, mountPropagation: HostToContainer}
            {{- if eq $name "agent" }}
            - {name: dev, mountPath: /host/dev, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        # On a tmpfs: the records outlive the Pod, and end with a reboot, as a freeze does.
        - name: state
          hostPath: {path: /run/volwarden, type: DirectoryOrCreate}
        # The kubelet makes this folder only for the node's first volume.
        - name: staging
          hostPath:
            path: {{ printf "%s/plugins/kubernetes.io/csi/csi.vsphere.vmware.com" $agent.kubeletDir | clean | quote }}
            type: DirectoryOrCreate
        - name: dev
          hostPath: {path: /dev, type: Directory}
        # What Kubernetes would otherwise mount in both containers.
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
{{- end }}
