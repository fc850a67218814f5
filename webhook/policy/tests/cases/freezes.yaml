# The writers of a VolumeFreeze. The format is that of volumes.yaml.

freeze-spec-writer:
  - name: a user asks for a freeze
    create: &new
      apiVersion: volwarden.io/v1alpha1
      kind: VolumeFreeze
      metadata: {name: forged}
      spec:
        nodeName: node-1
        step: Hold
        request: {group: bank/ledger, content: ledger, contentUID: uid-ledger, attempt: 1, freeze: true, timeoutMillis: 300000, volumes: []}
    denied: [spec]
    whenDown: refused
  - {name: a privileged user asks for one, as: admin, create: *new, denied: [spec], whenDown: refused}
  - {name: an agent asks for one, as: agent, create: *new, denied: [spec], whenDown: refused}
  - {name: a cluster controller asks for one, as: garbage-collector, create: *new, denied: [spec], whenDown: refused}
  - name: a privileged user starts the freeze early
    as: admin
    target: &freeze VolumeFreeze/nightly-1
    patch: &hold {spec: {step: Hold}}
    denied: [spec]
    whenDown: refused
  - {name: the node's agent starts it, as: agent, target: *freeze, patch: *hold, denied: [spec], whenDown: refused}
  - {name: the reconciler asks for a freeze, as: reconciler, create: *new}
  - {name: the reconciler starts it, as: reconciler, target: *freeze, patch: *hold}
  - {name: an administrator deletes one, as: admin, target: *freeze, delete: true}
  - {name: a user labels one, target: *freeze, patch: {metadata: {labels: {team: db}}}}
  - {name: the garbage collector drops its finalizer, as: garbage-collector, target: *freeze, patch: {metadata: {finalizers: null}}}

freeze-status-writer:
  - {name: another node's agent reports a thaw, as: other-agent, target: *freeze, status: &thawed {phase: Released}, denied: [status], whenDown: refused}
  - {name: the agent's account reports with a token of no node, as: unbound-agent, target: *freeze, status: *thawed, denied: [status], whenDown: refused}
  - {name: another Pod of that node reports, as: neighbour, target: *freeze, status: *thawed, denied: [status], whenDown: refused}
  - {name: a privileged user reports, as: admin, target: *freeze, status: *thawed, denied: [status], whenDown: refused}
  - {name: the reconciler reports, as: reconciler, target: *freeze, status: *thawed, denied: [status], whenDown: refused}
  - {name: the node's own agent reports a thaw, as: agent, target: *freeze, status: *thawed}
