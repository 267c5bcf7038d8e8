//! What an end user sees of a native policy behind real Envoy.

use std::time::Duration;

use crate::common::*;

/// Routes that answer by themselves skip the rate limit filter, so the listener proxies to itself.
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
          max_request_headers_kb: 96
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {path: /backend}
                direct_response: {status: 200}
              - match: {prefix: /}
                route:
                  cluster: backend
                  prefix_rewrite: /backend
                  rate_limits:
                  - actions:
                    - generic_key: {descriptor_key: route, descriptor_value: all}
                    - request_headers: {header_name: x-org, descriptor_key: org, skip_if_absent: true}
                    - request_headers: {header_name: x-user, descriptor_key: user, skip_if_absent: true}
          http_filters:
          - name: envoy.filters.http.ratelimit
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: web
              timeout: 30s
              failure_mode_deny: true # so that an error of ours shows, as a 500
              enable_x_ratelimit_headers: DRAFT_VERSION_03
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

fn config(limit: &str) -> String {
    format!("[[policy]]\ndomain = 'web'\nname = 'per-user'\nper = ['org', 'user']\nlimits = ['{limit}']\n")
}

async fn get(envoy: &Envoy, org: &[u8], user: &[u8]) -> HttpReply {
    envoy.get("/").header("x-org", org).header("x-user", user).send().await
}

fn seconds(reply: &HttpReply, header: &str) -> u64 {
    reply.header(header).unwrap_or_else(|| panic!("no {header} in {reply:?}")).parse().unwrap()
}

#[tokio::test]
async fn five_calls_pass_and_the_sixth_gets_429_with_headers() {
    let valkey = Valkey::start();
    let replica = Replica::with(&config("5/h")).valkey(&valkey).start();
    let envoy = Envoy::start(BOOTSTRAP, &replica);

    for remaining in ["4", "3", "2", "1", "0"] {
        let reply = get(&envoy, b"acme", b"ann").await;
        assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (200, Some(remaining)));
        assert_eq!(reply.header("retry-after"), None);
    }

    let denial = get(&envoy, b"acme", b"ann").await;
    assert_eq!((denial.status, denial.header("x-ratelimit-remaining")), (429, Some("0")));
    assert_eq!(denial.header("x-ratelimit-limit"), Some("5, 5;w=3600"));
    assert_eq!(denial.header("x-envoy-ratelimited"), Some("true"));
    assert!((3_300..=3_601).contains(&seconds(&denial, "retry-after")), "{denial:?}");
    assert_eq!(seconds(&denial, "x-ratelimit-reset"), seconds(&denial, "retry-after"));

    assert_eq!(get(&envoy, b"acme", b"bob").await.status, 200);
}

#[tokio::test]
async fn a_retry_after_retry_after_passes() {
    let valkey = Valkey::start();
    let replica = Replica::with(&config("5/2s")).valkey(&valkey).start();
    let envoy = Envoy::start(BOOTSTRAP, &replica);

    let mut wait = 0;
    eventually("a denial", async || {
        let reply = get(&envoy, b"acme", b"ann").await;
        wait = if reply.status == 429 { seconds(&reply, "retry-after") } else { 0 };
        reply.status == 429
    })
    .await;
    assert!((1..=3).contains(&wait), "Retry-After: {wait}");
    tokio::time::sleep(Duration::from_secs(wait)).await;
    assert_eq!(get(&envoy, b"acme", b"ann").await.status, 200);
}

/// Pairs of `x-org` and `x-user`. Neighbours would share a counter if values were joined, cut or repaired.
fn odd_callers() -> Vec<(Vec<u8>, Vec<u8>)> {
    let long = |last: u8| [vec![b'x'; 60_000], vec![last]].concat();
    let mut callers = vec![(b"acme".to_vec(), long(b'1')), (b"acme".to_vec(), long(b'2'))];
    for separator in ["", "_", ":", "|", "/", ",", "=", "\t", "\\", "}{"] {
        callers.push((format!("a{separator}b").into(), "c".into()));
        callers.push(("a".into(), format!("b{separator}c").into()));
    }
    let users: [&[u8]; 9] =
        [b"\xff", b"\xfe", "\u{fffd}".as_bytes(), b"%ff", b"{a}", b"{a}1", b"{}", b"*", b""];
    callers.extend(users.map(|user| (b"acme".to_vec(), user.to_vec())));
    callers
}

async fn each_odd_caller_gets_exactly_its_own_limit(replica: &Replica) {
    let envoy = Envoy::start(BOOTSTRAP, replica);
    for (org, user) in odd_callers() {
        let statuses = [get(&envoy, &org, &user).await.status, get(&envoy, &org, &user).await.status];
        assert_eq!(
            statuses,
            [200, 429],
            "{} and {:.40}",
            org.escape_ascii(),
            user.escape_ascii().to_string()
        );
    }
    // Leaving a header out escapes nothing: it counts as the empty value, which is spent by now.
    assert_eq!(envoy.get("/").header("x-org", "acme").send().await.status, 429);
    assert_eq!([envoy.get("/").send().await.status, envoy.get("/").send().await.status], [200, 429]);
}

#[tokio::test]
async fn no_header_value_causes_an_error_or_shares_a_counter_in_memory() {
    each_odd_caller_gets_exactly_its_own_limit(&Replica::start(&config("1/h"))).await;
}

#[tokio::test]
async fn no_header_value_causes_an_error_or_shares_a_counter_in_valkey() {
    let valkey = Valkey::start();
    each_odd_caller_gets_exactly_its_own_limit(&Replica::with(&config("1/h")).valkey(&valkey).start()).await;

    let keys: Vec<Vec<u8>> = valkey.run(&["KEYS", "*"]);
    let longest = keys.iter().map(Vec::len).max().expect("the counters are in Valkey");
    assert!(longest < 200, "a long header made a key of {longest} bytes");
}
