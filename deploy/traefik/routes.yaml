# Asks Quotaline about every request, and answers 500 while it is down.
http:
  middlewares:
    quotaline:
      forwardAuth:
        address: http://127.0.0.1:8080/v1/auth/api  # `api` is the domain
        # Traefik describes the request as it saw it, whatever its headers say.
        trustForwardHeader: false
        maxResponseBodySize: 65536

  routers:
    application:
      rule: PathPrefix(`/`)
      middlewares: [quotaline]
      service: application

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000  # your application
