groups:
  # Gives the gauges of Flink's reporter the names that `streamfold run --prometheus` has.
  - name: streamfold-on-flink
    rules:
      - record: streamfold_samples
        expr: max by (job_name) (flink_taskmanager_job_task_operator_streamfold_samples)
      - record: streamfold_rejected
        expr: max by (job_name) (flink_taskmanager_job_task_operator_streamfold_rejected)
      - record: streamfold_lost
        expr: max by (job_name) (flink_taskmanager_job_task_operator_streamfold_lost)
      - record: streamfold_labels
        expr: max by (job_name) (flink_taskmanager_job_task_operator_streamfold_labels)
      - record: streamfold_pending_labels
        expr: max by (job_name) (flink_taskmanager_job_task_operator_streamfold_pending_labels)
      - record: streamfold_model_bytes
        expr: max by (job_name) (flink_taskmanager_job_task_operator_streamfold_model_bytes)
      - record: streamfold_lag
        expr: sum by (job_name) (flink_taskmanager_job_task_operator_pendingRecords{job_name=~"streamfold.*"})
      - record: streamfold_alert
        expr: max by (job_name, kind, column) (flink_taskmanager_job_task_operator_streamfold_kind_column_alert) > 0
      # These are in millionths, and far below zero when undefined.
      - record: streamfold_window_score
        expr: (max by (job_name, model, metric) (flink_taskmanager_job_task_operator_streamfold_model_metric_window_score) > -1e14) / 1e6

  - name: streamfold
    rules:
      - alert: StreamfoldAlert
        expr: streamfold_alert > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }}{{ $labels.run }} reports {{ $labels.kind }} on {{ $labels.column }}."
      - alert: StreamfoldStalled
        expr: changes(streamfold_samples[10m]) + changes(streamfold_rejected[10m]) + changes(streamfold_labels[10m]) == 0 and streamfold_lag > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }}{{ $labels.run }} has records to read, and uses none."
      - alert: StreamfoldFallingBehind
        expr: streamfold_lag > 100000 and deriv(streamfold_lag[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }}{{ $labels.run }} is {{ $value }} records behind, and losing ground."
      - alert: StreamfoldGone
        expr: streamfold_samples offset 15m unless streamfold_samples
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }}{{ $labels.run }} no longer gives metrics."
      # Needs the JobManager's reporter too.
      - alert: StreamfoldRestarting
        expr: increase(flink_jobmanager_job_numRestarts{job_name=~"streamfold.*"}[10m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} keeps restarting; `streamfold jobs` has the cause."
