"""Grafana dashboards and Prometheus rules. Write them out with `tooltrace grafana DIR`."""
