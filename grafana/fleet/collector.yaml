# An OpenTelemetry Collector (contrib distribution) that puts spans into ClickHouse.
#
#     CLICKHOUSE_PASSWORD=... otelcol-contrib --config collector.yaml
#
# It takes spans from this machine only. To take a network's, set OTLP_HOST=0.0.0.0 and give the
# receiver TLS and authentication.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:OTLP_HOST:-127.0.0.1}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

exporters:
  clickhouse:
    endpoint: ${env:CLICKHOUSE_ENDPOINT:-tcp://127.0.0.1:9000}
    username: ${env:CLICKHOUSE_USER:-default}
    password: ${env:CLICKHOUSE_PASSWORD}
    database: otel
    traces_table_name: otel_traces
    create_schema: true
    ttl: 720h # clickhouse.sql keeps calls for as long
    timeout: 30s
    # A batch that is sent again is counted once, so retrying is safe.
    retry_on_failure:
      enabled: true
      max_elapsed_time: 15m
    sending_queue:
      sizer: items
      queue_size: 500000
      batch:
        flush_timeout: 5s
        min_size: 10000

service:
  pipelines:
    traces:
      receivers: [otlp]
      # No sampler: a span that is dropped here is a call that is never counted.
      processors: [memory_limiter]
      exporters: [clickhouse]
