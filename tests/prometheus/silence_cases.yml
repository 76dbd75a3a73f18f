# A week takes too long to record, so these give the recorded series. Time starts on a Thursday.
rule_files: [../../grafana/rules/alerts.yml]
evaluation_interval: 30m

tests:
  - name: silence pages in working hours, and never at night or at the weekend
    interval: 1m
    input_series:
      # It works from 9 to 18 on weekdays, until noon on its second Thursday.
      - series: 'service:tooltrace_calls:increase5m{service="office"}'
        values: 0+0x539 50+0x539 0+0x899 50+0x539 0+0x3779 50+0x539 0+0x899 50+0x539 0+0x899 50+0x539 0+0x899 50+0x179 0+0x89
      # It works around the clock, and its series vanishes on its first Tuesday.
      - {series: 'service:tooltrace_calls:increase5m{service="new"}', values: 50+0x7220 stale}
    promql_expr_test:
      - expr: count by (service) (count_over_time(ALERTS{alertname="ToolTraceSilence"}[7d]))
        eval_time: 4d23h
        exp_samples: []
      - expr: &firing group by (service) (ALERTS{alertname="ToolTraceSilence",alertstate="firing"})
        eval_time: 5d1h
        exp_samples: [{labels: '{service="new"}', value: 1}]
      - {expr: 'count_over_time(ALERTS{service="office"}[7d])', eval_time: 7d11h, exp_samples: []}
      - expr: *firing
        eval_time: 7d13h
        exp_samples: [{labels: '{service="office"}', value: 1}, {labels: '{service="new"}', value: 1}]
