//! A budget of tokens behind real Envoy, which learns each request's cost from its response.

use quotaline_proto::v1::descriptor::Entry;
use quotaline_proto::v1::{Descriptor, GetQuotaRequest};

use super::rig::*;
use crate::common::*;

const RULES: &str = "
domain: llm
descriptors:
- {key: user, rate_limit: {unit: day, requests_per_unit: 100, limits: [120/w]}}
- {key: org, rate_limit: {unit: day, requests_per_unit: 1000}}
";

/// Every response costs 70 tokens. The listener is its own backend.
const BOOTSTRAP: &str = r#"
static_resources:
  listeners:
  - address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: test
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {path: /backend}
                direct_response: {status: 200}
                response_headers_to_add: [{header: {key: x-tokens, value: "70"}}]
              - match: {prefix: /}
                route: {cluster: backend, prefix_rewrite: /backend}
                typed_per_filter_config:
                  envoy.filters.http.ratelimit:
                    "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                    rate_limits:
                    - {hits_addend: {number: 0}, actions: &user [{request_headers: {header_name: x-user, descriptor_key: user}}]}
                    - {hits_addend: {number: 0}, actions: &org [{generic_key: {descriptor_key: org, descriptor_value: acme}}]}
                    - {apply_on_stream_done: true, hits_addend: {format: "%RESP(x-tokens)%"}, actions: *user}
                    - {apply_on_stream_done: true, hits_addend: {format: "%RESP(x-tokens)%"}, actions: *org}
          http_filters:
          - name: envoy.filters.http.ratelimit
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: llm
              timeout: 30s
              failure_mode_deny: true
              rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: quotaline}}}
          - name: envoy.filters.http.router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
  - name: backend
    load_assignment:
      cluster_name: backend
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 10000}}}}]}]
  - name: quotaline
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
    load_assignment:
      cluster_name: quotaline
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}}]}]
"#;

/// Of ann's two limits, and of her organisation's.
async fn used(replica: &Replica) -> Vec<u64> {
    let one = |(key, value): (&str, &str)| Descriptor {
        entries: vec![Entry { key: key.into(), value: value.into() }],
    };
    let descriptors = [("user", "ann"), ("org", "acme")].map(one).into();
    let request = GetQuotaRequest { domain: "llm".into(), descriptors, ..Default::default() };
    replica.client().get_quota(request).await.unwrap().get_ref().limits.iter().map(|it| it.used()).collect()
}

#[tokio::test]
async fn the_budget_closes_and_every_limit_records_the_overshoot() {
    clear_of_window_edge(DAY, 3 * MINUTE).await;
    let valkey = Valkey::start();
    for builder in [Ratelimit::with(RULES), Ratelimit::with(RULES).redis(valkey.port())] {
        let replica = builder.start().replica;
        let envoy = Envoy::start(BOOTSTRAP, &replica);
        let get = async |user| envoy.get("/").header("x-user", user).send().await;
        for total in [70, 140] {
            assert_eq!(get("ann").await.status, 200);
            eventually("the cost to be on record", async || used(&replica).await == [total; 3]).await;
        }
        let denial = get("ann").await;
        assert!(denial.status == 429 && denial.header("retry-after").is_some(), "{denial:?}");
        assert_eq!(get("bob").await.status, 200);
        eventually("bob's cost alone to be added", async || used(&replica).await == [140, 140, 210]).await;
    }
}
