apiVersion: 1
providers:
  - name: attendant
    options:
      path: /etc/grafana/dashboards
