//! Waits, holds, priorities and reports, through the doors.

use std::sync::Arc;
use std::time::Duration;

use quotaline_proto::wire::v1::batch_check_limit_response::result;
use quotaline_proto::wire::v1::report_request::Outcome;
use quotaline_proto::wire::v1::settle_request::CostsEntry;
use quotaline_proto::wire::v1::{
    BatchCheckLimitRequest, CheckLimitRequest, GetQuotaRequest, Priority, ReportRequest, SettleRequest,
};
use tokio::time::sleep;
use tonic::{Code, Status};

use super::{ask, limiter, now, request, rules, shared_limiter};
use crate::doors::check::{batch_check_limit, check_limit, get_quota};
use crate::doors::pacing::{report, settle};

const PACED: &str = "name = 'p', limits = [{ rate = '5/s', algorithm = 'token-bucket', burst = 1, adaptive = { target_latency = '100ms' } }]";

fn millis(millis: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds: millis / 1000, nanos: (millis % 1000 * 1_000_000) as i32 })
}

fn waiting(max_wait_ms: i64) -> CheckLimitRequest {
    CheckLimitRequest { max_wait: millis(max_wait_ms), ..request(&[]) }
}

fn holding() -> CheckLimitRequest {
    CheckLimitRequest { hold: true, ..request(&[]) }
}

fn feedback() -> ReportRequest {
    ReportRequest { domain: "api".into(), ..Default::default() }
}

#[track_caller]
fn assert_invalid(status: Status, field: &str) {
    assert!(
        status.code() == Code::InvalidArgument && status.message().starts_with(field),
        "{field}: {status}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_its_turn_or_is_denied_at_once() {
    let limiter = limiter(&[PACED]);
    for (max_wait, allowed, waited) in [(0, true, 0), (200, true, 200), (100, false, 0), (900, true, 200)] {
        let response = ask(&limiter, waiting(max_wait)).await;
        assert_eq!((response.allowed(), response.waited), (allowed, millis(waited)));
        assert_eq!(response.limits[0].policy, "p");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_keeps_no_old_rules_and_is_answered_whatever_the_new_ones_say() {
    let later = [
        (vec![PACED, "name = 'a', limits = ['0/s']"], 1),
        (vec!["name = 'q', action = 'deny'"], 0),
        (vec![], 0),
    ];
    for (policies, listed) in later {
        let limiter = limiter(&[PACED]);
        ask(&limiter, waiting(0)).await;
        let (response, ()) = tokio::join!(ask(&limiter, waiting(1000)), async {
            sleep(Duration::from_millis(100)).await;
            let old = Arc::downgrade(&limiter.snapshot());
            limiter.set_rules(rules(&policies, ""));
            assert!(old.upgrade().is_none());
        });
        assert_eq!((response.allowed(), response.waited, response.limits.len()), (true, millis(200), listed));
    }
}

#[tokio::test(start_paused = true)]
async fn each_priority_stops_short_of_the_shares_above_it() {
    let policy = "name = 'p', limits = [{ rate = '10/h', reserve = { high = '20%', normal = '30%' } }]";
    let limiter = shared_limiter(rules(&[policy], "")).await;
    for (priority, limit, more) in
        [(Priority::Low, 5.0, 5), (Priority::Unspecified, 8.0, 3), (Priority::High, 10.0, 2)]
    {
        let question =
            GetQuotaRequest { domain: "api".into(), priority: priority.into(), ..Default::default() };
        let quota = get_quota(&limiter.snapshot(), question, now()).await.unwrap();
        assert_eq!((quota.limits[0].limit, quota.limits[0].remaining), (limit, Some(more)));
        for left in (0..more).rev().map(Some).chain([None]) {
            let response =
                ask(&limiter, CheckLimitRequest { priority: priority.into(), ..request(&[]) }).await;
            assert_eq!(response.remaining.filter(|_| response.allowed()), left, "{priority:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn reports_change_the_rate_in_force_and_the_present_wait() {
    let limiter = shared_limiter(rules(&[PACED], "")).await;
    for (request, rate, wait) in [
        (ReportRequest { response_time: millis(101), ..feedback() }, 2.5, 0),
        (ReportRequest { outcome: Outcome::Ok.into(), ..feedback() }, 3.0, 0),
        (ReportRequest { pressure: Some(0.7), ..feedback() }, 3.0, 0),
        (ReportRequest { retry_after: millis(30_500), ..feedback() }, 1.5, 30),
    ] {
        let limit = report(&limiter.snapshot(), request, now()).await.unwrap().limits.remove(0);
        assert_eq!((limit.limit, limit.rate_in_force, limit.wait.unwrap().seconds), (5.0, Some(rate), wait));
        sleep(Duration::from_secs(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_without_a_hold_keeps_its_place_until_the_ttl_and_is_counted() {
    let limiter = limiter(&["name = 'p', limits = [{ in_flight = 2, ttl = '30s' }]"]);
    assert!(ask(&limiter, CheckLimitRequest { cost: Some(400), ..request(&[]) }).await.allowed());
    let ticket = ask(&limiter, CheckLimitRequest { cost: Some(0), ..holding() }).await.ticket;
    let denied = ask(&limiter, holding()).await;
    assert!(!denied.allowed() && denied.ticket.is_empty() && denied.limits[0].in_flight);
    assert!(denied.headers.iter().any(|it| it.value == r#""p";q=2;qu="concurrent-requests""#));
    settle(&limiter.snapshot(), SettleRequest { ticket, ..Default::default() }, now()).await.unwrap();
    assert_eq!(ask(&limiter, holding()).await.limits[0].used, Some(2));
    sleep(Duration::from_secs(31)).await;
    assert_eq!(ask(&limiter, holding()).await.limits[0].used, Some(1));
    assert_eq!(limiter.snapshot().metrics().pacing.unheld.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_ticket_settles_once_and_only_in_its_time() {
    let limiter = limiter(&["name = 'p', match = { a = 'b' }, cost_key = 'tokens', limits = ['9/h']"]);
    let snapshot = limiter.snapshot();
    let ticket = ask(&limiter, holding()).await.ticket;
    let with_cost = |name: &'static str| SettleRequest {
        ticket: ticket.clone(),
        costs: vec![CostsEntry { key: name.into(), value: 1 }],
        ..Default::default()
    };
    assert_invalid(settle(&snapshot, with_cost("tokns"), now()).await.unwrap_err(), "costs: ");
    for before in [false, true] {
        assert_eq!(
            settle(&snapshot, with_cost("tokens"), now()).await.unwrap().already_settled,
            Some(before)
        );
    }
    sleep(Duration::from_secs(611)).await;
    for request in [with_cost("tokens"), SettleRequest { ticket: "made up".into(), ..Default::default() }] {
        assert_eq!(settle(&snapshot, request, now()).await.unwrap_err().code(), Code::NotFound);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_holds_in_order_and_refuses_waits() {
    let snapshot = limiter(&["name = 'p', limits = ['1/h']"]).snapshot();
    let requests = vec![waiting(1), holding(), request(&[])];
    let results =
        batch_check_limit(&snapshot, BatchCheckLimitRequest { requests }, now()).await.unwrap().results;
    let outcomes = results.into_iter().map(|it| match it.outcome.unwrap() {
        result::Outcome::Response(response) => Ok((response.allowed(), response.ticket.is_empty())),
        result::Outcome::Error(error) => Err(error.message.starts_with(b"max_wait: ")),
    });
    assert_eq!(Vec::from_iter(outcomes), [Err(true), Ok((true, false)), Ok((false, true))]);
}

#[tokio::test(start_paused = true)]
async fn bad_values_are_refused_by_the_name_of_their_field() {
    let limiter = limiter(&[PACED]);
    let snapshot = limiter.snapshot();
    let mut large = CheckLimitRequest { max_wait: millis(1), ..request(&[("url", "")]) };
    large.attributes[0].value = vec![b'a'; 9000].into();
    for (request, field) in [
        (waiting(-1), "max_wait: "),
        (large, "max_wait: "),
        (CheckLimitRequest { priority: 9, ..request(&[]) }, "priority: "),
        (CheckLimitRequest { priority: -1, ..holding() }, "priority: "),
    ] {
        assert_invalid(check_limit(limiter.snapshot(), request, now()).await.unwrap_err(), field);
    }
    for (request, field) in [
        (feedback(), "outcome: "),
        (ReportRequest { outcome: 9, ..feedback() }, "outcome: "),
        (ReportRequest { pressure: Some(80.0), ..feedback() }, "pressure: "),
        (ReportRequest { pressure: Some(f64::NAN), ..feedback() }, "pressure: "),
        (ReportRequest { response_time: millis(-1), ..feedback() }, "response_time: "),
        (ReportRequest { retry_after: millis(-1), ..feedback() }, "retry_after: "),
    ] {
        assert_invalid(report(&snapshot, request, now()).await.unwrap_err(), field);
    }
    assert_invalid(settle(&snapshot, SettleRequest::default(), now()).await.unwrap_err(), "ticket: ");
    let for_ever = Some(prost_types::Duration { seconds: i64::MAX, nanos: 0 });
    assert!(ask(&limiter, CheckLimitRequest { max_wait: for_ever, ..request(&[]) }).await.allowed());
}

#[tokio::test(start_paused = true)]
async fn reserved_turns_and_a_pause_do_not_count_as_used() {
    let limiter = limiter(&[PACED]);
    let used = async || {
        let request = GetQuotaRequest { domain: "api".into(), ..Default::default() };
        get_quota(&limiter.snapshot(), request, now()).await.unwrap().limits[0].used
    };
    ask(&limiter, request(&[])).await;
    let (_, while_waiting) = tokio::join!(ask(&limiter, waiting(1000)), async {
        sleep(Duration::from_millis(10)).await;
        used().await
    });
    let pause = ReportRequest { retry_after: millis(5000), ..feedback() };
    report(&limiter.snapshot(), pause, now()).await.unwrap();
    assert_eq!([while_waiting, used().await], [Some(1); 2]);
}
