# promtool's tests of the rendered rules. Each check lists every alert that fires at that time, so it also shows that
# the others do not. A sample is a minute, and `1x9` is ten samples.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: a healthy pair of each is silent, also while a new replica has no certificate yet
    interval: 1m
    input_series:
      - &leader {series: 'volwarden_leader{pod="a"}', values: 1x200}
      - &certificate {series: 'volwarden_webhook_certificate_expiry_timestamp_seconds{pod="c"}', values: 7776000x200}
      - {series: 'volwarden_leader{pod="b"}', values: 0x200}
      - {series: 'volwarden_webhook_certificate_expiry_timestamp_seconds{pod="d"}', values: 0x200}
      - {series: 'volwarden_stuck_volumes{reason="DiskLost"}', values: 0x200}
      - {series: 'volwarden_oldest_transfer_age_seconds', values: 20x200}
      - {series: 'volwarden_failing_attachments', values: 0x200}
      - {series: 'volwarden_other_attachment_controller', values: 0x200}
      - {series: 'volwarden_sync_passes_total{result="failure",vcenter="vc"}', values: 3x200}
      - {series: 'volwarden_sync_failing_volumes{vcenter="vc"}', values: 0x200}
      - {series: 'volwarden_sync_cluster_id_suspect{vcenter="vc"}', values: 0x200}
      - {series: 'volwarden_group_snapshots{state="ready"}', values: 5x200}
      - {series: 'volwarden_group_snapshots{state="failing"}', values: 0x200}
      - {series: 'volwarden_group_snapshot_errors_total{cause="attached"}', values: 0+1x200}
      - {series: 'volwarden_freezes_overdue', values: 0x200}
      - {series: 'volwarden_agent_overdue_volumes{pod="e"}', values: 0x200}
      - {series: 'volwarden_agent_watchdog_up{pod="e"}', values: 1x200}
      - {series: 'volwarden_findings{check="missing-disk",severity="error"}', values: 0x200}
      - {series: 'volwarden_findings{check="released-volume",severity="info"}', values: 4x200}
      - {series: 'volwarden_audit_unchecked{check="missing-disk"}', values: 0x200}
      - {series: 'volwarden_audit_last_pass_timestamp_seconds', values: 0x30 1860x30 3720x30 5580x30 7440x30}
      - {series: 'volwarden_audit_interval_seconds', values: 1800x200}
      - {series: 'volwarden_vcenter_up{vcenter="vc"}', values: 1x200}
      - {series: 'volwarden_vcenter_config_valid', values: 1x200}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, vcenter) (ALERTS{alertstate="firing"})', eval_time: 2h, exp_samples: []}

  - name: the stuck states fire in order of urgency, and stop when they are resolved
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_stuck_volumes{reason="DiskLost",pod="a"}', values: 2x40 0x20}
      - {series: 'volwarden_stuck_volumes{reason="DiskAmbiguous"}', values: 0x2 1x37 0x20}
      - {series: 'volwarden_stuck_volumes{reason="VolumeIdChanged"}', values: 0x4 1x35 0x20}
      - {series: 'volwarden_stuck_volumes{reason="RecordMissing"}', values: 0x4 1x35 0x20}
      - {series: 'volwarden_stuck_volumes{reason="NeedsConsolidation"}', values: 1x40 0x20}
      - {series: 'volwarden_stuck_volumes{reason="DetachBlocked"}', values: 1x40 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 2m, exp_samples: [&lost {labels: '{alertname="VolwardenDiskLost"}', value: 1}]}
      - {expr: *firing, eval_time: 5m, exp_samples: [*lost, &ambiguous {labels: '{alertname="VolwardenDiskAmbiguous"}', value: 1}]}
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - *lost
          - *ambiguous
          - &changed {labels: '{alertname="VolwardenVolumeIdChanged"}', value: 1}
          - &unrecorded {labels: '{alertname="VolwardenRecordMissing"}', value: 1}
          - &delta {labels: '{alertname="VolwardenNeedsConsolidation"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples: [*lost, *ambiguous, *changed, *unrecorded, *delta, {labels: '{alertname="VolwardenDetachBlocked"}', value: 1}]
      - {expr: *firing, eval_time: 41m, exp_samples: []}
    alert_rule_test:
      - alertname: VolwardenDiskLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, reason: DiskLost}
            exp_annotations:
              summary: A volume's disk cannot be found.
              description: No file can be found for 2 volume(s). `kubectl volwarden status -A` names them.
              runbook_url: https://example.com/runbook#volwardendisklost

  - name: a failover does not restart a wait
    interval: 1m
    input_series:
      - *certificate
      - {series: 'volwarden_leader{pod="a"}', values: 1x20 stale}
      - {series: 'volwarden_leader{pod="b"}', values: 0x21 1x20}
      - {series: 'volwarden_failing_attachments{pod="a",instance="a"}', values: 1x20 stale}
      - {series: 'volwarden_failing_attachments{pod="b",instance="b"}', values: _x21 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="VolwardenAttachmentsFailing"}', value: 1}]}

  - name: an old transfer, and then a second controller
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: volwarden_oldest_transfer_age_seconds, values: 0+60x20 0x20}
      - {series: volwarden_other_attachment_controller, values: 0x29 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 18m, exp_samples: [{labels: '{alertname="VolwardenTransferStalled"}', value: 1}]}
      - {expr: *firing, eval_time: 32m, exp_samples: [{labels: '{alertname="VolwardenOtherAttachmentController"}', value: 1}]}

  - name: sync fails only where no pass succeeds, whether or not one ever did
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_sync_passes_total{result="failure",vcenter="never",pod="a"}', values: 1+2x60}
      - {series: 'volwarden_sync_passes_total{result="failure",vcenter="once",pod="a"}', values: 1+2x60}
      - {series: 'volwarden_sync_last_success_timestamp_seconds{vcenter="once",pod="a"}', values: 0x60}
      - {series: 'volwarden_sync_passes_total{result="failure",vcenter="flaky",pod="a"}', values: 1+2x60}
      - {series: 'volwarden_sync_last_success_timestamp_seconds{vcenter="flaky",pod="a"}', values: 0+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: []}
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="VolwardenSyncFailing",vcenter="never"}', value: 1}
          - {labels: '{alertname="VolwardenSyncFailing",vcenter="once"}', value: 1}

  - name: a suspect id, and volumes that cannot be mended
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_sync_cluster_id_suspect{vcenter="vc"}', values: 1x30 0x40}
      - {series: 'volwarden_sync_failing_volumes{vcenter="vc"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="VolwardenClusterIdSuspect",vcenter="vc"}', value: 1}]}
      - {expr: *firing, eval_time: 1h, exp_samples: [{labels: '{alertname="VolwardenSyncVolumesFailing",vcenter="vc"}', value: 1}]}

  - name: the first unrecorded snapshot counts, and so does the next
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_group_snapshot_errors_total{cause="unrecorded"}', values: _x20 1x99 2x20}
      - {series: 'volwarden_group_snapshots{state="failing"}', values: 1x17 0x150}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="VolwardenGroupSnapshotsFailing"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: &unrecorded [{labels: '{alertname="VolwardenGroupSnapshotUnrecorded"}', value: 1}]}
      - {expr: *firing, eval_time: 90m, exp_samples: []}
      - {expr: *firing, eval_time: 121m, exp_samples: *unrecorded}

  - name: a nightly schedule fails for a week, through a change of leader, and then succeeds
    interval: 1m
    input_series:
      - {series: 'volwarden_leader{pod="a"}', values: 1x10200}
      - {series: 'volwarden_webhook_certificate_expiry_timestamp_seconds{pod="c"}', values: 7776000x10200}
      - {series: 'volwarden_schedule_overdue_seconds{pod="a"}', values: 0+60x3000 stale}
      - {series: 'volwarden_schedule_overdue_seconds{pod="b"}', values: _x3005 180300+60x7075 0x100}
    promql_expr_test:
      - {expr: *firing, eval_time: 75m, exp_samples: []}
      - {expr: *firing, eval_time: 76m, exp_samples: &overdue [{labels: '{alertname="VolwardenScheduleOverdue"}', value: 1}]}
      - {expr: *firing, eval_time: 3003m, exp_samples: *overdue}
      - {expr: *firing, eval_time: 3012m, exp_samples: *overdue}
      - {expr: *firing, eval_time: 7d, exp_samples: *overdue}
      - {expr: *firing, eval_time: 10092m, exp_samples: []}

  - name: a schedule that is resumed owes a run only until it has caught up
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: volwarden_schedule_overdue_seconds, values: 0x4 604800x2 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 16m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - name: CNS does not catch up with a move for two hours
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: volwarden_move_held_up_seconds, values: 0+60x119 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 61m, exp_samples: []}
      - {expr: *firing, eval_time: 62m, exp_samples: [{labels: '{alertname="VolwardenMoveHeldUp"}', value: 1}]}
      - {expr: *firing, eval_time: 120m, exp_samples: []}

  - name: a bad Secret, and one vCenter of two that stays down
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_vcenter_config_valid{pod="a"}', values: 0x6 1x20}
      - {series: 'volwarden_vcenter_up{vcenter="down"}', values: 0x20}
      - {series: 'volwarden_vcenter_up{vcenter="restarted"}', values: 0x8 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="VolwardenConfigInvalid"}', value: 1}]}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="VolwardenVCenterDown",vcenter="down"}', value: 1}]}

  - name: a confirmed error fires soon and a warning later, once for each check, until they are mended
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_findings{check="missing-disk",severity="error"}', values: 3x40 0x20}
      - {series: 'volwarden_findings{check="node-vm-down",severity="error"}', values: 1x40 0x20}
      - {series: 'volwarden_findings{check="datastore-full",severity="warning"}', values: 1x40 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 2m, exp_samples: [&errors {labels: '{alertname="VolwardenAuditError"}', value: 2}]}
      - {expr: *firing, eval_time: 30m, exp_samples: [*errors, {labels: '{alertname="VolwardenAuditWarning"}', value: 1}]}
      - {expr: *firing, eval_time: 45m, exp_samples: []}

  - name: checks that stay blind through a change of leader fire once
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_audit_unchecked{check="missing-disk",pod="a"}', values: 1x60 stale}
      - {series: 'volwarden_audit_unchecked{check="missing-disk",pod="b"}', values: _x65 1x70 0x30}
      - {series: 'volwarden_audit_unchecked{check="dies-with-vm",pod="b"}', values: _x65 1x70 0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 119m, exp_samples: []}
      - {expr: *firing, eval_time: 2h, exp_samples: [{labels: '{alertname="VolwardenAuditIncomplete"}', value: 1}]}
      - {expr: *firing, eval_time: 150m, exp_samples: []}

  - name: an audit is overdue half an hour after its own interval, however long that is
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_audit_last_pass_timestamp_seconds', values: 60x170 10260x29}
      - {series: 'volwarden_audit_interval_seconds', values: 7200x200}
    promql_expr_test:
      - {expr: *firing, eval_time: 150m, exp_samples: []}
      - {expr: *firing, eval_time: 155m, exp_samples: [{labels: '{alertname="VolwardenAuditOverdue"}', value: 1}]}
      - {expr: *firing, eval_time: 175m, exp_samples: []}

  - name: an overdue freeze fires by the word of either side, but a thaw that is a moment late does not
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_freezes_overdue{pod="a"}', values: 0x4 1x4 0x20}
      - {series: 'volwarden_agent_overdue_volumes{pod="e"}', values: 0 2 0x12 2x4 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: &overdue [{labels: '{alertname="VolwardenFreezeOverdue"}', value: 1}]}
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: *overdue}

  - name: a watchdog that stays away fires, and one that restarts does not
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_agent_watchdog_up{pod="e"}', values: 0x20}
      - {series: 'volwarden_agent_watchdog_up{pod="f"}', values: 0x5 1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="VolwardenWatchdogDown"}', value: 1}]}

  - name: replicas that neither lead nor serve count as none, and so do replicas that are gone
    interval: 1m
    input_series:
      - {series: volwarden_leader, values: 0x10}
      - {series: volwarden_webhook_certificate_expiry_timestamp_seconds, values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples: &down
          - {labels: '{alertname="VolwardenNoLeader"}', value: 1}
          - {labels: '{alertname="VolwardenWebhookDown"}', value: 1}
      - {expr: *firing, eval_time: 30m, exp_samples: *down}

  - name: the replica with the oldest certificate counts, once it has under a week left
    interval: 1m
    input_series:
      - *leader
      - *certificate
      - {series: 'volwarden_webhook_certificate_expiry_timestamp_seconds{pod="d"}', values: 608400x200}
    promql_expr_test:
      - {expr: *firing, eval_time: 1h, exp_samples: []}
      - {expr: *firing, eval_time: 2h, exp_samples: [{labels: '{alertname="VolwardenCertificateExpiring"}', value: 1}]}
