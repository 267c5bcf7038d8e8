//! What the recordings leave out: refunds, our own keys, our own calls, and the rules of other projects.

use std::time::SystemTime;

use bytes::Bytes;
use prost::Message;
use quotaline_proto::rls::rate_limit_response::rate_limit::Unit;
use quotaline_proto::{rls, wire};

use super::rig::*;
use crate::common::*;

const RULES: &str = "
domain: d
descriptors:
- {key: user, rate_limit: {unit: day, requests_per_unit: 5}}
- {key: user_id, rate_limit: {unlimited: true}}
- {key: stack, rate_limit: {name: stack, unit: day, requests_per_unit: 9, limits: [3/h]}}
- {key: bucket, rate_limit: {unit: day, requests_per_unit: 1, algorithm: token-bucket, burst: 2}}
- {key: month, rate_limit: {unit: month, requests_per_unit: 5}}
- {key: week, rate_limit: {unit: week, requests_per_unit: 5}}
- {key: days, rate_limit: {unit: day, unit_multiplier: 3, requests_per_unit: 5}}
- {key: small, quota_mode: true, rate_limit: {limits: [1/h, 9/d]}}
- {key: large, quota_mode: true, rate_limit: {unit: day, requests_per_unit: 2}}
- {key: strict, rate_limit: {unit: day, requests_per_unit: 5, charge_denied: false}}
- {key: closed, rate_limit: {unit: day, requests_per_unit: 5, on_store_failure: deny}}
- {key: a, descriptors: [{key: b, rate_limit: {unit: day, requests_per_unit: 1}}]}
";

async fn in_memory_and_on_valkey(rules: &str, steps: &[(&str, &str)]) {
    clear_of_the_hour().await;
    let valkey = Valkey::start();
    for builder in [serving(rules), serving(rules).valkey(&valkey)] {
        expect(&builder.start(), steps).await;
    }
}

#[tokio::test]
async fn refunds_stacks_buckets_quotas_and_underscores() {
    let steps = [
        ("d user=ann^4", "OK: 1"),
        ("d user=ann^-3", "OK: 4"),
        ("d user=ann^-9", "OK: 5"),
        ("d user=ann^7", "OVER_LIMIT: over"),
        ("d user=ann^-1", "OK: 0"),
        ("d user=ann^-2", "OK: 1"),
        ("d user=ann", "OK: 0"),
        ("d stack=1^3", "OK: 0"),
        ("d stack=1", "OVER_LIMIT: over"),
        ("d bucket=1 bucket=1", "OK: 1 0"),
        ("d bucket=1", "OVER_LIMIT: over"),
        ("d small=1 large=1", "OK: 0 1"),
        ("d small=1 large=1", "OK: over 0"),
        ("d small=1 large=1", "OVER_LIMIT: over over"),
        ("d strict=1^6", "OVER_LIMIT: over"),
        ("d strict=1^5", "OK: 0"),
        ("d a=x_b_y,b=z", "OK: 0"),
        ("d a=x,b=y_b_z", "OK: 0"),
        ("d user=id", "OK: 4"),
    ];
    in_memory_and_on_valkey(RULES, &steps).await;
}

#[tokio::test]
async fn rules_in_the_shape_of_istio() {
    let steps = [
        ("mesh-ingress PATH=/checkout", "OK: 0"),
        ("mesh-ingress PATH=/checkout", "OVER_LIMIT: over"),
        // Unlike a native policy's `path`, the value is compared as it is.
        ("mesh-ingress PATH=/checkout?again", "OK: 99"),
        ("mesh-ingress PATH=/api/v1 PATH=api", "OK: 99 1"),
    ];
    in_memory_and_on_valkey(&fixture("istio.yaml"), &steps).await;
}

#[tokio::test]
async fn rules_in_the_shape_of_contour() {
    let steps = [
        ("contour generic_key=storefront remote_address=192.0.2.1", "OK: 0 2"),
        ("contour generic_key=storefront remote_address=192.0.2.1", "OVER_LIMIT: over 2"),
        ("contour generic_key=other header_match=plan=free,remote_address=2001:db8::1", "OK: - 1"),
    ];
    in_memory_and_on_valkey(&fixture("contour.yaml"), &steps).await;
}

#[tokio::test]
async fn rules_in_the_shape_of_envoy_gateway() {
    let call = |rest| format!("shop/edge/https {0}={0},{rest}", "httproute/shop/cart/rule/0/match/0/*");
    let calls = [
        "rule-0-match-0=ann",
        "rule-0-match-0=bob",
        "masked_remote_address=192.0.2.0/24,remote_address=192.0.2.7",
    ]
    .map(call);
    let steps = [
        (&*calls[0], "OK: 1"),
        (&*calls[1], "OK: 1"),
        (&*calls[2], "OK: 0"),
        (&*calls[2], "OVER_LIMIT: over"),
    ];
    in_memory_and_on_valkey(&fixture("gateway.yaml"), &steps).await;
}

#[tokio::test]
async fn windows_lie_on_the_epoch_and_a_denial_says_when_to_retry() {
    clear_of_the_hour().await;
    let replica = serving(RULES).start();
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for (key, days, unit, multiplier) in
        [("month", 30, Unit::Month, None), ("week", 7, Unit::Week, None), ("days", 3, Unit::Day, Some(3))]
    {
        ask(&replica, &format!("d {key}=1^5")).await;
        let (before, response, after) = (now(), ask(&replica, &format!("d {key}=1")).await, now());
        let status = &response.statuses[0];
        let (reset, period) = (duration(status.duration_until_reset).as_secs(), days * DAY.as_secs());
        assert!((period - after % period..=period - before % period + 1).contains(&reset), "{key}: {reset}");
        assert_eq!(header(&response, "retry-after"), Some(&*reset.to_string()));
        assert_eq!(
            status.current_limit.as_ref().map(|it| (it.unit(), it.unit_multiplier)),
            Some((unit, multiplier))
        );
    }
}

#[tokio::test]
async fn a_value_that_is_not_utf8_has_a_counter_of_its_own() {
    clear_of_the_hour().await;
    let replica = serving(RULES).start();
    let mut call = wire::rls::RateLimitRequest::decode(&*request("d user=").encode_to_vec()).unwrap();
    for (value, want) in [(b"\xff", "OK: 4"), (b"\xfe", "OK: 4"), (b"\xff", "OK: 3")] {
        call.descriptors[0].entries[0].value = Bytes::from_static(value);
        let mut client = tonic::client::Grpc::new(replica.channel());
        client.ready().await.unwrap();
        let path = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit".parse().unwrap();
        let codec = tonic_prost::ProstCodec::<_, rls::RateLimitResponse>::default();
        assert_eq!(
            summary(client.unary(tonic::Request::new(call.clone()), path, codec).await.unwrap().get_ref()),
            want
        );
    }
}

#[tokio::test]
async fn a_store_failure_gets_the_fallback_s_answer() {
    clear_of_the_hour().await;
    let mut valkey = Valkey::start();
    let replica = serving(RULES).valkey(&valkey).start();
    expect(&replica, &[("d user=ann^4", "OK: 1"), ("d closed=1", "OK: 4")]).await;
    valkey.kill();
    let steps =
        [("d closed=1", "OVER_LIMIT: over"), ("d user=ann", "OK: 0"), ("d user=ann", "OVER_LIMIT: over")];
    expect(&replica, &steps).await;
}

#[tokio::test]
async fn usage_survives_a_change_of_the_limit() {
    clear_of_the_hour().await;
    let replica = serving(FIVE_A_DAY).start();
    expect(&replica, &[("d user=ann^5", "OK: 0")]).await;
    replica.write("rules.yaml", FIVE_A_DAY.replace('5', "8"));
    replica.wait_for_log("Rules reloaded");
    expect(&replica, &[("d user=ann", "OK: 2")]).await;
}

#[tokio::test]
async fn our_own_calls_and_commands_share_these_counters() {
    clear_of_the_hour().await;
    let replica = serving(RULES).start();
    let run = |words: &str| Outcome::of(quotaline().current_dir(replica.path("")).args(words.split(' ')));
    let server = format!("--timeout 60s --grpc {}", replica.grpc());
    run(&format!("check d a=1 b=2 {server}")).expect(0, &["allowed, 0 left", "a.b"]);
    expect(&replica, &[("d a=1,b=2", "OVER_LIMIT: over"), ("d stack=1", "OK: 2")]).await;
    // Unlike Envoy's, a cost of ours that is denied is not recorded.
    run(&format!("check d stack=1 --cost 3 {server}")).expect(1, &["denied, retry in"]);
    let status = run(&format!("status d stack=1 --json {server}")).expect(0, &[]).json();
    assert_eq!([&status["limits"][0]["remaining"], &status["limits"][1]["remaining"]], [8, 2]);
    run("explain --rules rules.yaml d stack=1")
        .expect(0, &["d.stack", "9/1d fixed-window", "3/1h sliding-window"]);
    run("explain --rules rules.yaml d a=1 c=2").expect(0, &["nothing at depth 2"]);

    let error = replica.client().check_limit(check_request("d", &[("user", "ann")])).await.unwrap_err();
    assert!(
        error.code() == tonic::Code::InvalidArgument && error.message().starts_with("descriptors"),
        "{error}"
    );
}
