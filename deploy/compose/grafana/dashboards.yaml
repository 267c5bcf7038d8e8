apiVersion: 1
providers:
- {name: Quotaline, options: {path: /etc/grafana/dashboards}}
