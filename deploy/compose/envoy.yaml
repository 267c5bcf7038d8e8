# Limits by the header x-user. In production, have your authentication set that header.
# ../envoy/recipes.yaml sends more attributes.
static_resources:
  listeners:
  - name: gateway
    address: {socket_address: {address: 0.0.0.0, port_value: 10000}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: gateway
          use_remote_address: true
          route_config:
            virtual_hosts:
            - name: api
              domains: ["*"]
              routes:
              - match: {prefix: /}
                route:
                  cluster: backend
                  rate_limits:
                  - actions:
                    - remote_address: {}
                    - request_headers: {header_name: x-user, descriptor_key: user, skip_if_absent: true}
          http_filters:
          - name: envoy.filters.http.ratelimit
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: api
              timeout: 0.1s
              enable_x_ratelimit_headers: DRAFT_VERSION_03
              rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: quotaline}}}
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}

  # Stands in for your service. It is a listener of its own, since Envoy does not limit a direct response.
  - name: sample-backend
    address: {socket_address: {address: 127.0.0.1, port_value: 10001}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: sample_backend
          route_config:
            virtual_hosts:
            - name: backend
              domains: ["*"]
              routes: [{match: {prefix: /}, direct_response: {status: 200, body: {inline_string: "ok\n"}}}]
          http_filters:
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}

  clusters:
  - name: backend
    load_assignment:
      cluster_name: backend
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10001}}}
  - name: quotaline
    # The name has an address for each replica, and calls take turns among those that are healthy.
    type: STRICT_DNS
    dns_lookup_family: V4_ONLY
    health_checks:
    - {grpc_health_check: {}, interval: 1s, no_traffic_interval: 1s, timeout: 1s, healthy_threshold: 1, unhealthy_threshold: 2}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
    load_assignment:
      cluster_name: quotaline
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: quotaline, port_value: 8081}}}
