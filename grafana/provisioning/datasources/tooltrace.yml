apiVersion: 1

datasources:
  - name: Prometheus (tooltrace)
    uid: tooltrace-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # The scrape interval, from which Grafana sizes the window of each rate.
      timeInterval: 15s
      # The queries are too long for a URL.
      httpMethod: POST
