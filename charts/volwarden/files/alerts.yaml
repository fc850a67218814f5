# A plain Prometheus rule file. The chart adds each alert's link to docs/reference/runbook.md.
#
# Only the leader exports most of these metrics, so the replica's labels are dropped: a failover then neither doubles an
# alert nor restarts its wait. `critical` means that data is at risk, or that work has stopped.
groups:
  - name: volwarden.volumes
    rules:
      - alert: VolwardenDiskLost
        expr: max without (instance, pod) (volwarden_stuck_volumes{reason="DiskLost"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A volume's disk cannot be found.
          description: "No file can be found for {{ $value }} volume(s). `kubectl volwarden status -A` names them."
      - alert: VolwardenDiskAmbiguous
        expr: max without (instance, pod) (volwarden_stuck_volumes{reason="DiskAmbiguous"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Several files could be a volume's disk.
          description: "A person must choose the file of {{ $value }} volume(s). `kubectl volwarden status -A` names them."
      - alert: VolwardenVolumeIdChanged
        expr: max without (instance, pod) (volwarden_stuck_volumes{reason="VolumeIdChanged"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: CNS took a disk back under another id.
          description: "The data of {{ $value }} volume(s) is intact, but needs a new PersistentVolume. `kubectl volwarden status -A` names them."
      - alert: VolwardenRecordMissing
        expr: max without (instance, pod) (volwarden_stuck_volumes{reason="RecordMissing"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A disk is out of CNS, and nothing says where.
          description: "The record of {{ $value }} volume(s) is lost, and could not be rebuilt. `kubectl volwarden status -A` names them."
      - alert: VolwardenNeedsConsolidation
        expr: max without (instance, pod) (volwarden_stuck_volumes{reason="NeedsConsolidation"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A disk cannot return to CNS until its delta is merged.
          description: "The newest writes of {{ $value }} volume(s) are in a delta. `kubectl volwarden status -A` names them."
      - alert: VolwardenDetachBlocked
        expr: max without (instance, pod) (volwarden_stuck_volumes{reason="DetachBlocked"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A VM snapshot keeps a disk from being detached.
          description: "VM snapshots block the detach of {{ $value }} volume(s). `kubectl volwarden status -A` names them."
      - alert: VolwardenTransferStalled
        expr: max without (instance, pod) (volwarden_oldest_transfer_age_seconds) > 15 * 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A disk has been between CNS and a VM for too long.
          description: "The oldest transfer began {{ $value | humanizeDuration }} ago. `kubectl volwarden status -A` says what it waits for."
      - alert: VolwardenAttachmentsFailing
        expr: max without (instance, pod) (volwarden_failing_attachments) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A VM does not have the volumes that it asks for.
          description: "{{ $value }} VM(s) have a volume that cannot be attached or detached. `kubectl volwarden status -A` says why."
      - alert: VolwardenOtherAttachmentController
        expr: max without (instance, pod) (volwarden_other_attachment_controller) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A second controller is serving BatchAttachments.
          description: "Volwarden starts no attach while it does. `kubectl volwarden doctor` names it."

  - name: volwarden.sync
    rules:
      - alert: VolwardenSyncFailing
        # A failed pass is tried again within half a minute. Before the first success there is no timestamp.
        expr: |
          sum without (instance, pod, result) (increase(volwarden_sync_passes_total{result="failure"}[10m])) > 0
          unless
          time() - max without (instance, pod) (volwarden_sync_last_success_timestamp_seconds) < 10 * 60
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: FullSync cannot read CNS.
          description: "Every recent pass on vCenter {{ $labels.vcenter }} has failed. `kubectl volwarden doctor` says why."
      - alert: VolwardenSyncVolumesFailing
        expr: max without (instance, pod) (volwarden_sync_failing_volumes) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: CNS and Kubernetes disagree about a volume, and FullSync cannot mend it.
          description: "{{ $value }} volume(s) on vCenter {{ $labels.vcenter }} cannot be put right. `kubectl volwarden sync` lists them."
      - alert: VolwardenClusterIdSuspect
        expr: max without (instance, pod) (volwarden_sync_cluster_id_suspect) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Another cluster may be using this one's cluster id.
          description: "No orphan on vCenter {{ $labels.vcenter }} is removed unasked meanwhile. `kubectl volwarden doctor` gives the signs."

  - name: volwarden.audit
    rules:
      - alert: VolwardenAuditError
        expr: max without (instance, pod, severity) (volwarden_findings{severity="error"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Data is lost, or a pod cannot have its volume.
          description: "The audit has confirmed {{ $value }} finding(s) of {{ $labels.check }}. `kubectl volwarden audit` gives each one's claim and remedy."
      - alert: VolwardenAuditWarning
        expr: max without (instance, pod, severity) (volwarden_findings{severity="warning"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A volume, node or datastore is headed for trouble.
          description: "The audit has confirmed {{ $value }} finding(s) of {{ $labels.check }}. `kubectl volwarden audit` gives each one's claim and remedy."
      - alert: VolwardenAuditIncomplete
        # One cause stops many checks. The range bridges the time that a new leader takes for its first pass.
        expr: max without (instance, pod, check) (max_over_time(volwarden_audit_unchecked[10m])) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: The audit has long been unable to check something.
          description: "Faults there go unseen. `kubectl volwarden audit` says what it cannot read, and why."
      - alert: VolwardenAuditOverdue
        # The timestamp is zero until a leader's first pass ends.
        expr: |
          time() - max without (instance, pod) (volwarden_audit_last_pass_timestamp_seconds)
          > max without (instance, pod) (volwarden_audit_interval_seconds)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The audit has stopped making passes.
          description: "Its findings are out of date, and new faults go unseen. Read the reconciler's log."

  - name: volwarden.groups
    rules:
      - alert: VolwardenGroupSnapshotsFailing
        expr: max without (instance, pod) (volwarden_group_snapshots{state="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A group snapshot has not been taken.
          description: "{{ $value }} group snapshot(s) have an error, which is in their status."
      - alert: VolwardenGroupSnapshotUnrecorded
        # The series is born at 1, which is no increase.
        expr: |
          max without (instance, pod) (
            increase(volwarden_group_snapshot_errors_total{cause="unrecorded"}[1h]) > 0
            or
            volwarden_group_snapshot_errors_total{cause="unrecorded"} unless volwarden_group_snapshot_errors_total offset 1h
          )
        labels: {severity: warning}
        annotations:
          summary: CNS took a snapshot but failed to record it.
          description: "No group is taken on that volume until a person removes the snapshot. The group's status names it."

  - name: volwarden.agents
    rules:
      - alert: VolwardenFreezeOverdue
        # The reconciler knows of an agent that has fallen silent, and an agent of a thaw that the kernel has not done.
        expr: |
          max without (instance, pod) (volwarden_freezes_overdue) > 0
          or
          max without (instance, pod) (volwarden_agent_overdue_volumes) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A file system may still be frozen past its deadline.
          description: "Its workload cannot write meanwhile. `kubectl get volumefreezes` names the node and the group."
      - alert: VolwardenWatchdogDown
        expr: volwarden_agent_watchdog_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A node's agent has no watchdog, and so freezes nothing.
          description: "Frozen groups with a volume on the node of {{ $labels.pod }} fail. Read the log of its container `watchdog`."
      - alert: VolwardenScheduleOverdue
        # The range bridges a change of leader, and `for` outlasts it, so that a catch-up run does not fire it.
        expr: max without (instance, pod) (max_over_time(volwarden_schedule_overdue_seconds[10m])) > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A schedule has not taken its group snapshot.
          description: "A successful run is {{ $value | humanizeDuration }} overdue. `kubectl get groupsnapshotschedules -A -o wide` says which, and why."

  - name: volwarden.moves
    rules:
      - alert: VolwardenMoveHeldUp
        expr: max without (instance, pod) (volwarden_move_held_up_seconds) > 3600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A volume's move is held up.
          description: "It has waited for {{ $value | humanizeDuration }}. `kubectl get volumemoves -o wide` says which, and why."

  - name: volwarden.health
    rules:
      - alert: VolwardenVCenterDown
        expr: max without (instance, pod) (volwarden_vcenter_up) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Volwarden cannot use a vCenter.
          description: "vCenter {{ $labels.vcenter }} does not answer, is not trusted, or refuses the login. `kubectl volwarden doctor` says which."
      - alert: VolwardenConfigInvalid
        expr: min without (instance, pod) (volwarden_vcenter_config_valid) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The vCenter Secret cannot be used.
          description: "The last good settings, if any, serve only until the reconciler restarts; a changed cluster id waits for confirmation. `kubectl volwarden doctor` names the mistake."
      - alert: VolwardenNoLeader
        expr: absent(volwarden_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No reconciler is working, or none is scraped.
          description: "No volume is attached, detached, snapshotted or synced. Run `kubectl volwarden doctor`."
      - alert: VolwardenWebhookDown
        # A replica has this metric at zero until it has a certificate to serve.
        expr: absent(volwarden_webhook_certificate_expiry_timestamp_seconds > 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No webhook replica is serving, or none is scraped.
          description: "Most writes pass unjudged, and a revert that drops a VM's hold waits. Run `kubectl volwarden doctor`."
      - alert: VolwardenCertificateExpiring
        expr: min without (instance, pod) (volwarden_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The webhook's certificate is not being renewed.
          description: "It has {{ $value | humanizeDuration }} left."
