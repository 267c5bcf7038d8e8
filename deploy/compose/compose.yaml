# Envoy in front of two replicas that share their limits, with monitoring. See docs/deployment.md.
# Every published port is on loopback, and only the replicas can reach Valkey.
name: quotaline

services:
  envoy:
    image: envoyproxy/envoy:v1.40.2
    volumes: ["./envoy.yaml:/etc/envoy/envoy.yaml:ro"]
    ports: ["127.0.0.1:10000:10000"]
    depends_on: [quotaline]
    restart: unless-stopped

  quotaline:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [quotaline, serve, --config, /etc/quotaline/quotaline.toml]
    # A folder, because a mounted file stays as it was when an editor replaces it.
    volumes: ["./quotaline:/etc/quotaline:ro"]
    deploy: {replicas: 2}
    networks: [default, store]
    depends_on: {valkey: {condition: service_healthy}}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 20s
    restart: unless-stopped

  valkey:
    image: valkey/valkey:9.1.0
    command: [valkey-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, noeviction]
    volumes: ["valkey:/data"]
    networks: [store]
    healthcheck: {test: [CMD, valkey-cli, ping], interval: 2s}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
    - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
    - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this machine may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dashboard.json
    volumes:
    - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/quotaline.yaml:ro
    - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/quotaline.yaml:ro
    - ../grafana:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

networks:
  store: {internal: true}

volumes:
  valkey:
  prometheus:
