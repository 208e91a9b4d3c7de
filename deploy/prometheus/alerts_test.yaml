# Each alert is quiet for an hour, fires during half an hour of trouble, and clears after it.
# Where a named model is in trouble, a healthy default model beside it must not hide that.
rule_files: [alerts.yaml]
tests:
  - input_series:
      - {series: 'up{job="streamalign"}', values: 1x59 0x29 1x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignDown, eval_time: 53m}
      - alertname: StreamAlignDown
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, severity: critical}
            exp_annotations:
              summary: A server does not answer scrapes
              runbook: docs/deployment.md#streamaligndown
      - {alertname: StreamAlignDown, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_log_up{job="streamalign"}', values: 1x150}
      - {series: 'streamalign_log_up{job="streamalign", model="line-2"}', values: 1x59 0x29 1x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignLogUnusable, eval_time: 53m}
      - alertname: StreamAlignLogUnusable
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, model: line-2, severity: critical}
            exp_annotations:
              summary: Redis is down or has lost the log, so labels are refused
              runbook: docs/deployment.md#streamalignlogunusable
      - {alertname: StreamAlignLogUnusable, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_learner_leading{job="streamalign", instance="a"}', values: 1x150}
      - {series: 'streamalign_learner_leading{job="streamalign", model="line-2", instance="a"}', values: 1x59 0x90}
      - {series: 'streamalign_learner_leading{job="streamalign", model="line-2", instance="b"}', values: 0x89 1x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignNoLearner, eval_time: 53m}
      - alertname: StreamAlignNoLearner
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, model: line-2, severity: critical}
            exp_annotations:
              summary: No process is learning
              runbook: docs/deployment.md#streamalignnolearner
      - {alertname: StreamAlignNoLearner, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_problems{job="streamalign"}', values: 0x59 1x29 0x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignLearnerPaused, eval_time: 53m}
      - alertname: StreamAlignLearnerPaused
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, severity: critical}
            exp_annotations:
              summary: A fault, such as a full disk, has not passed
              runbook: docs/deployment.md#streamalignlearnerpaused
      - {alertname: StreamAlignLearnerPaused, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_queue_lag_seconds{job="streamalign"}', values: 30x59 0+60x29 0x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignQueueLag, eval_time: 53m}
      - alertname: StreamAlignQueueLag
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, severity: warning}
            exp_annotations:
              summary: Batches wait more than ten minutes
              runbook: docs/deployment.md#streamalignqueuelag
      - {alertname: StreamAlignQueueLag, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_failed_updates_total{job="streamalign", model="line-2"}', values: 2x59 3x90}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignUpdateFailed, eval_time: 53m}
      - alertname: StreamAlignUpdateFailed
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, model: line-2, severity: warning}
            exp_annotations:
              summary: A batch failed and was set aside
              runbook: docs/deployment.md#streamalignupdatefailed
      - {alertname: StreamAlignUpdateFailed, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_checkpoint_age_seconds{job="streamalign"}', values: 20x59 0+60x29 0x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignCheckpointOld, eval_time: 53m}
      - alertname: StreamAlignCheckpointOld
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, severity: warning}
            exp_annotations:
              summary: Updates have gone fifteen minutes without a checkpoint
              runbook: docs/deployment.md#streamaligncheckpointold
      - {alertname: StreamAlignCheckpointOld, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_replica_lag_versions{job="streamalign"}', values: 1x59 1+1x29 0x60}
      - {series: 'streamalign_model_version{job="streamalign"}', values: 0+1x59 59x29 90+1x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignReplicaStale, eval_time: 53m}
      - alertname: StreamAlignReplicaStale
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, severity: warning}
            exp_annotations:
              summary: A replica is stuck on an old version
              runbook: docs/deployment.md#streamalignreplicastale
      - {alertname: StreamAlignReplicaStale, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_drift_score{job="streamalign", model="line-2"}', values: 0.5x44 1.4x8 0.5x5 2x29 0.5x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignDrift, eval_time: 53m}
      - alertname: StreamAlignDrift
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, model: line-2, severity: warning}
            exp_annotations:
              summary: Predicted images no longer look like the learned ones
              runbook: docs/deployment.md#streamaligndrift
      - {alertname: StreamAlignDrift, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_held_out_accuracy_ratio{job="streamalign", view="mix"}', values: 0.5x150}
      - {series: 'streamalign_held_out_accuracy_ratio{job="streamalign", model="line-2", view="mix"}', values: 0.9x59 0.6x29 0.9x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignForgetting, eval_time: 53m}
      - alertname: StreamAlignForgetting
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, model: line-2, severity: warning}
            exp_annotations:
              summary: Held-out accuracy is ten points below its daily mean
              runbook: docs/deployment.md#streamalignforgetting
      - {alertname: StreamAlignForgetting, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_requests_total{job="streamalign", route="/learn", status="202"}', values: 0+6000x150}
      - {series: 'streamalign_requests_total{job="streamalign", model="line-2", route="/learn", status="202"}', values: 0+60x150}
      - {series: 'streamalign_requests_total{job="streamalign", model="line-2", route="/learn", status="503"}', values: 0+1x59 60+30x29 930x60}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignErrors, eval_time: 53m}
      - alertname: StreamAlignErrors
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, model: line-2, severity: critical}
            exp_annotations:
              summary: More than 5% of requests get a server error
              runbook: docs/deployment.md#streamalignerrors
      - {alertname: StreamAlignErrors, eval_time: 140m}
  - input_series:
      - {series: 'streamalign_reject_ratio{job="streamalign", model="line-2"}', values: 0.12x40 0.4x8 0.12x9 0.3x29 0.06x60}
      - {series: 'streamalign_false_reject_rate_ratio{job="streamalign", model="line-2"}', values: 0.05x150}
      - {series: 'streamalign_reject_ratio{job="streamalign"}', values: 0.3x150}
      - {series: 'streamalign_false_reject_rate_ratio{job="streamalign"}', values: 0.2x150}
    interval: 1m
    alert_rule_test:
      - {alertname: StreamAlignRejectRate, eval_time: 49m}
      - alertname: StreamAlignRejectRate
        eval_time: 85m
        exp_alerts:
          - exp_labels: {job: streamalign, model: line-2, severity: warning}
            exp_annotations:
              summary: Far more parts are rejected than the false-reject rate explains
              runbook: docs/deployment.md#streamalignrejectrate
      - {alertname: StreamAlignRejectRate, eval_time: 140m}
