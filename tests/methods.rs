//! Each method's answers, which are the same in memory and on Valkey.

use std::collections::BTreeMap;
use std::time::Duration;

use quotaline_proto::rls::RateLimitRequest;
use quotaline_proto::rls::rate_limit_response::Code;
use quotaline_proto::rls::rate_limit_response::rate_limit::Unit;
use quotaline_proto::v1::BatchCheckLimitRequest;
use quotaline_proto::v1::batch_check_limit_response::result::Outcome;

use crate::common::*;

const CONFIG: &str = r#"
[[policy]]
domain = "api"
name = "per-user"
per = ["user"]
limits = ["3/h"]

[[policy]]
domain = "files"
name = "exports"
match = { path = "/exports/**", method = ["GET", "POST"] }
limits = ["1/h"]

[[policy]]
domain = "stack"
name = "both"
limits = ["1/h", "1/d"]

[[policy]]
domain = "huge"
name = "huge"
limits = ["1000000000000000/h"]
scope = "local"
"#;

const ANN: Pairs = &[("user", "ann")];

async fn in_memory_and_shared(test: impl AsyncFn(&Replica)) {
    test(&Replica::start(CONFIG)).await;
    let valkey = Valkey::start();
    test(&Replica::with(CONFIG).valkey(&valkey).start()).await;
}

/// Whether `wait` is what is left of a `period` that began during this test.
fn is_nearly(wait: Duration, period: Duration) -> bool {
    (period - 5 * MINUTE..=period + Duration::from_secs(1)).contains(&wait)
}

#[tokio::test]
async fn check_limit_counts_down_and_then_says_when_to_retry() {
    in_memory_and_shared(async |replica| {
        for remaining in [2, 1, 0] {
            let reply = replica.check("api", ANN).await;
            assert_eq!(
                (reply.allowed, reply.remaining, reply.retry_after),
                (Some(true), Some(remaining), None)
            );
            assert!(!reply.headers.contains_key("retry-after"));
        }
        let denial = replica.check("api", ANN).await;
        assert_eq!((denial.allowed, denial.remaining), (Some(false), Some(0)));
        assert!(is_nearly(duration(denial.retry_after), HOUR), "{denial:?}");
        assert!(!denial.degraded && !denial.gated);
        let [limit] = &denial.limits[..] else { panic!("{denial:?}") };
        assert_eq!((&*limit.policy, limit.limit, duration(limit.period)), ("per-user", 3.0, HOUR));
        assert_eq!((limit.used, limit.remaining, limit.exceeded), (Some(3), Some(0), true));

        assert_eq!(replica.check("api", &[("user", "bob")]).await.remaining, Some(2));
    })
    .await;
}

#[tokio::test]
async fn a_denial_carries_ready_made_headers() {
    in_memory_and_shared(async |replica| {
        replica.check_cost("api", ANN, 3).await;
        let denial = replica.check("api", ANN).await;
        let wait = duration(denial.retry_after).as_secs_f64().ceil().to_string();
        let want = BTreeMap::from([
            ("retry-after", wait.clone()),
            ("x-ratelimit-limit", "3".into()),
            ("x-ratelimit-remaining", "0".into()),
            ("x-ratelimit-reset", wait.clone()),
            ("ratelimit", format!("\"per-user\";r=0;t={wait}")),
            ("ratelimit-policy", "\"per-user\";q=3;w=3600".into()),
        ]);
        let headers: BTreeMap<_, _> =
            denial.headers.iter().map(|(name, value)| (&**name, value.clone())).collect();
        assert_eq!(headers, want);
    })
    .await;
}

#[tokio::test]
async fn a_cost_is_charged_whole_or_not_at_all() {
    in_memory_and_shared(async |replica| {
        for (cost, allowed, remaining, can_retry) in [
            (0, true, 3, false),
            (4, false, 3, false), // never fits
            (u64::MAX, false, 3, false),
            (2, true, 1, false),
            (2, false, 1, true),
            (1, true, 0, false), // the denials were free
            (0, false, 0, true),
        ] {
            let reply = replica.check_cost("api", ANN, cost).await;
            let got = (reply.allowed(), reply.remaining, reply.retry_after.is_some());
            assert_eq!(got, (allowed, Some(remaining), can_retry), "cost {cost}");
        }
    })
    .await;
}

#[tokio::test]
async fn retry_after_is_the_longest_wait_of_a_stack() {
    in_memory_and_shared(async |replica| {
        assert!(replica.check("stack", &[]).await.allowed());
        let denial = replica.check("stack", &[]).await;
        assert!(is_nearly(duration(denial.retry_after), DAY), "{denial:?}");
    })
    .await;
}

#[tokio::test]
async fn a_policy_applies_only_to_the_calls_that_it_matches() {
    let replica = Replica::start(CONFIG);
    for (path, method, allowed, remaining) in [
        ("/exports/a/b", "GET", true, Some(0)),
        ("/exports/c", "POST", false, Some(0)),
        ("/exports/c", "PUT", true, None),
        ("/imports/c", "GET", true, None),
    ] {
        let reply = replica.check("files", &[("path", path), ("method", method)]).await;
        assert_eq!((reply.allowed(), reply.remaining), (allowed, remaining), "{method} {path}");
    }
}

#[tokio::test]
async fn a_missing_attribute_is_reported_and_counts_as_empty() {
    let replica = Replica::start(CONFIG);
    let without = replica.check("api", &[]).await;
    assert_eq!((without.remaining, without.missing_attributes), (Some(2), vec!["user".to_owned()]));
    assert_eq!(replica.check("api", &[("user", "")]).await.remaining, Some(1));
    assert_eq!(replica.quota("api", &[]).await.missing_attributes, ["user"]);
}

#[tokio::test]
async fn get_quota_reads_and_charges_nothing() {
    in_memory_and_shared(async |replica| {
        for (cost, used, exceeded) in [(0, 0, false), (2, 2, false), (1, 3, true)] {
            replica.check_cost("api", ANN, cost).await;
            for _ in 0..2 {
                let limit = replica.quota("api", ANN).await.limits.remove(0);
                assert_eq!(
                    (limit.used, limit.remaining, limit.exceeded),
                    (Some(used), Some(3 - used), exceeded)
                );
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_batch_is_answered_in_order_and_an_error_spoils_only_its_own_request() {
    in_memory_and_shared(async |replica| {
        let requests =
            ["api", "nowhere", "api", "", "api", "api"].map(|domain| check_request(domain, ANN)).into();
        let reply = replica.client().batch_check_limit(BatchCheckLimitRequest { requests }).await.unwrap();
        let results = reply.into_inner().results.into_iter().map(|result| match result.outcome.unwrap() {
            Outcome::Response(reply) => Ok((reply.allowed(), reply.remaining())),
            Outcome::Error(error) => Err(tonic::Code::from(error.code)),
        });
        let (unknown, invalid) = (Err(tonic::Code::NotFound), Err(tonic::Code::InvalidArgument));
        let want = [Ok((true, 2)), unknown, Ok((true, 1)), invalid, Ok((true, 0)), Ok((false, 0))];
        assert_eq!(results.collect::<Vec<_>>(), want);
    })
    .await;
}

#[tokio::test]
async fn should_rate_limit_charges_its_hits_and_gives_a_status_for_each_descriptor() {
    in_memory_and_shared(async |replica| {
        let request = RateLimitRequest { hits_addend: 2, ..envoy_request("api", &[ANN, &[("path", "/")]]) };
        let reply = replica.envoy_client().should_rate_limit(request.clone()).await.unwrap().into_inner();
        assert_eq!((reply.overall_code(), reply.statuses.len()), (Code::Ok, 2));
        let limit = reply.statuses[0].current_limit.as_ref().unwrap();
        assert_eq!(
            (limit.requests_per_unit, limit.unit(), reply.statuses[0].limit_remaining),
            (3, Unit::Hour, 1)
        );
        assert_eq!(reply.response_headers_to_add, []);

        let denial = replica.envoy_client().should_rate_limit(request).await.unwrap().into_inner();
        assert_eq!((denial.overall_code(), denial.statuses[0].code()), (Code::OverLimit, Code::OverLimit));
        let [header] = &denial.response_headers_to_add[..] else { panic!("{denial:?}") };
        assert!(header.key.eq_ignore_ascii_case("retry-after"));
        assert!(is_nearly(Duration::from_secs(header.value.parse().unwrap()), HOUR), "{header:?}");

        // No hits_addend means 1, which still fits.
        assert_eq!(replica.should_rate_limit("api", &[ANN]).await.overall_code(), Code::Ok);
        assert!(!replica.check("api", ANN).await.allowed());
    })
    .await;
}

#[tokio::test]
async fn envoys_32_bit_fields_saturate() {
    let replica = Replica::start(CONFIG);
    let status = replica.should_rate_limit("huge", &[ANN]).await.statuses.remove(0);
    assert_eq!(
        (status.current_limit.unwrap().requests_per_unit, status.limit_remaining),
        (u32::MAX, u32::MAX)
    );
    assert_eq!(replica.check("huge", ANN).await.remaining, Some(10_u64.pow(15) - 2));
}
