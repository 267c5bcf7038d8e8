use std::time::Duration;

use quotaline_proto::wire::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use quotaline_proto::wire::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use quotaline_proto::wire::rls::rate_limit_response::Code;
use quotaline_proto::wire::rls::{RateLimitRequest, RateLimitResponse};
use tokio::time::advance;

use super::*;
use crate::doors::envoy::should_rate_limit;

/// With one descriptor for each entry.
async fn ask_as_envoy(
    limiter: &Limiter,
    domain: &'static str,
    entries: Pairs<'_>,
    hits: u32,
) -> RateLimitResponse {
    let descriptors = entries.iter().map(|&(key, value)| RateLimitDescriptor {
        entries: vec![Entry { key: key.into(), value: value.into() }],
        ..Default::default()
    });
    let request =
        RateLimitRequest { domain: domain.into(), descriptors: descriptors.collect(), hits_addend: hits };
    should_rate_limit(&limiter.snapshot(), request, now()).await.unwrap()
}

/// Each status's code, limit, remaining and seconds to its reset.
fn statuses(response: &RateLimitResponse) -> Vec<(Code, Option<u32>, u32, i64)> {
    let figures = response.statuses.iter().map(|it| {
        let reset = it.duration_until_reset.unwrap_or_default();
        assert_eq!(reset.nanos, 0);
        (
            it.code(),
            it.current_limit.as_ref().map(|limit| limit.requests_per_unit),
            it.limit_remaining,
            reset.seconds,
        )
    });
    figures.collect()
}

fn headers(response: &RateLimitResponse) -> Vec<String> {
    response.response_headers_to_add.iter().map(|it| header_line(&it.key, &it.value)).collect()
}

#[tokio::test(start_paused = true)]
async fn every_exceeded_status_gives_the_limit_that_sets_the_wait() {
    let limiter = limiter(&[
        "name = 'user', per = ['user'], limits = ['3/m', '50/d']",
        "name = 'org', per = ['org'], limits = ['4/h']",
        "name = 'trial', per = ['user'], mode = 'shadow', limits = ['0/d']",
    ]);
    let entries = [("user", "ann"), ("org", "acme")];
    let allowed = ask_as_envoy(&limiter, "api", &entries, 3).await;
    assert_eq!(statuses(&allowed), [(Code::Ok, Some(3), 0, 60), (Code::Ok, Some(4), 1, 3600)]);
    assert_eq!((allowed.overall_code(), headers(&allowed).len()), (Code::Ok, 0));

    advance(Duration::from_millis(1500)).await;
    let denied = ask_as_envoy(&limiter, "api", &entries, 2).await;
    assert_eq!(statuses(&denied), [(Code::OverLimit, Some(4), 0, 3599); 2]);
    assert_eq!(
        (denied.overall_code(), headers(&denied)),
        (Code::OverLimit, vec!["retry-after: 3599".into()])
    );
}

#[tokio::test(start_paused = true)]
async fn a_domain_can_ask_for_our_headers_and_large_figures_saturate() {
    let limiter = limiter(&[]);
    limiter
        .set_rules(rules(&["name = 'p', limits = ['9000000000/d']"], "[domain.api]\nenvoy_headers = true"));
    let response = ask_as_envoy(&limiter, "api", &[("user", "ann")], 0).await;
    assert_eq!(statuses(&response), [(Code::Ok, Some(u32::MAX), u32::MAX, 86_400)]);
    assert_eq!(headers(&response)[1], "x-ratelimit-remaining: 8999999999");
}

#[tokio::test(start_paused = true)]
async fn a_ban_denies_and_an_unknown_domain_allows() {
    let limiter = limiter(&["name = 'ban', match = { user = 'eve' }, action = 'deny'"]);
    for (domain, code) in [("api", Code::OverLimit), ("nope", Code::Ok)] {
        let response = ask_as_envoy(&limiter, domain, &[("user", "eve"), ("org", "acme")], 1).await;
        assert_eq!((response.overall_code(), statuses(&response)), (code, vec![(code, None, 0, 0); 2]));
    }
}
