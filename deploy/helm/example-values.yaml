# Values for a monitored deployment. quotaline/values.yaml describes them all.
settings:
  valkey:
    url: redis://valkey:6379

secrets:
  valkey.password: {name: valkey, key: password}

rules:
  api.toml: |
    [[policy]]
    domain = "api"
    name = "per-user"
    per = ["user"]
    limits = ["5/m", "100/h"]

autoscaling:
  enabled: true

networkPolicy:
  callers:
  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: gateway}}
  monitors:
  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

serviceMonitor:
  enabled: true
