schedule-time:
  - name: a schedule has a field for seconds
    create: &schedule
      apiVersion: volwarden.io/v1alpha1
      kind: GroupSnapshotSchedule
      metadata: {name: nightly, namespace: shop}
      spec: &spec {schedule: "0 30 2 * * *", selector: {matchLabels: {app: db}}}
    denied: [spec.schedule]
  - name: a schedule is due at half past two in Berlin
    create: {<<: *schedule, spec: &good {<<: *spec, schedule: "30 2 * * *", timeZone: Europe/Berlin}}
  - {name: a macro, create: {<<: *schedule, spec: {<<: *spec, schedule: "@daily"}}}
  - {name: an hour that no day has, create: {<<: *schedule, spec: {<<: *good, schedule: "0 24 * * *"}}, denied: [spec.schedule]}
  - {name: a day that no year has, create: {<<: *schedule, spec: {<<: *good, schedule: "0 0 30 2 *"}}, denied: [spec.schedule]}
  - {name: a zone in the expression, create: {<<: *schedule, spec: {<<: *good, schedule: "TZ=UTC 0 0 * * *"}}, denied: [spec.schedule]}
  - {name: the expression and the zone are both bad, create: {<<: *schedule, spec: {<<: *spec, timeZone: Berlin}}, denied: [spec.schedule, spec.timeZone]}
  - {name: a stored schedule gets a bad zone, target: GroupSnapshotSchedule/invalid, patch: {spec: {timeZone: Local}}, denied: [spec.timeZone]}
  - {name: an already invalid schedule is suspended, target: GroupSnapshotSchedule/invalid, patch: {spec: {suspend: true}}}

schedule-selector:
  - name: a schedule selects by expression
    create: {<<: *schedule, spec: {<<: *good, selector: {matchLabels: {app: db}, matchExpressions: [{key: tier, operator: Exists}]}}}
    denied: [spec.selector.matchExpressions]
  - {name: a schedule's selector is empty, create: {<<: *schedule, spec: {<<: *good, selector: {}}}, denied: [spec.selector]}
  - {name: a value that no label can have, create: {<<: *schedule, spec: {<<: *good, selector: {matchLabels: {app: "db*"}}}}, denied: [spec.selector.matchLabels]}
  - {name: a schedule selects by label, create: {<<: *schedule, spec: {<<: *good, selector: {matchLabels: {app.kubernetes.io/name: db, gold: ""}}}}}

schedule-retention:
  - name: a schedule's class retains its snapshots
    create: {<<: *schedule, spec: {<<: *good, volumeGroupSnapshotClassName: retaining}}
    denied: [spec.volumeGroupSnapshotClassName]
  - {name: a schedule's class deletes its snapshots, create: {<<: *schedule, spec: {<<: *good, volumeGroupSnapshotClassName: standby}}}
  - {name: a schedule comes before its class, create: {<<: *schedule, spec: {<<: *good, volumeGroupSnapshotClassName: later}}}
