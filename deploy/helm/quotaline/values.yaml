image:
  # Required: where you have pushed the image of deploy/Dockerfile.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Any setting of docs/configuration.md, in the same tables. A change restarts the pods, one at a time.
# `valkey.url` is required, here or under `secrets`: the chart does not run Valkey.
settings:
  threads: 2
  # A pod has no disk that lasts.
  state_dir: "off"
  listen:
    # Kubernetes goes on sending calls to a pod for some seconds after it has told the pod to stop.
    drain_delay: 10s
  log:
    format: json
  valkey: {}

# Settings that come from Secrets of yours. The chart refuses a password or a token anywhere else.
#   valkey.password: {name: valkey, key: password}
#   admin.tokens.ops.token: {name: quotaline-admin, key: ops}    # its role goes under `settings`
secrets: {}

# Rule files by name, in any format. They go into a ConfigMap, and reload without a restart.
rules: {}
# The name of a ConfigMap of your own, in place of `rules`.
rulesConfigMap: ""

replicas: 2
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuUtilization: 60

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Who may reach the gRPC and HTTP ports, as NetworkPolicy peers: by default, the pods of this namespace.
  callers:
  - podSelector: {}
  # Who else may reach the HTTP port, for /metrics.
  monitors: []
  # Who may reach the admin port. It leaves loopback only if there are admin tokens.
  admins: []

# These need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  # --set-file alerts.rules=deploy/prometheus/alerts.yaml
  rules: ""
  # Where your copy of the folder docs/ can be read, for the links to the runbook.
  docsUrl: docs
  labels: {}

resources:
  requests: {cpu: 500m, memory: 256Mi}
  # No CPU limit: a throttled pod stalls for longer than Envoy waits.
  limits: {memory: 1Gi}

# More than the drain delay, the shutdown grace and the last export of telemetry together.
terminationGracePeriodSeconds: 45
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# For certificates and other files that settings name.
extraVolumes: []
extraVolumeMounts: []
