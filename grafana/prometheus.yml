global:
  scrape_interval: 15s

scrape_configs:
  - job_name: tooltrace
    # Keeps the metrics' own `service` label where service discovery adds one of that name.
    honor_labels: true
    static_configs:
      # The program's `metrics_port` or existing /metrics, or 127.0.0.1:4318 for `tooltrace serve`.
      # Never list both a program and the `serve` that reads its store: each call would count twice.
      - targets: ["127.0.0.1:9464"]

rule_files:
  - rules/*.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]
