# enforce, or observe. In observe mode rules only warn, nothing is mutated and nothing is written to vCenter.
mode: enforce

# Replaces the prefix of every object's name, which is otherwise made from the release's name.
fullnameOverride: ""

# Helm itself always runs the uninstall hook, but `helm template` leaves it out, since applying it stops Volwarden.
# Set this for a tool that renders the chart and runs pre-delete hooks only on deletion.
renderUninstallHook: false

image:
  # A released chart names the released image. For a checkout, build the Dockerfile and push it to your own registry.
  repository: volwarden
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

log:
  # json or plain.
  format: json
  # error, warn, info, debug or trace.
  level: info

vcenter:
  # The Secret that says how to reach vCenter. The default is the vSphere CSI driver's own.
  secret:
    namespace: vmware-system-csi
    name: vsphere-config-secret
  # PEM certificates of vCenter's CA. Needed when the Secret's ca-file names a file that only the driver's Pod has.
  caBundle: ""
  # A VM that vCenter cannot show might have any disk on its datastores, and so blocks them all.
  # Name here, as vCenter does, those that you know to have none of the cluster's disks.
  ignoredVms: []

# VM-owned volumes: a claim attached to a VM leaves CNS and becomes a plain disk of that VM.
ownership:
  # Needs VM Operator, no other BatchAttachment controller, and vCenter 9.1 or later.
  enabled: false
  # labelled: only in namespaces with volwarden.io/vm-owned-volumes=true. all: everywhere.
  namespaces: labelled
  # How many VMs are worked on at once. The stock driver's attacher has as many workers.
  concurrency: 100
  # How often vCenter is read for snapshots, moves and other changes made there directly.
  pollInterval: 10s
  # How long a CNS call with no known outcome is given to reach vCenter, before anything is built on its absence.
  settleTime: 10s
  # Before the first transfer, a scratch claim proves that this vCenter gives a volume its id back.
  probe:
    # Empty means the cluster's default class. It must bind at once.
    storageClass: ""
    # How long an attach waits for the proof before it goes through CNS instead.
    deadline: 5m

# Group snapshots. They start once the VolumeGroupSnapshot CRDs are served.
groups:
  enabled: true
  # How many of a group's volumes are snapshotted at once.
  concurrency: 16
  # How long a snapshot call whose reply was lost is given to show, before its group is rolled back.
  settleTime: 30s

# The node agent, a DaemonSet. It lets a group of attached volumes be proved consistent, and freezes their file systems
# for a class with `consistency: frozen`. It runs as root with SYS_ADMIN, so the release's namespace needs the label
# pod-security.kubernetes.io/enforce=privileged: see docs/reference/security.md.
agent:
  enabled: false
  # The kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # How many nodes an upgrade leaves without an agent at once: a number or a percentage.
  maxUnavailable: 10%
  # For each of the Pod's two containers.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  # So that the kubelet does not evict the watchdog.
  priorityClassName: system-node-critical
  # It must run wherever the vSphere CSI driver attaches volumes.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  # Where SELinux is enforced, add seLinuxOptions: {type: spc_t}.
  podSecurityContext:
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []

# FullSync: makes CNS match the cluster's PVs, claims and pods.
sync:
  enabled: true
  # The time between full passes, the audit's too.
  interval: 30m
  # How many volumes are repaired at once.
  concurrency: 8
  # report, or unregister: also remove orphans from CNS, keeping their disks.
  orphans: report
  # With unregister: how long an orphan must have been unchanged. It must also have been seen by two full passes.
  orphanGrace: 1h
  # With unregister: the most orphans that one pass removes from one vCenter.
  orphanLimit: 10
  # The ids of clusters that this one replaces. Their volumes are listed as orphans, and never removed automatically.
  formerClusterIds: []

# The inventory on PVs and Datastores, and the checks of docs/reference/checks.md. Both work in observe mode too.
audit:
  enabled: true
  # How long a finding that may be a passing state must last before it is confirmed.
  confirmAfter: 10m

# Volumes are moved only on request: see docs/concepts/moves.md.
moves:
  # How many volumes are copied at once on each vCenter, from 1 to 8.
  concurrency: 8
  # How long a call whose reply was lost may take to show up as a task in vCenter.
  settleTime: 30s

admission:
  # Each rule is enforce, warn or off: see docs/reference/rules.md. The three -writer rules are always enforced.
  rules:
    vm-ownership-immutable: enforce
    vm-claim-held: enforce
    vm-claim-repeated: enforce
    vm-volumes-during-snapshot: enforce
    vm-revert-target-deleting: enforce
    attachment-vm: enforce
    attachment-volumes: enforce
    claim-held: enforce
    markers-protected: enforce
    group-pairs-immutable: enforce
    group-pairs-valid: enforce
    group-identity-immutable: enforce
    group-lossy-version: enforce
    group-selector: enforce
    group-class: enforce
    schedule-time: enforce
    schedule-selector: enforce
    schedule-retention: enforce
    claim-has-snapshots: enforce
    volume-has-groups: enforce
  # Who may change a VM's ownership, remove our markers and write CsiVolumeInfos.
  privilegedUsers: []
  privilegedGroups: ["system:masters", "kubeadm:cluster-admins"]
  # VM Operator's user name. Its writes are exempt from the vm- rules, so that no revert is denied.
  vmOperatorAccount: system:serviceaccount:vmware-system-vmop:vmware-system-vmop-vmoperator-service-account
  # How long the API server waits for the webhook.
  timeoutSeconds: 5

# The webhook's serving certificate: see docs/reference/security.md.
certificates:
  # self-managed, cert-manager or secret.
  mode: self-managed
  selfManaged:
    # How long each authority is valid. It is renewed when a third of that is left.
    lifetime: 90d
  certManager:
    # An issuer that fills in ca.crt, such as {kind: ClusterIssuer, name: corp}. Empty means the chart's own.
    issuerRef: {}
  secret:
    # A kubernetes.io/tls Secret in the release's namespace, for the name <fullname>-webhook.<namespace>.svc.
    name: ""
    # The PEM of the authorities that the API server is to trust.
    caBundle: ""

webhook:
  replicas: 2
  # It peaks at 17 MiB with 1,000 owned volumes. The limit leaves room for the largest reviews.
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty means a best-effort spread over nodes and zones.
  topologySpreadConstraints: []
  podLabels: {}
  podAnnotations: {}
  extraEnv: []

reconciler:
  # One works; the others wait for its Lease.
  replicas: 2
  # The request covers 10,000 volumes. Add 5Mi for each further thousand.
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 1Gi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty means a best-effort spread over nodes and zones.
  topologySpreadConstraints: []
  podLabels: {}
  podAnnotations: {}
  extraEnv: []

leaderElection:
  # How long the standby reconciler waits for a silent leader. The leader gives up after two thirds of it.
  leaseSeconds: 15

# For every Pod but the agent's. The defaults meet the "restricted" Pod Security Standard.
# Set a field to null to let OpenShift choose it.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

monitoring:
  # Needs the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    # Labels that your Prometheus selects on.
    labels: {}
  # The alerts of docs/reference/runbook.md. Needs the Prometheus Operator's CRDs, and something that scrapes the components.
  prometheusRule:
    enabled: false
    # Labels that your Prometheus selects on.
    labels: {}
    # Where your people can read docs/reference/runbook.md. Each alert links to its entry there.
    runbookUrl: docs/reference/runbook.md
    # The names of alerts to leave out.
    disabled: []
  # A ConfigMap with a Grafana dashboard.
  dashboard:
    enabled: false
    # Empty means the release's namespace.
    namespace: ""
    # Labels that Grafana's sidecar selects on.
    labels: {grafana_dashboard: "1"}

# Admits only admission requests and metrics scrapes. Egress stays open: the API server's and vCenter's
# addresses are yours to know.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call the webhook. Empty means any, since few API servers can be selected.
  webhookFrom: []
  # NetworkPolicy peers that may scrape metrics. Empty means any.
  metricsFrom: []
