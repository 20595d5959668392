apiVersion: 1
providers:
  - { name: Rowcast, type: file, options: { path: /etc/grafana/dashboards } }
