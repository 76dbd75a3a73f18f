route:
  receiver: team
  # One notification for each tool, however many of its alerts fire.
  group_by: [service, tool]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h

receivers:
  # Until this has a destination, alerts show only in Alertmanager and on the overview.
  - name: team
    # webhook_configs:
    #   - url: https://example.com/alerts

# Of the alerts that describe one problem, only the most urgent is sent.
inhibit_rules:
  - source_matchers: [alertname = ToolTraceFastBurn]
    target_matchers: [alertname = ToolTraceSlowBurn]
    equal: [service, tool]
  - source_matchers: [alertname =~ "ToolTrace(Fast|Slow)Burn"]
    target_matchers: [alertname = ToolTraceObjectiveMissed]
    equal: [service, tool]
  - source_matchers: [alertname = ToolTraceSevereSlowdown]
    target_matchers: [alertname = ToolTraceLatencyJump]
    equal: [service, tool]
  - source_matchers: [alertname = ToolTraceMissingTool]
    target_matchers: [alertname = ToolTraceInventedTools]
    equal: [service]
