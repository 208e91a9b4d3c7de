apiVersion: 1
providers:
  - name: StreamAlign
    options:
      path: /etc/grafana/dashboards
