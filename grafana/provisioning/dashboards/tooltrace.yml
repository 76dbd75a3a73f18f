apiVersion: 1

providers:
  - name: tooltrace
    folder: tooltrace
    type: file
    options:
      path: /etc/grafana/dashboards
