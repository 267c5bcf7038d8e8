//! The `ratelimit` program as manifests run it: variables, probes, pages and mounted rules.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use quotaline_proto::rls::rate_limit_service_client::RateLimitServiceClient;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::rig::*;
use crate::common::*;

const STACKED: &str = "
domain: d
descriptors:
- {key: user, rate_limit: {unit: day, requests_per_unit: 5}}
- {key: org, rate_limit: {unit: hour, requests_per_unit: 9}}
";

async fn serves_grpc(ratelimit: &Ratelimit) -> bool {
    let request = HealthCheckRequest { service: "ratelimit".into() };
    let reply = HealthClient::new(ratelimit.replica.channel()).check(request).await;
    reply.unwrap().get_ref().status() == ServingStatus::Serving
}

/// Replaces the link `name` at once.
fn point(folder: &Path, name: &str, target: &str) {
    symlink(target, folder.join("..next")).unwrap();
    fs::rename(folder.join("..next"), folder.join(name)).unwrap();
}

async fn wait_for_limit(ratelimit: &Ratelimit, limit: u32) {
    let line = format!("d.user: unit=DAY requests_per_unit={limit}, shadow_mode: false, quota_mode: false\n");
    eventually(&line, async || ratelimit.debug_page("/rlconfig").await.body == line).await;
}

#[tokio::test]
async fn a_config_map_is_followed_with_the_variables_of_istio_and_contour() {
    clear_of_the_hour().await;
    let valkey = Valkey::start();
    let versions = [FIVE_A_DAY.into(), FIVE_A_DAY.replace("day", "days"), FIVE_A_DAY.replace('5', "7")];
    let builder = Ratelimit::bare()
        .redis(valkey.port())
        .env("LOG_LEVEL=debug RUNTIME_WATCH_ROOT=false RUNTIME_IGNOREDOTFILES=true");
    let builder = versions
        .iter()
        .zip(1..)
        .fold(builder, |it, (rules, n)| it.file(&format!("{RULES_FOLDER}/..v{n}/config.yaml"), rules));
    let folder = builder.directory().join(RULES_FOLDER);
    point(&folder, "..data", "..v1");
    point(&folder, "config.yaml", "..data/config.yaml");
    let ratelimit = builder.start();
    assert_eq!(ratelimit.replica.get("/healthcheck").await.body, "OK");
    assert!(serves_grpc(&ratelimit).await);
    expect(&ratelimit.replica, &[("d user=ann", "OK: 4")]).await;

    point(&folder, "..data", "..v2");
    ratelimit.replica.wait_for_log("config.yaml:2: d.user: unknown unit `days`");
    expect(&ratelimit.replica, &[("d user=ann", "OK: 3")]).await;
    point(&folder, "..data", "..v3");
    wait_for_limit(&ratelimit, 7).await;
    expect(&ratelimit.replica, &[("d user=ann", "OK: 4")]).await;
    let loads = "ratelimit.service.config_load_error: 1\nratelimit.service.config_load_success: 2\n";
    eventually("both loads to be counted", async || {
        ratelimit.debug_page("/stats").await.body.starts_with(loads)
    })
    .await;
}

#[tokio::test]
async fn a_swap_of_the_root_link_reloads() {
    let builder = Ratelimit::bare()
        .file("one/ratelimit/config/d.yaml", FIVE_A_DAY)
        .file("two/ratelimit/config/deeper/d.yaml", FIVE_A_DAY.replace('5', "6"));
    point(builder.directory(), "data", "one");
    let ratelimit = builder.start();
    wait_for_limit(&ratelimit, 5).await;
    point(&ratelimit.replica.path(""), "data", "two");
    wait_for_limit(&ratelimit, 6).await;
}

#[tokio::test]
async fn health_can_wait_for_a_domain_and_drops_at_shutdown() {
    let variables = "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED=true QUOTALINE_LISTEN__DRAIN_DELAY=10m";
    let ratelimit = Ratelimit::with("domain: [").env(variables).start();
    assert!(ratelimit.health().await == 500 && !serves_grpc(&ratelimit).await);
    let error = ratelimit.replica.envoy_client().should_rate_limit(request("d user=ann")).await.unwrap_err();
    assert_eq!(error.code(), tonic::Code::Unknown);

    ratelimit.replica.write(&format!("{RULES_FOLDER}/rules"), FIVE_A_DAY);
    eventually("health", async || ratelimit.health().await == 200 && serves_grpc(&ratelimit).await).await;
    ratelimit.replica.signal(Signal::SIGTERM);
    eventually("no health", async || ratelimit.health().await == 500 && !serves_grpc(&ratelimit).await).await;
}

#[test]
fn bad_rules_and_unsafe_variables_stop_the_start() {
    for (builder, cause) in [
        (Ratelimit::with("domain: d\nlimit: 5\n"), "unknown key `limit`"),
        (Ratelimit::bare(), "data/ratelimit/config"),
        (Ratelimit::with(FIVE_A_DAY).env("BACKEND_TYPE=memcache"), "BACKEND_TYPE is memcache"),
        (Ratelimit::with(FIVE_A_DAY).env("GRPC_SERVER_USE_TLS=true"), "GRPC_SERVER_TLS_CERT"),
    ] {
        let mut replica = builder.spawn().replica;
        assert_eq!(replica.wait_for_exit().code(), Some(2));
        assert!(replica.logs().contains(cause), "{}", replica.logs());
    }
}

#[tokio::test]
async fn it_listens_on_a_unix_socket_logs_json_and_warns_of_what_it_ignores() {
    let ratelimit =
        Ratelimit::with(FIVE_A_DAY).env("GRPC_UDS=rls.sock LOG_FORMAT=json TRACING_ENABLED=true").spawn();
    let warning: serde_json::Value =
        serde_json::from_str(&ratelimit.replica.wait_for_log("TRACING_ENABLED")).unwrap();
    assert_eq!(warning["level"], "WARN");
    let socket =
        Endpoint::from_shared(format!("unix://{}", ratelimit.replica.path("rls.sock").display())).unwrap();
    let mut client = RateLimitServiceClient::new(socket.connect().await.unwrap());
    assert_eq!(summary(client.should_rate_limit(request("d user=ann")).await.unwrap().get_ref()), "OK: 4");
}

#[tokio::test]
async fn json_takes_either_spelling_and_refuses_the_rest() {
    clear_of_the_hour().await;
    let ratelimit = Ratelimit::with(FIVE_A_DAY).start();
    let call = |more: &str| {
        format!(r#"{{"domain": "d", "descriptors": [{{"entries": [{{"key": "user"}}], {more}}}]}}"#)
    };
    for (more, remaining) in [
        (r#""hits_addend": "2", "limit": null"#, 3),
        (r#""hitsAddend": 1.0, "isNegativeHits": true"#, 4),
        (r#""limit": {"requests_per_unit": 9, "unit": 4}"#, 7),
    ] {
        let reply = ratelimit.json(&call(more)).await;
        assert_eq!(reply.header("content-type"), Some("application/json"), "{}", reply.body);
        assert_eq!(reply.json()["statuses"][0]["limitRemaining"], remaining);
    }
    for (body, cause) in [
        (String::new(), "EOF"),
        (call(r#""hits": 1"#), "unknown field `hits`"),
        (call(r#""hitsAddend": -1"#), "hits_addend"),
        (call(r#""limit": {"unit": "FORTNIGHT"}"#), "unit"),
        (call(&format!(r#""hitsAddend": {}"#, "[".repeat(5000))), "recursion limit"),
    ] {
        let reply = ratelimit.json(&body).await;
        assert!(reply.status == 400 && reply.body.contains(cause), "{cause}: {reply:?}");
    }
}

#[tokio::test]
async fn headers_describe_the_tightest_descriptor_and_shadow_mode_denies_nothing() {
    clear_of_the_hour().await;
    let variables = "LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_REMAINING_HEADER=X-Left SHADOW_MODE=true";
    let ratelimit = Ratelimit::with(STACKED).env(variables).start();
    for (call, want, limit, left) in
        [("d org=1 user=1", "OK: 8 4", "5", "4"), ("d org=1^9 user=1", "OK: over 4", "9", "0")]
    {
        let response = ask(&ratelimit.replica, call).await;
        assert_eq!(summary(&response), want);
        assert_eq!(
            ["RateLimit-Limit", "X-Left", "Retry-After"].map(|name| header(&response, name)),
            [Some(limit), Some(left), None]
        );
        assert!(
            (1..=86_400).contains(&header(&response, "RateLimit-Reset").unwrap().parse::<u64>().unwrap())
        );
    }
    assert!(ratelimit.debug_page("/stats").await.body.contains("ratelimit.service.global_shadow_mode: 1\n"));
}

#[tokio::test]
async fn variables_merge_files_and_make_every_rule_a_quota() {
    clear_of_the_hour().await;
    let more = FIVE_A_DAY.replace("user", "org").replace("day", "month");
    let ratelimit = Ratelimit::with(FIVE_A_DAY)
        .file(&format!("{RULES_FOLDER}/more.yaml"), more)
        .env("MERGE_DOMAIN_CONFIG=true QUOTA_MODE=true USE_CALENDAR_MONTH_RATE_LIMIT=true")
        .start();
    let steps = [
        ("d user=1^5", "OK: 0"),
        ("d user=1 org=1", "OK: over 4"),
        ("d user=1 other=1", "OVER_LIMIT: over -"),
    ];
    expect(&ratelimit.replica, &steps).await;
    assert!(ratelimit.debug_page("/rlconfig").await.body.contains("5/1month fixed-window, UTC"));
}

#[tokio::test]
async fn a_denied_cost_can_be_kept_off_the_other_descriptors() {
    clear_of_the_hour().await;
    let valkey = Valkey::start();
    for builder in [Ratelimit::with(STACKED), Ratelimit::with(STACKED).redis(valkey.port())] {
        let replica = builder.env("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true").start().replica;
        expect(
            &replica,
            &[
                ("d user=1^6 org=1^6", "OVER_LIMIT: over 9"),
                ("d user=1^0", "OVER_LIMIT: over"),
                ("d org=1^9", "OK: 0"),
            ],
        )
        .await;
    }
}
