# These read the series that recording.yml records.
groups:
  - name: tooltrace.alerts
    interval: 1m
    rules:
      - alert: ToolTraceFastBurn
        expr: |
          service_tool:tooltrace_failures:ratio1h > service_tool:tooltrace_failures:fast_burn_limit
          and service_tool:tooltrace_failures:ratio5m > service_tool:tooltrace_failures:fast_burn_limit
          and service_tool:tooltrace_judged_calls:increase1h >= 20
          and round(service_tool:tooltrace_judged_calls:increase1h * service_tool:tooltrace_failures:ratio1h) >= 5
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) failed {{ $value | humanizePercentage }} of its calls in the last hour."
          runbook: docs/runbook.md#tooltracefastburn

      - alert: ToolTraceSlowBurn
        expr: |
          service_tool:tooltrace_failures:ratio6h > service_tool:tooltrace_failures:slow_burn_limit
          and service_tool:tooltrace_failures:ratio30m > service_tool:tooltrace_failures:slow_burn_limit
          and service_tool:tooltrace_judged_calls:increase6h >= 20
          and round(service_tool:tooltrace_judged_calls:increase6h * service_tool:tooltrace_failures:ratio6h) >= 5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) failed {{ $value | humanizePercentage }} of its calls in the last 6 hours."
          runbook: docs/runbook.md#tooltraceslowburn

      # The day's failure rate must pass the budget by two standard errors, so luck is not enough.
      - alert: ToolTraceObjectiveMissed
        expr: |
          service_tool:tooltrace_failures:ratio1d
            > 1 - service_tool:tooltrace_success_objective:max + 2 * sqrt(
              service_tool:tooltrace_success_objective:max * (1 - service_tool:tooltrace_success_objective:max)
              / service_tool:tooltrace_judged_calls:increase1d
            )
          and service_tool:tooltrace_failures:ratio6h > 1 - service_tool:tooltrace_success_objective:max
          and service_tool:tooltrace_judged_calls:increase1d >= 20
          and round(service_tool:tooltrace_judged_calls:increase1d * service_tool:tooltrace_failures:ratio1d) >= 5
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) failed {{ $value | humanizePercentage }} of its calls in the last day, more than its objective allows."
          runbook: docs/runbook.md#tooltraceobjectivemissed

      # One bucket's top is up to 3 times the last, so a smaller factor would fire on a slight drift.
      - alert: ToolTraceLatencyJump
        expr: |
          service_tool:tooltrace_call_duration_seconds:p95_30m > 0.5
            > 3 * service_tool:tooltrace_call_duration_seconds:p95_baseline
          and ignoring (le) service_tool_le:tooltrace_call_duration_seconds_bucket:increase30m{le="+Inf"} >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) has a P95 of {{ $value | humanizeDuration }}, over 3 times its usual."
          runbook: docs/runbook.md#tooltracelatencyjump

      - alert: ToolTraceRetryStorm
        expr: |
          service_tool:tooltrace_retried_calls:ratio30m{tool!="_unknown"} > 0.25
          and service_tool:tooltrace_retried_calls:increase30m >= 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) has a retry rate of {{ $value | humanizePercentage }}."
          runbook: docs/runbook.md#tooltraceretrystorm

      - alert: ToolTraceCallsCancelled
        expr: |
          service_tool:tooltrace_cancelled:ratio30m > 0.1
          and ignoring (outcome) service_tool_outcome:tooltrace_calls:increase30m{outcome="cancelled"} >= 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) had {{ $value | humanizePercentage }} of its calls cancelled, and may be hanging."
          runbook: docs/runbook.md#tooltracecallscancelled

      - alert: ToolTraceInventedTools
        expr: |
          service_tool:tooltrace_calls:increase30m{tool="_unknown"} >= 5
            > ignoring (tool) group_left 0.01 * sum without (tool) (service_tool:tooltrace_calls:increase30m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The model in {{ $labels.service }} made {{ printf "%.0f" $value }} calls in 30 minutes to tools that do not exist.'
          runbook: docs/runbook.md#tooltraceinventedtools

      - alert: ToolTraceRecordsDropped
        expr: service_sink:tooltrace_dropped_records:increase30m{service!="_unknown"} > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.service }} lost {{ printf "%.0f" $value }} records from its {{ $labels.sink }} in 30 minutes.'
          runbook: docs/runbook.md#tooltracerecordsdropped

      # Only `tooltrace serve` gives the service `_unknown` here. What it lacks, every figure lacks.
      - alert: ToolTraceCallsLost
        expr: sum(service_sink:tooltrace_dropped_records:increase30m{service="_unknown"}) > 0
        labels:
          severity: warning
        annotations:
          summary: 'At least {{ printf "%.0f" $value }} calls in 30 minutes never reached the store, so its figures are incomplete.'
          runbook: docs/runbook.md#tooltracecallslost

      # In turn: a server does not answer; a job has lost its server, as when a pod is deleted; or
      # no target of the shipped job answers, which also covers a server that was never reached.
      - alert: ToolTraceServerDown
        expr: |
          group by (job) (
            up == 0 and on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[1d])
            or last_over_time(tooltrace_dropped_records_total{service="_unknown"}[1d])
              unless on (job) tooltrace_dropped_records_total{service="_unknown"}
            or max by (job) (up{job="tooltrace"}) == 0
          )
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus gets no metrics from tooltrace in the job {{ $labels.job }}, so a broken tool would go unnoticed."
          runbook: docs/runbook.md#tooltraceserverdown
