# Traefik's own settings. Run `traefik --configFile traefik.yaml` in this folder. See docs/guides/traefik.md.
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    # With no forwardedHeaders.trustedIPs, every X-Forwarded header that a client sends is dropped.
    address: ":8000"

providers:
  file:
    filename: routes.yaml
