# Envoy in front of Quotaline, for every recipe in examples/recipes/. See docs/recipes.md.
#
#   quotaline serve --rules examples/recipes/plans.toml
#   envoy -c deploy/envoy/recipes.yaml
#   curl -i -H 'x-user: ann' http://127.0.0.1:10000/
#
# The headers x-user, x-org and x-plan are believed. In production, have your authentication set them,
# and remove those that a client sends.
static_resources:
  listeners:
  - name: gateway
    address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: gateway
          # The client's address comes from the connection, and not from an X-Forwarded-For that it wrote.
          # Behind a load balancer, also set xff_num_trusted_hops.
          use_remote_address: true
          route_config:
            virtual_hosts:
            - name: api
              domains: ["*"]
              routes:
              - match: {prefix: /v1/completions}
                route: {cluster: backend}
                typed_per_filter_config:
                  envoy.filters.http.ratelimit:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                    rate_limits:
                    - &caller
                      actions:
                      - remote_address: {}
                      - masked_remote_address: {v6_prefix_mask_len: 64}
                      - request_headers: {header_name: ":path", descriptor_key: path}
                      # Without skip_if_absent, one missing header drops the whole descriptor, and the
                      # request is not limited at all.
                      - request_headers: {header_name: x-user, descriptor_key: user, skip_if_absent: true}
                      - request_headers: {header_name: x-org, descriptor_key: org, skip_if_absent: true}
                      - request_headers: {header_name: x-plan, descriptor_key: plan, skip_if_absent: true}
                    # After the response, reports the tokens that the backend says it used.
                    - apply_on_stream_done: true
                      hits_addend: {format: "%RESP(x-tokens-used)%"}
                      actions:
                      - generic_key: {descriptor_key: cost_key, descriptor_value: tokens}
                      - request_headers: {header_name: x-org, descriptor_key: org, skip_if_absent: true}
              - match: {prefix: /}
                route:
                  cluster: backend
                  rate_limits: [*caller]
          http_filters:
          - name: envoy.filters.http.ratelimit
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: api
              timeout: 0.1s
              # Requests pass while Quotaline is unreachable. With true, they get a 500.
              failure_mode_deny: false
              enable_x_ratelimit_headers: DRAFT_VERSION_03
              rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: quotaline}}}
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}

  # Stands in for your service: point the cluster `backend` at the real one, and remove this.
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
              routes:
              - match: {prefix: /}
                direct_response: {status: 200, body: {inline_string: "ok\n"}}
                response_headers_to_add: [{header: {key: x-tokens-used, value: "4000"}}]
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
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
    load_assignment:
      cluster_name: quotaline
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
