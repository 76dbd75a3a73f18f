# Every `increase` below has the same form. increase() misses what a series counted before its
# first scrape, so a series that began inside the window gives its whole value instead. It began
# there if it had no sample in the hour before, and its `_created` time, if any, is not older.
# `tooltrace serve`, known by its `_unknown` service, is exempt: it opens with the store's history.
groups:
  - name: tooltrace.recording
    interval: 1m
    rules:
      # While processes disagree the strictest counts. It outlasts a process that is down.
      - record: service_tool:tooltrace_success_objective:max
        expr: |
          max by (service, tool) (tooltrace_success_objective{tool!="_unknown"})
          or max by (service, tool) (last_over_time(tooltrace_success_objective{tool!="_unknown"}[1h]))

      - record: service_tool_outcome:tooltrace_calls:increase5m
        expr: |
          sum by (service, tool, outcome) (
            last_over_time(tooltrace_calls_total[5m])
              unless last_over_time(tooltrace_calls_total[1h] offset 5m)
              unless tooltrace_calls_created < time() - 300
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[5m])
              unless resets(tooltrace_calls_total[5m]) > 0
            or increase(tooltrace_calls_total[5m])
          )
      - record: service_tool:tooltrace_judged_calls:increase5m
        expr: sum without (outcome) (service_tool_outcome:tooltrace_calls:increase5m{outcome=~"ok|error|timeout|invalid_args|unknown_tool"})
      - record: service_tool:tooltrace_failures:ratio5m
        expr: |
          sum without (outcome) (service_tool_outcome:tooltrace_calls:increase5m{outcome=~"error|timeout|invalid_args|unknown_tool"})
          / (service_tool:tooltrace_judged_calls:increase5m > 0)
      - record: service_tool:tooltrace_expected_errors:ratio5m
        expr: |
          sum by (service, tool) (
            last_over_time(tooltrace_expected_errors_total[5m])
              unless last_over_time(tooltrace_expected_errors_total[1h] offset 5m)
              unless tooltrace_expected_errors_created < time() - 300
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[5m])
              unless resets(tooltrace_expected_errors_total[5m]) > 0
            or increase(tooltrace_expected_errors_total[5m])
          )
          / (service_tool:tooltrace_judged_calls:increase5m > 0)
      # Expected errors count only when they are over a third, or the tool has its own objective.
      - record: service_tool:tooltrace_counted_failures:ratio5m
        expr: |
          service_tool:tooltrace_failures:ratio5m
            - (service_tool:tooltrace_expected_errors:ratio5m <= 1 / 3 and service_tool:tooltrace_success_objective:max == 0.95)
          or service_tool:tooltrace_failures:ratio5m

      - record: service_tool_outcome:tooltrace_calls:increase30m
        expr: |
          sum by (service, tool, outcome) (
            last_over_time(tooltrace_calls_total[30m])
              unless last_over_time(tooltrace_calls_total[1h] offset 30m)
              unless tooltrace_calls_created < time() - 1800
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[30m])
              unless resets(tooltrace_calls_total[30m]) > 0
            or increase(tooltrace_calls_total[30m])
          )
      - record: service_tool:tooltrace_judged_calls:increase30m
        expr: sum without (outcome) (service_tool_outcome:tooltrace_calls:increase30m{outcome=~"ok|error|timeout|invalid_args|unknown_tool"})
      - record: service_tool:tooltrace_failures:ratio30m
        expr: |
          sum without (outcome) (service_tool_outcome:tooltrace_calls:increase30m{outcome=~"error|timeout|invalid_args|unknown_tool"})
          / (service_tool:tooltrace_judged_calls:increase30m > 0)
      - record: service_tool:tooltrace_expected_errors:ratio30m
        expr: |
          sum by (service, tool) (
            last_over_time(tooltrace_expected_errors_total[30m])
              unless last_over_time(tooltrace_expected_errors_total[1h] offset 30m)
              unless tooltrace_expected_errors_created < time() - 1800
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[30m])
              unless resets(tooltrace_expected_errors_total[30m]) > 0
            or increase(tooltrace_expected_errors_total[30m])
          )
          / (service_tool:tooltrace_judged_calls:increase30m > 0)
      - record: service_tool:tooltrace_counted_failures:ratio30m
        expr: |
          service_tool:tooltrace_failures:ratio30m
            - (service_tool:tooltrace_expected_errors:ratio30m <= 1 / 3 and service_tool:tooltrace_success_objective:max == 0.95)
          or service_tool:tooltrace_failures:ratio30m

      - record: service_tool_outcome:tooltrace_calls:increase1h
        expr: |
          sum by (service, tool, outcome) (
            last_over_time(tooltrace_calls_total[1h])
              unless last_over_time(tooltrace_calls_total[1h] offset 1h)
              unless tooltrace_calls_created < time() - 3600
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[1h])
              unless resets(tooltrace_calls_total[1h]) > 0
            or increase(tooltrace_calls_total[1h])
          )
      - record: service_tool:tooltrace_judged_calls:increase1h
        expr: sum without (outcome) (service_tool_outcome:tooltrace_calls:increase1h{outcome=~"ok|error|timeout|invalid_args|unknown_tool"})
      - record: service_tool:tooltrace_failures:ratio1h
        expr: |
          sum without (outcome) (service_tool_outcome:tooltrace_calls:increase1h{outcome=~"error|timeout|invalid_args|unknown_tool"})
          / (service_tool:tooltrace_judged_calls:increase1h > 0)
      - record: service_tool:tooltrace_expected_errors:ratio1h
        expr: |
          sum by (service, tool) (
            last_over_time(tooltrace_expected_errors_total[1h])
              unless last_over_time(tooltrace_expected_errors_total[1h] offset 1h)
              unless tooltrace_expected_errors_created < time() - 3600
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[1h])
              unless resets(tooltrace_expected_errors_total[1h]) > 0
            or increase(tooltrace_expected_errors_total[1h])
          )
          / (service_tool:tooltrace_judged_calls:increase1h > 0)
      - record: service_tool:tooltrace_counted_failures:ratio1h
        expr: |
          service_tool:tooltrace_failures:ratio1h
            - (service_tool:tooltrace_expected_errors:ratio1h <= 1 / 3 and service_tool:tooltrace_success_objective:max == 0.95)
          or service_tool:tooltrace_failures:ratio1h

      - record: service_tool_outcome:tooltrace_calls:increase6h
        expr: |
          sum by (service, tool, outcome) (
            last_over_time(tooltrace_calls_total[6h])
              unless last_over_time(tooltrace_calls_total[1h] offset 6h)
              unless tooltrace_calls_created < time() - 21600
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[6h])
              unless resets(tooltrace_calls_total[6h]) > 0
            or increase(tooltrace_calls_total[6h])
          )
      - record: service_tool:tooltrace_judged_calls:increase6h
        expr: sum without (outcome) (service_tool_outcome:tooltrace_calls:increase6h{outcome=~"ok|error|timeout|invalid_args|unknown_tool"})
      - record: service_tool:tooltrace_failures:ratio6h
        expr: |
          sum without (outcome) (service_tool_outcome:tooltrace_calls:increase6h{outcome=~"error|timeout|invalid_args|unknown_tool"})
          / (service_tool:tooltrace_judged_calls:increase6h > 0)
      - record: service_tool:tooltrace_expected_errors:ratio6h
        expr: |
          sum by (service, tool) (
            last_over_time(tooltrace_expected_errors_total[6h])
              unless last_over_time(tooltrace_expected_errors_total[1h] offset 6h)
              unless tooltrace_expected_errors_created < time() - 21600
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[6h])
              unless resets(tooltrace_expected_errors_total[6h]) > 0
            or increase(tooltrace_expected_errors_total[6h])
          )
          / (service_tool:tooltrace_judged_calls:increase6h > 0)
      - record: service_tool:tooltrace_counted_failures:ratio6h
        expr: |
          service_tool:tooltrace_failures:ratio6h
            - (service_tool:tooltrace_expected_errors:ratio6h <= 1 / 3 and service_tool:tooltrace_success_objective:max == 0.95)
          or service_tool:tooltrace_failures:ratio6h

      - record: service_tool_outcome:tooltrace_calls:increase1d
        expr: |
          sum by (service, tool, outcome) (
            last_over_time(tooltrace_calls_total[1d])
              unless last_over_time(tooltrace_calls_total[1h] offset 1d)
              unless tooltrace_calls_created < time() - 86400
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[1d])
              unless resets(tooltrace_calls_total[1d]) > 0
            or increase(tooltrace_calls_total[1d])
          )
      - record: service_tool:tooltrace_judged_calls:increase1d
        expr: sum without (outcome) (service_tool_outcome:tooltrace_calls:increase1d{outcome=~"ok|error|timeout|invalid_args|unknown_tool"})
      - record: service_tool:tooltrace_failures:ratio1d
        expr: |
          sum without (outcome) (service_tool_outcome:tooltrace_calls:increase1d{outcome=~"error|timeout|invalid_args|unknown_tool"})
          / (service_tool:tooltrace_judged_calls:increase1d > 0)
      - record: service_tool:tooltrace_expected_errors:ratio1d
        expr: |
          sum by (service, tool) (
            last_over_time(tooltrace_expected_errors_total[1d])
              unless last_over_time(tooltrace_expected_errors_total[1h] offset 1d)
              unless tooltrace_expected_errors_created < time() - 86400
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[1d])
              unless resets(tooltrace_expected_errors_total[1d]) > 0
            or increase(tooltrace_expected_errors_total[1d])
          )
          / (service_tool:tooltrace_judged_calls:increase1d > 0)
      - record: service_tool:tooltrace_counted_failures:ratio1d
        expr: |
          service_tool:tooltrace_failures:ratio1d
            - (service_tool:tooltrace_expected_errors:ratio1d <= 1 / 3 and service_tool:tooltrace_success_objective:max == 0.95)
          or service_tool:tooltrace_failures:ratio1d

      - record: service:tooltrace_calls:increase5m
        expr: sum by (service) (service_tool_outcome:tooltrace_calls:increase5m)
      - record: service:tooltrace_calls:increase30m
        expr: sum by (service) (service_tool_outcome:tooltrace_calls:increase30m)
      - record: service_tool:tooltrace_calls:increase30m
        expr: sum without (outcome) (service_tool_outcome:tooltrace_calls:increase30m)
      - record: service_tool:tooltrace_cancelled:ratio30m
        expr: |
          sum without (outcome) (service_tool_outcome:tooltrace_calls:increase30m{outcome="cancelled"})
          / (service_tool:tooltrace_calls:increase30m > 0)
      - record: service_tool:tooltrace_retried_calls:increase30m
        expr: |
          sum by (service, tool) (
            last_over_time(tooltrace_retried_calls_total[30m])
              unless last_over_time(tooltrace_retried_calls_total[1h] offset 30m)
              unless tooltrace_retried_calls_created < time() - 1800
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[30m])
              unless resets(tooltrace_retried_calls_total[30m]) > 0
            or increase(tooltrace_retried_calls_total[30m])
          )
      - record: service_tool:tooltrace_retried_calls:ratio30m
        expr: |
          service_tool:tooltrace_retried_calls:increase30m
          / (service_tool:tooltrace_calls:increase30m > 0)
      - record: service_sink:tooltrace_dropped_records:increase30m
        expr: |
          sum by (service, sink) (
            last_over_time(tooltrace_dropped_records_total[30m])
              unless last_over_time(tooltrace_dropped_records_total[1h] offset 30m)
              unless tooltrace_dropped_records_created < time() - 1800
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[30m])
              unless resets(tooltrace_dropped_records_total[30m]) > 0
            or increase(tooltrace_dropped_records_total[30m])
          )

      - record: service_tool_le:tooltrace_call_duration_seconds_bucket:increase30m
        expr: |
          sum by (service, tool, le) (
            last_over_time(tooltrace_call_duration_seconds_bucket[30m])
              unless last_over_time(tooltrace_call_duration_seconds_bucket[1h] offset 30m)
              unless ignoring (le) tooltrace_call_duration_seconds_created < time() - 1800
              unless on (job, instance) last_over_time(tooltrace_dropped_records_total{service="_unknown"}[30m])
              unless resets(tooltrace_call_duration_seconds_bucket[30m]) > 0
            or increase(tooltrace_call_duration_seconds_bucket[30m])
          )
      - record: service_tool:tooltrace_call_duration_seconds:p95_30m
        expr: histogram_quantile(0.95, service_tool_le:tooltrace_call_duration_seconds_bucket:increase30m) >= 0
      # It ends an hour ago, so that a jump does not become its own baseline at once.
      - record: service_tool:tooltrace_call_duration_seconds:p95_baseline
        expr: |
          histogram_quantile(0.95, sum by (service, tool, le) (
            increase(tooltrace_call_duration_seconds_bucket[6h] offset 1h)
          ))
          and sum by (service, tool) (increase(tooltrace_call_duration_seconds_count[6h] offset 1h)) >= 20
      - record: service_tool:tooltrace_call_duration_seconds:p50_5m
        expr: |
          histogram_quantile(0.5, sum by (service, tool, le) (increase(tooltrace_call_duration_seconds_bucket[5m])))
          and sum by (service, tool) (increase(tooltrace_call_duration_seconds_count[5m])) >= 10
      - record: service_tool:tooltrace_call_duration_seconds:p50_baseline
        expr: |
          histogram_quantile(0.5, sum by (service, tool, le) (
            increase(tooltrace_call_duration_seconds_bucket[6h] offset 1h)
          ))
          and service_tool:tooltrace_call_duration_seconds:p95_baseline

      # The failure rates at which the burn alerts fire: 14.4 and 6 times the error budget. A low
      # objective would put those past 100%, so each is capped, at the rate where the tool keeps
      # only a half, or three quarters, of the successes that its objective asks for.
      - record: service_tool:tooltrace_failures:fast_burn_limit
        expr: |
          14.4 * (1 - service_tool:tooltrace_success_objective:max)
            < 1 - 0.5 * service_tool:tooltrace_success_objective:max
          or 1 - 0.5 * service_tool:tooltrace_success_objective:max
      - record: service_tool:tooltrace_failures:slow_burn_limit
        expr: |
          6 * (1 - service_tool:tooltrace_success_objective:max)
            < 1 - 0.75 * service_tool:tooltrace_success_objective:max
          or 1 - 0.75 * service_tool:tooltrace_success_objective:max
