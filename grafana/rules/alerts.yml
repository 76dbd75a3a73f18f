# These read the series that recording.yml records.
groups:
  - name: tooltrace.alerts
    interval: 1m
    rules:
      - alert: ToolTraceFastBurn
        expr: |
          service_tool:tooltrace_counted_failures:ratio1h > service_tool:tooltrace_failures:fast_burn_limit
          and service_tool:tooltrace_counted_failures:ratio5m > service_tool:tooltrace_failures:fast_burn_limit
          and service_tool:tooltrace_judged_calls:increase1h >= 20
          and round(service_tool:tooltrace_judged_calls:increase1h * service_tool:tooltrace_counted_failures:ratio1h) >= 5
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) failed {{ $value | humanizePercentage }} of its calls in the last hour."
          runbook: docs/runbook.md#tooltracefastburn

      - alert: ToolTraceSlowBurn
        expr: |
          service_tool:tooltrace_counted_failures:ratio6h > service_tool:tooltrace_failures:slow_burn_limit
          and service_tool:tooltrace_counted_failures:ratio30m > service_tool:tooltrace_failures:slow_burn_limit
          and service_tool:tooltrace_judged_calls:increase6h >= 20
          and round(service_tool:tooltrace_judged_calls:increase6h * service_tool:tooltrace_counted_failures:ratio6h) >= 5
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) failed {{ $value | humanizePercentage }} of its calls in the last 6 hours."
          runbook: docs/runbook.md#tooltraceslowburn

      # The day's failure rate must pass the budget by two standard errors, so luck is not enough.
      - alert: ToolTraceObjectiveMissed
        expr: |
          service_tool:tooltrace_counted_failures:ratio1d
            > 1 - service_tool:tooltrace_success_objective:max + 2 * sqrt(
              service_tool:tooltrace_success_objective:max * (1 - service_tool:tooltrace_success_objective:max)
              / service_tool:tooltrace_judged_calls:increase1d
            )
          and service_tool:tooltrace_counted_failures:ratio6h > 1 - service_tool:tooltrace_success_objective:max
          and service_tool:tooltrace_judged_calls:increase1d >= 20
          and round(service_tool:tooltrace_judged_calls:increase1d * service_tool:tooltrace_counted_failures:ratio1d) >= 5
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) failed {{ $value | humanizePercentage }} of its calls in the last day, more than its objective allows."
          runbook: docs/runbook.md#tooltraceobjectivemissed

      # The share must double, gain 3 points and pass its baseline by five standard errors.
      - alert: ToolTraceExpectedErrorsJump
        expr: |
          service_tool:tooltrace_expected_errors:ratio30m
            > 2 * service_tool:tooltrace_expected_errors:ratio6h offset 1h
            > 0.03 + service_tool:tooltrace_expected_errors:ratio6h offset 1h
            > service_tool:tooltrace_expected_errors:ratio6h offset 1h
              + 5 * sqrt(service_tool:tooltrace_expected_errors:ratio30m / service_tool:tooltrace_judged_calls:increase30m)
          and service_tool:tooltrace_judged_calls:increase6h offset 1h >= 100
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.tool }} ({{ $labels.service }}) answered "no" to {{ $value | humanizePercentage }} of its calls, over twice its usual.'
          runbook: docs/runbook.md#tooltraceexpectederrorsjump

      # In turn: no call in 5 minutes, and none in 30, where every such window had ten a week ago,
      # from 75 minutes before this time to 75 after. Until there is a week of history, a service
      # that was busy within the hour is compared with yesterday, but not from Friday noon to Sunday.
      - alert: ToolTraceSilence
        expr: |
          (
            min_over_time(service:tooltrace_calls:increase5m[150m] offset 166h45m) >= 10
              and count_over_time(service:tooltrace_calls:increase5m[150m] offset 166h45m) >= 140
            or min_over_time(service:tooltrace_calls:increase5m[150m] offset 22h45m) >= 10
              and count_over_time(service:tooltrace_calls:increase5m[150m] offset 22h45m) >= 140
              and max_over_time(service:tooltrace_calls:increase5m[1h]) >= 10
              and on () (day_of_week() + 6) % 7 * 24 + hour() < 4 * 24 + 12
              unless last_over_time(service:tooltrace_calls:increase5m[7d] offset 7d)
          ) unless service:tooltrace_calls:increase5m > 0
          or (
            min_over_time(service:tooltrace_calls:increase30m[150m] offset 166h45m) >= 10
              and count_over_time(service:tooltrace_calls:increase30m[150m] offset 166h45m) >= 140
          ) unless service:tooltrace_calls:increase30m > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service }} has stopped making tool calls, at a time when it is usually busy."
          runbook: docs/runbook.md#tooltracesilence

      - alert: ToolTraceSevereSlowdown
        expr: |
          service_tool:tooltrace_call_duration_seconds:p50_5m
            > 10 * service_tool:tooltrace_call_duration_seconds:p50_baseline
            > 5 + service_tool:tooltrace_call_duration_seconds:p50_baseline
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.tool }} ({{ $labels.service }}) has a median of {{ $value | humanizeDuration }}, over 10 times its usual."
          runbook: docs/runbook.md#tooltracesevereslowdown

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

      # Labels name neither the tool nor the conversation, so a tenth of the calls stands for them.
      - alert: ToolTraceMissingTool
        expr: |
          sum by (service, tool) (service_tool_outcome:tooltrace_calls:increase5m{tool="_unknown"}) >= 10
            > ignoring (tool) group_left 0.1 * service:tooltrace_calls:increase5m
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Over a tenth of the calls in {{ $labels.service }} are to tools that do not exist."
          runbook: docs/runbook.md#tooltracemissingtool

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
