# Cases for `promtool test rules`, one sample a minute. Each group lists every alert that fires,
# so a tool that it does not list is a case of staying quiet.
rule_files:
  - ../../grafana/rules/recording.yml
  - ../../grafana/rules/alerts.yml
evaluation_interval: 1m
group_eval_order: [tooltrace.recording, tooltrace.alerts]

tests:
  - name: fast burn follows each tool's own objective
    interval: 1m
    input_series:
      # Three tools fail 20% of their calls. Only for the strictest is that 14.4 times the budget.
      - {series: 'tooltrace_success_objective{service="shop",tool="strict"}', values: 0.99+0x10}
      - {series: 'tooltrace_calls_total{service="shop",tool="strict",outcome="ok"}', values: 0+8x10}
      - {series: 'tooltrace_calls_total{service="shop",tool="strict",outcome="timeout"}', values: 0+2x10}
      - {series: 'tooltrace_success_objective{service="shop",tool="usual"}', values: 0.95+0x10}
      - {series: 'tooltrace_calls_total{service="shop",tool="usual",outcome="ok"}', values: 0+8x10}
      - {series: 'tooltrace_calls_total{service="shop",tool="usual",outcome="timeout"}', values: 0+2x10}
      - {series: 'tooltrace_success_objective{service="lab",tool="strict"}', values: 0.8+0x10}
      - {series: 'tooltrace_calls_total{service="lab",tool="strict",outcome="ok"}', values: 0+8x10}
      - {series: 'tooltrace_calls_total{service="lab",tool="strict",outcome="timeout"}', values: 0+2x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: ToolTraceFastBurn
        exp_alerts:
          - exp_labels: {severity: critical, service: shop, tool: strict}
            exp_annotations:
              summary: strict (shop) failed 20% of its calls in the last hour.
              runbook: docs/runbook.md#tooltracefastburn

  - name: burn alerts fire for a low objective, and not when it is met
    interval: 1m
    input_series:
      - {series: 'tooltrace_success_objective{service="shop",tool="down"}', values: 0.5+0x20}
      - {series: 'tooltrace_calls_total{service="shop",tool="down",outcome="ok"}', values: 0+2x20}
      - {series: 'tooltrace_calls_total{service="shop",tool="down",outcome="error"}', values: 0+8x20}
      - {series: 'tooltrace_success_objective{service="shop",tool="poor"}', values: 0.5+0x20}
      - {series: 'tooltrace_calls_total{service="shop",tool="poor",outcome="ok"}', values: 0+3x20}
      - {series: 'tooltrace_calls_total{service="shop",tool="poor",outcome="invalid_args"}', values: 0+7x20}
      - {series: 'tooltrace_success_objective{service="shop",tool="as_agreed"}', values: 0.5+0x20}
      - {series: 'tooltrace_calls_total{service="shop",tool="as_agreed",outcome="ok"}', values: 0+5x20}
      - {series: 'tooltrace_calls_total{service="shop",tool="as_agreed",outcome="error"}', values: 0+5x20}
      - {series: 'tooltrace_success_objective{service="shop",tool="no_promise"}', values: 0+0x20}
      - {series: 'tooltrace_calls_total{service="shop",tool="no_promise",outcome="error"}', values: 0+9x20}
    promql_expr_test:
      - expr: &firing group by (alertname, tool) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ToolTraceFastBurn",tool="down"}', value: 1}
          - {labels: '{alertname="ToolTraceSlowBurn",tool="down"}', value: 1}
          - {labels: '{alertname="ToolTraceSlowBurn",tool="poor"}', value: 1}

  - name: burn alerts need traffic, and leave out denied and paused calls
    interval: 1m
    input_series:
      - {series: 'tooltrace_success_objective{service="shop",tool="rare"}', values: 0.95+0x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="rare",outcome="error"}', values: 0+1x18}
      - {series: 'tooltrace_success_objective{service="shop",tool="perfect"}', values: 1+0x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="perfect",outcome="ok"}', values: 0+50x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="perfect",outcome="error"}', values: 0 1+0x17}
      - {series: 'tooltrace_success_objective{service="shop",tool="guarded"}', values: 0.99+0x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="guarded",outcome="ok"}', values: 0+5x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="guarded",outcome="error"}', values: 0+0x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="guarded",outcome="denied"}', values: 0+50x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="guarded",outcome="paused"}', values: 0+50x18}
      - {series: 'tooltrace_success_objective{service="shop",tool="idle"}', values: 0.95+0x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="idle",outcome="error"}', values: 0+0x18}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}
      - {expr: ALERTS, eval_time: 18m, exp_samples: []}

  - name: the long and the short window must agree
    interval: 1m
    input_series:
      - {series: 'tooltrace_success_objective{service="shop",tool="mended"}', values: 0.99+0x60}
      - {series: 'tooltrace_calls_total{service="shop",tool="mended",outcome="ok"}', values: 0+0x20 10+10x39}
      - {series: 'tooltrace_calls_total{service="shop",tool="mended",outcome="error"}', values: 0+10x20 200+0x39}
      - {series: 'tooltrace_success_objective{service="shop",tool="blip"}', values: 0.99+0x60}
      - {series: 'tooltrace_calls_total{service="shop",tool="blip",outcome="ok"}', values: 0+10x60}
      - {series: 'tooltrace_calls_total{service="shop",tool="blip",outcome="error"}', values: 0+0x55 5+5x4}
    alert_rule_test:
      - eval_time: 30m
        alertname: ToolTraceSlowBurn
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, tool: mended}
            exp_annotations:
              summary: mended (shop) failed 66.67% of its calls in the last 6 hours.
              runbook: docs/runbook.md#tooltraceslowburn
      - {eval_time: 30m, alertname: ToolTraceFastBurn, exp_alerts: []}
    promql_expr_test:
      - {expr: *firing, eval_time: 60m, exp_samples: []}

  - name: failures before a series' first scrape count, unless the series is old
    interval: 1m
    input_series:
      - {series: 'tooltrace_success_objective{service="shop",tool="new"}', values: _x5 0.95+0x5}
      - {series: 'tooltrace_calls_total{service="shop",tool="new",outcome="error"}', values: _x5 50+0x5}
      - {series: 'tooltrace_calls_created{service="shop",tool="new",outcome="error"}', values: _x5 290+0x5}
      # Multiprocess mode has no `_created`.
      - {series: 'tooltrace_success_objective{service="shop",tool="workers"}', values: _x5 0.95+0x5}
      - {series: 'tooltrace_calls_total{service="shop",tool="workers",outcome="error"}', values: _x5 50+0x5}
      - {series: 'tooltrace_success_objective{service="shop",tool="old"}', values: _x5 0.95+0x5}
      - {series: 'tooltrace_calls_total{service="shop",tool="old",outcome="error"}', values: _x5 50+0x5}
      - {series: 'tooltrace_calls_created{service="shop",tool="old",outcome="error"}', values: _x5 -900000+0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="ToolTraceFastBurn",tool="new"}', value: 1}
          - {labels: '{alertname="ToolTraceFastBurn",tool="workers"}', value: 1}

  - name: counts survive restarts and missed scrapes, and add up across instances
    interval: 1m
    input_series:
      - {series: 'tooltrace_calls_total{service="shop",tool="restarted",outcome="ok"}', values: 0+10x10 0+10x9}
      - {series: 'tooltrace_calls_total{service="shop",tool="missed",outcome="ok"}', values: 900+0x2 stale _x13 900+0x2}
      - {series: 'tooltrace_calls_total{service="shop",tool="spread",outcome="ok",instance="a"}', values: 7 9 stale}
      - {series: 'tooltrace_calls_total{service="shop",tool="spread",outcome="ok",instance="b"}', values: _x9 4+0x11}
    promql_expr_test:
      - expr: service_tool:tooltrace_judged_calls:increase5m{tool="missed"} + 0
        eval_time: 20m
        exp_samples:
          - {labels: '{service="shop",tool="missed"}', value: 0}
      - expr: service_tool:tooltrace_judged_calls:increase1h{tool!="missed"} + 0
        eval_time: 20m
        exp_samples:
          - {labels: '{service="shop",tool="restarted"}', value: 190}
          - {labels: '{service="shop",tool="spread"}', value: 13}

  - name: a steady miss of the objective is reported, and one within luck is not
    interval: 1m
    input_series:
      - {series: 'tooltrace_success_objective{service="shop",tool="weak"}', values: 0.95+0x80}
      - {series: 'tooltrace_calls_total{service="shop",tool="weak",outcome="ok"}', values: 0+18x80}
      - {series: 'tooltrace_calls_total{service="shop",tool="weak",outcome="error"}', values: 0+2x80}
      - {series: 'tooltrace_success_objective{service="shop",tool="close"}', values: 0.95+0x80}
      - {series: 'tooltrace_calls_total{service="shop",tool="close",outcome="ok"}', values: 0+17x80}
      - {series: 'tooltrace_calls_total{service="shop",tool="close",outcome="error"}', values: 0+1x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="ToolTraceObjectiveMissed",tool="weak"}', value: 1}

  - name: latency jumps, and does not when it only crosses a bucket, stays quick or has few calls
    interval: 1m
    input_series:
      # From minute 70, each tool's calls land in a higher bucket.
      - {series: 'tooltrace_call_duration_seconds_count{service="shop",tool="jumped"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="jumped",le="0.1"}', values: 0+10x70 700+0x29}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="jumped",le="2.5"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="jumped",le="+Inf"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_count{service="shop",tool="drifted"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="drifted",le="5.0"}', values: 0+0x100}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="drifted",le="10.0"}', values: 0+10x70 700+0x29}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="drifted",le="30.0"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="drifted",le="+Inf"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_count{service="shop",tool="quick"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="quick",le="0.001"}', values: 0+10x70 700+0x29}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="quick",le="0.1"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="quick",le="+Inf"}', values: 0+10x100}
      - {series: 'tooltrace_call_duration_seconds_count{service="shop",tool="rare"}', values: 0+10x50 500+0x19 503+0x29}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="rare",le="0.1"}', values: 0+10x50 500+0x49}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="rare",le="2.5"}', values: 0+10x50 500+0x19 503+0x29}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="rare",le="+Inf"}', values: 0+10x50 500+0x19 503+0x29}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 69m, exp_samples: []}
      - expr: *firing
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="ToolTraceLatencyJump",tool="jumped"}', value: 1}

  - name: a retry storm adds both kinds of retry, and needs ten of them
    interval: 1m
    input_series:
      - {series: 'tooltrace_calls_total{service="shop",tool="storm",outcome="ok"}', values: 0+10x9}
      - {series: 'tooltrace_retried_calls_total{service="shop",tool="storm",kind="automatic"}', values: 0+2x9}
      - {series: 'tooltrace_retried_calls_total{service="shop",tool="storm",kind="model"}', values: 0+2x9}
      - {series: 'tooltrace_calls_total{service="shop",tool="some",outcome="ok"}', values: 0+100x9}
      - {series: 'tooltrace_retried_calls_total{service="shop",tool="some",kind="both"}', values: 0+20x9}
      - {series: 'tooltrace_calls_total{service="shop",tool="rare",outcome="ok"}', values: 0 9+0x8}
      - {series: 'tooltrace_retried_calls_total{service="shop",tool="rare",kind="model"}', values: 0 9+0x8}
    alert_rule_test:
      - eval_time: 9m
        alertname: ToolTraceRetryStorm
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, tool: storm}
            exp_annotations:
              summary: storm (shop) has a retry rate of 40%.
              runbook: docs/runbook.md#tooltraceretrystorm

  - name: a tool whose calls are cancelled is reported, though none of them failed
    interval: 1m
    input_series:
      - {series: 'tooltrace_calls_total{service="shop",tool="hanging",outcome="ok"}', values: 0+8x9}
      - {series: 'tooltrace_calls_total{service="shop",tool="hanging",outcome="cancelled"}', values: 0+2x9}
      - {series: 'tooltrace_calls_total{service="shop",tool="on_the_limit",outcome="ok"}', values: 0+90x9}
      - {series: 'tooltrace_calls_total{service="shop",tool="on_the_limit",outcome="cancelled"}', values: 0+10x9}
      - {series: 'tooltrace_calls_total{service="shop",tool="rare",outcome="cancelled"}', values: 0 4+0x8}
    alert_rule_test:
      - eval_time: 9m
        alertname: ToolTraceCallsCancelled
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, tool: hanging}
            exp_annotations:
              summary: hanging (shop) had 20% of its calls cancelled, and may be hanging.
              runbook: docs/runbook.md#tooltracecallscancelled

  - name: invented names fire their own alert alone, from their first scrape
    interval: 1m
    input_series:
      - {series: 'tooltrace_calls_total{service="shop",tool="search",outcome="ok"}', values: 0+10x20}
      - {series: 'tooltrace_success_objective{service="shop",tool="_unknown"}', values: _x2 0.95+0x18}
      - {series: 'tooltrace_calls_total{service="shop",tool="_unknown",outcome="unknown_tool"}', values: _x2 30+0x18}
      - {series: 'tooltrace_retried_calls_total{service="shop",tool="_unknown",kind="model"}', values: _x2 20+0x18}
      - {series: 'tooltrace_calls_total{service="busy",tool="search",outcome="ok"}', values: 0+5000x20}
      - {series: 'tooltrace_calls_total{service="busy",tool="_unknown",outcome="unknown_tool"}', values: _x2 30+0x18}
      - {series: 'tooltrace_calls_total{service="lab",tool="_unknown",outcome="unknown_tool"}', values: _x2 4+0x18}
    alert_rule_test:
      - eval_time: 20m
        alertname: ToolTraceInventedTools
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, tool: _unknown}
            exp_annotations:
              summary: The model in shop made 30 calls in 30 minutes to tools that do not exist.
              runbook: docs/runbook.md#tooltraceinventedtools
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ToolTraceInventedTools",tool="_unknown"}', value: 1}

  - name: dropped records fire at once, and stop half an hour after the last
    interval: 1m
    input_series:
      - {series: 'tooltrace_dropped_records_total{service="shop",sink="journal"}', values: 3+0x40}
      - {series: 'tooltrace_dropped_records_total{service="shop",sink="spans"}', values: 0+0x40}
    alert_rule_test:
      - eval_time: 1m
        alertname: ToolTraceRecordsDropped
        exp_alerts:
          - exp_labels: {severity: warning, service: shop, sink: journal}
            exp_annotations:
              summary: shop lost 3 records from its journal in 30 minutes.
              runbook: docs/runbook.md#tooltracerecordsdropped
      - {eval_time: 40m, alertname: ToolTraceRecordsDropped, exp_alerts: []}

  - name: calls that a server lost fire their own alert alone, and earlier losses none
    interval: 1m
    input_series:
      - {series: 'tooltrace_dropped_records_total{job="ops",service="_unknown",sink="journal"}', values: 70+0x39 572+0x40}
      - {series: 'tooltrace_dropped_records_total{job="ops",service="_unknown",sink="spans"}', values: 0+0x80}
    alert_rule_test:
      - {eval_time: 5m, alertname: ToolTraceCallsLost, exp_alerts: []}
      - eval_time: 45m
        alertname: ToolTraceCallsLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: At least 502 calls in 30 minutes never reached the store, so its figures are incomplete.
              runbook: docs/runbook.md#tooltracecallslost
      - {eval_time: 45m, alertname: ToolTraceRecordsDropped, exp_alerts: []}
      - {eval_time: 80m, alertname: ToolTraceCallsLost, exp_alerts: []}

  - name: a server that stays down or vanishes fires, and one that restarts does not
    interval: 1m
    input_series:
      - {series: 'up{job="one_of_two",instance="a"}', values: 1+0x4 0+0x9}
      - {series: 'tooltrace_dropped_records_total{job="one_of_two",instance="a",service="_unknown",sink="journal"}', values: 0+0x4 stale}
      - {series: 'tooltrace_dropped_records_total{job="one_of_two",instance="b",service="_unknown",sink="journal"}', values: 0+0x14}
      - {series: 'tooltrace_dropped_records_total{job="deleted",instance="a",service="_unknown",sink="journal"}', values: 0+0x4 stale}
      # This one was never reached.
      - {series: 'up{job="tooltrace",instance="a"}', values: _x5 0+0x9}
      # This one is back within two minutes, at another address.
      - {series: 'tooltrace_dropped_records_total{job="restarted",instance="a",service="_unknown",sink="journal"}', values: 0+0x4 stale}
      - {series: 'tooltrace_dropped_records_total{job="restarted",instance="b",service="_unknown",sink="journal"}', values: _x7 0+0x7}
      - {series: 'up{job="database",instance="a"}', values: 0+0x14}
    alert_rule_test:
      - {eval_time: 7m, alertname: ToolTraceServerDown, exp_alerts: []}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="ToolTraceServerDown",alertstate="firing",severity="critical"})
        eval_time: 9m
        exp_samples:
          - {labels: '{job="one_of_two"}', value: 1}
          - {labels: '{job="deleted"}', value: 1}
          - {labels: '{job="tooltrace"}', value: 1}

  - name: expected errors count when they are many or the objective is the user's, and when they jump
    interval: 1m
    input_series:
      - {series: 'tooltrace_success_objective{service="shop",tool="everyday"}', values: 0.95+0x90}
      - {series: 'tooltrace_calls_total{service="shop",tool="everyday",outcome="ok"}', values: 0+35x90}
      - {series: 'tooltrace_calls_total{service="shop",tool="everyday",outcome="error"}', values: 0+15x90}
      - {series: 'tooltrace_expected_errors_total{service="shop",tool="everyday"}', values: 0+15x90}
      - {series: 'tooltrace_success_objective{service="shop",tool="mostly"}', values: 0.95+0x90}
      - {series: 'tooltrace_calls_total{service="shop",tool="mostly",outcome="ok"}', values: 0+10x90}
      - {series: 'tooltrace_calls_total{service="shop",tool="mostly",outcome="error"}', values: 0+40x90}
      - {series: 'tooltrace_expected_errors_total{service="shop",tool="mostly"}', values: 0+40x90}
      - {series: 'tooltrace_success_objective{service="shop",tool="own"}', values: 0.99+0x90}
      - {series: 'tooltrace_calls_total{service="shop",tool="own",outcome="ok"}', values: 0+45x90}
      - {series: 'tooltrace_calls_total{service="shop",tool="own",outcome="error"}', values: 0+5x90}
      - {series: 'tooltrace_expected_errors_total{service="shop",tool="own"}', values: 0+5x90}
      - {series: 'tooltrace_success_objective{service="shop",tool="jumped"}', values: 0.95+0x90}
      - {series: 'tooltrace_calls_total{service="shop",tool="jumped",outcome="ok"}', values: 0+48x60 2916+36x29}
      - {series: 'tooltrace_calls_total{service="shop",tool="jumped",outcome="error"}', values: 0+2x60 134+14x29}
      - {series: 'tooltrace_expected_errors_total{service="shop",tool="jumped"}', values: 0+2x60 134+14x29}
    promql_expr_test:
      - expr: group by (alertname, tool) (ALERTS{alertstate="firing",alertname!="ToolTraceObjectiveMissed"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="ToolTraceFastBurn",tool="mostly"}', value: 1}
          - {labels: '{alertname="ToolTraceSlowBurn",tool="mostly"}', value: 1}
          - {labels: '{alertname="ToolTraceSlowBurn",tool="own"}', value: 1}
          - {labels: '{alertname="ToolTraceExpectedErrorsJump",tool="jumped"}', value: 1}
      - {expr: 'ALERTS{tool="everyday"}', eval_time: 90m, exp_samples: []}

  - name: a slowdown pages when the median grows tenfold and by seconds
    interval: 1m
    input_series:
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="severe",le="0.25"}', values: 0+10x65 650+0x9}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="severe",le="5.0"}', values: 0+10x65 650+0x9}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="severe",le="30.0"}', values: 0+10x75}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="severe",le="+Inf"}', values: 0+10x75}
      - {series: 'tooltrace_call_duration_seconds_count{service="shop",tool="severe"}', values: 0+10x75}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="mild",le="0.25"}', values: 0+10x65 650+0x9}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="mild",le="5.0"}', values: 0+10x75}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="mild",le="30.0"}', values: 0+10x75}
      - {series: 'tooltrace_call_duration_seconds_bucket{service="shop",tool="mild",le="+Inf"}', values: 0+10x75}
      - {series: 'tooltrace_call_duration_seconds_count{service="shop",tool="mild"}', values: 0+10x75}
    promql_expr_test:
      - expr: group by (alertname, tool) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 72m
        exp_samples:
          - {labels: '{alertname="ToolTraceSevereSlowdown",tool="severe"}', value: 1}

  - name: a tenth of the calls to tools that do not exist pages
    interval: 1m
    input_series:
      - {series: 'tooltrace_calls_total{service="shop",tool="pay",outcome="ok"}', values: 0+20x8}
      - {series: 'tooltrace_calls_total{service="shop",tool="_unknown",outcome="unknown_tool"}', values: 0+5x8}
      - {series: 'tooltrace_calls_total{service="lab",tool="pay",outcome="ok"}', values: 0+100x8}
      - {series: 'tooltrace_calls_total{service="lab",tool="_unknown",outcome="unknown_tool"}', values: 0+5x8}
    promql_expr_test:
      - expr: group by (alertname, service) (ALERTS{alertstate="firing",severity="critical"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="ToolTraceMissingTool",service="shop"}', value: 1}
