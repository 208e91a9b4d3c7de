# An alert about a model has the label `model`.
groups:
  - name: streamalign
    rules:
      - alert: StreamAlignDown
        expr: up{job=~"streamalign.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A server does not answer scrapes
          runbook: docs/deployment.md#streamaligndown
      - alert: StreamAlignLogUnusable
        expr: min by (job, model) (streamalign_log_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis is down or has lost the log, so labels are refused
          runbook: docs/deployment.md#streamalignlogunusable
      - alert: StreamAlignNoLearner
        expr: sum by (job, model) (streamalign_learner_leading) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No process is learning
          runbook: docs/deployment.md#streamalignnolearner
      - alert: StreamAlignLearnerPaused
        expr: max by (job, model) (streamalign_problems) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A fault, such as a full disk, has not passed
          runbook: docs/deployment.md#streamalignlearnerpaused
      - alert: StreamAlignQueueLag
        expr: max by (job, model) (streamalign_queue_lag_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Batches wait more than ten minutes
          runbook: docs/deployment.md#streamalignqueuelag
      - alert: StreamAlignUpdateFailed
        expr: max by (job, model) (increase(streamalign_failed_updates_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A batch failed and was set aside
          runbook: docs/deployment.md#streamalignupdatefailed
      - alert: StreamAlignCheckpointOld
        expr: max by (job, model) (streamalign_checkpoint_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Updates have gone fifteen minutes without a checkpoint
          runbook: docs/deployment.md#streamaligncheckpointold
      - alert: StreamAlignReplicaStale
        expr: streamalign_replica_lag_versions > 0 and changes(streamalign_model_version[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica is stuck on an old version
          runbook: docs/deployment.md#streamalignreplicastale
      - alert: StreamAlignDrift
        expr: max by (job, model) (streamalign_drift_score) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Predicted images no longer look like the learned ones
          runbook: docs/deployment.md#streamaligndrift
      - alert: StreamAlignRejectRate
        expr: max by (job, model) (streamalign_reject_ratio - 2 * streamalign_false_reject_rate_ratio) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Far more parts are rejected than the false-reject rate explains
          runbook: docs/deployment.md#streamalignrejectrate
      - alert: StreamAlignForgetting
        expr: min by (job, model) (streamalign_held_out_accuracy_ratio{view="mix"}) < min by (job, model) (avg_over_time(streamalign_held_out_accuracy_ratio{view="mix"}[1d])) - 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Held-out accuracy is ten points below its daily mean
          runbook: docs/deployment.md#streamalignforgetting
      - alert: StreamAlignErrors
        expr: sum by (job, model) (rate(streamalign_requests_total{status=~"5..", route!~"/readyz|/v2/health/ready"}[5m])) > 0.05 * sum by (job, model) (rate(streamalign_requests_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: More than 5% of requests get a server error
          runbook: docs/deployment.md#streamalignerrors
