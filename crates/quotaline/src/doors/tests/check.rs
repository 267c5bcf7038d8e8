use std::time::Duration;

use quotaline_proto::wire::v1::batch_check_limit_response::result::Outcome;
use quotaline_proto::wire::v1::check_limit_request::CostsEntry;
use quotaline_proto::wire::v1::{BatchCheckLimitRequest, Descriptor, GetQuotaRequest};
use tokio::time::advance;
use tonic::Code;

use super::*;
use crate::doors::check::{MAX_BATCH, batch_check_limit, check_limit, get_quota};

fn headers(response: &CheckLimitResponse) -> Vec<String> {
    response.headers.iter().map(|it| header_line(&it.key, &it.value)).collect()
}

fn costing(cost: u64) -> CheckLimitRequest {
    CheckLimitRequest { cost: Some(cost), ..request(&[]) }
}

#[tokio::test(start_paused = true)]
async fn headers_describe_the_tightest_limit_and_then_the_longest_wait() {
    let limiter = limiter(&["name = 'p', limits = ['2/s', '3/h']"]);
    const POLICY: &str = r#"ratelimit-policy: "p:1s";q=2;w=1, "p:1h";q=3;w=3600"#;
    let allowed = ask(&limiter, costing(2)).await;
    assert_eq!((allowed.allowed, allowed.remaining), (Some(true), Some(0)));
    let expected = [
        "x-ratelimit-limit: 2",
        "x-ratelimit-remaining: 0",
        "x-ratelimit-reset: 1",
        r#"ratelimit: "p:1s";r=0;t=1"#,
        POLICY,
    ];
    assert_eq!(headers(&allowed), expected);

    advance(Duration::from_millis(500)).await;
    let expected = [
        "retry-after: 3600",
        "x-ratelimit-limit: 3",
        "x-ratelimit-remaining: 1",
        "x-ratelimit-reset: 3600",
        r#"ratelimit: "p:1h";r=1;t=3600"#,
        POLICY,
    ];
    assert_eq!(headers(&ask(&limiter, costing(2)).await), expected);
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_never_fits_has_no_retry_after() {
    let denied = ask(&limiter(&["name = 'p', limits = ['5/s']"]), costing(u64::MAX)).await;
    assert_eq!((denied.allowed, denied.retry_after), (Some(false), None));
    assert_eq!(headers(&denied)[0], "x-ratelimit-limit: 5");
}

#[tokio::test(start_paused = true)]
async fn a_bucket_shows_its_fraction_and_its_burst() {
    let limiter =
        limiter(&["name = 'p', limits = [{ rate = '0.5/s', algorithm = 'token-bucket', burst = 4 }]"]);
    let response = ask(&limiter, costing(1)).await;
    let limit = &response.limits[0];
    assert_eq!((limit.limit, limit.burst, limit.used, limit.remaining), (0.5, Some(4), Some(1), Some(3)));
    assert!(headers(&response)[4].ends_with(";q=1;w=2"), "{response:?}");
}

#[tokio::test(start_paused = true)]
async fn shadow_limits_show_only_in_the_list_and_named_costs_yield_to_the_plain_one() {
    let limiter = limiter(&[
        "name = 'calls', limits = ['100/h']",
        "name = 'tokens', cost_key = 'tokens', limits = ['10/h']",
        "name = 'trial', mode = 'shadow', limits = ['0/h']",
    ]);
    let costs = vec![CostsEntry { key: "tokens".into(), value: 9 }];
    let response = ask(&limiter, CheckLimitRequest { costs, ..request(&[]) }).await;
    assert_eq!((response.allowed, response.remaining), (Some(true), Some(99)));
    assert!(response.limits.iter().any(|it| it.shadow && it.exceeded));
    assert_eq!(headers(&response)[1], "x-ratelimit-remaining: 99");
    assert!(!headers(&response).concat().contains("trial"));
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_the_store_was_not_asked_about_has_no_figures() {
    let policies = ["name = 'node', scope = 'local', limits = ['0/h']", "name = 'site', limits = ['9/h']"];
    let denied = ask(&shared_limiter(rules(&policies, "")).await, request(&[])).await;
    let figures =
        |policy| denied.limits.iter().find(|it| it.policy == policy).map(|it| (it.used, it.remaining));
    assert_eq!((figures("node"), figures("site")), (Some((Some(0), Some(0))), Some((None, None))));
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_charged_in_order_with_an_error_for_each_bad_item() {
    let limiter = shared_limiter(rules(&["name = 'p', limits = ['5/h']"], "")).await;
    let elsewhere = CheckLimitRequest { domain: "nope".into(), ..costing(1) };
    let mixed = CheckLimitRequest { descriptors: vec![Descriptor::default()], ..request(&[("user", "ann")]) };
    let requests = vec![costing(3), elsewhere, costing(3), CheckLimitRequest::default(), mixed, costing(2)];
    let snapshot = limiter.snapshot();
    let response = batch_check_limit(&snapshot, BatchCheckLimitRequest { requests }, now()).await.unwrap();
    let outcomes = response.results.into_iter().map(|it| match it.outcome.unwrap() {
        Outcome::Response(response) => Ok(response.allowed()),
        Outcome::Error(error) => Err(Code::from(error.code)),
    });
    let invalid = Err(Code::InvalidArgument);
    assert_eq!(
        outcomes.collect::<Vec<_>>(),
        [Ok(true), Err(Code::NotFound), Ok(false), invalid, invalid, Ok(true)]
    );

    let too_long = BatchCheckLimitRequest { requests: vec![costing(0); MAX_BATCH + 1] };
    let error = batch_check_limit(&snapshot, too_long, now()).await.unwrap_err();
    assert!(error.message().starts_with("requests: "), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_domain_names_the_known_ones_briefly() {
    let others: String = (0..500).map(|number| format!("[domain.d{number}]\n")).collect();
    let limiter = limiter(&[]);
    limiter.set_rules(rules(&["name = 'p', limits = ['5/h']"], &others));
    let request = CheckLimitRequest { domain: vec![0xff; 100_000].into(), ..Default::default() };
    let error = check_limit(limiter.snapshot(), request, now()).await.unwrap_err();
    assert_eq!(error.code(), Code::NotFound);
    assert!(error.message().contains("\"api\"") && error.message().ends_with("481 more"), "{error}");
    assert!(error.message().len() < 1000);
}

#[tokio::test(start_paused = true)]
async fn the_gate_opens_at_its_threshold_across_reloads_and_closes_after_a_lull() {
    let gated_rules = || rules(&["name = 'p', limits = ['100/h']"], "[domain.api]\nactivation_gate = 2");
    let limiter = shared_limiter(gated_rules()).await;
    assert!(ask(&limiter, costing(1)).await.gated);
    for _ in 0..3 {
        let question = GetQuotaRequest { domain: "api".into(), ..Default::default() };
        let quota = get_quota(&limiter.snapshot(), question, now()).await.unwrap();
        assert_eq!((quota.gated, quota.limits[0].used), (true, Some(1)));
    }
    assert!(ask(&limiter, costing(1)).await.gated);
    limiter.set_rules(gated_rules());
    assert!(!ask(&limiter, costing(1)).await.gated);
    advance(Duration::from_secs(300)).await;
    assert!(ask(&limiter, costing(1)).await.gated);
}
