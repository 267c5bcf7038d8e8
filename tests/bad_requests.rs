//! A bad request gets an error that names its field, and charges nothing.

use http::uri::PathAndQuery;
use quotaline_policy::{MAX_ATTRIBUTES, MAX_COSTS, MAX_DESCRIPTORS, MAX_KEY_BYTES, MAX_VALUE_BYTES};
use quotaline_proto::rls::rate_limit_response;
use quotaline_proto::v1::{BatchCheckLimitRequest, CheckLimitRequest, Descriptor};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::common::*;

const CONFIG: &str = "[[policy]]\ndomain = 'api'\nname = 'site'\nlimits = ['5000/h']\nper = ['user']\n";
const MAX_BATCH: usize = 1_000;

fn with_attributes(count: usize) -> CheckLimitRequest {
    let attributes = (0..count).map(|number| (format!("key-{number}"), "value".to_owned())).collect();
    CheckLimitRequest { attributes, ..plain() }
}

fn with_sizes(key: usize, value: usize) -> CheckLimitRequest {
    check_request("api", &[(&"k".repeat(key), &"v".repeat(value))])
}

fn plain() -> CheckLimitRequest {
    check_request("api", &[])
}

async fn used(replica: &Replica) -> u64 {
    replica.quota("api", &[]).await.limits[0].used()
}

#[track_caller]
fn assert_names(status: &Status, code: Code, field: &str) {
    assert_eq!((status.code(), status.message().split(':').next()), (code, Some(field)), "{status:?}");
    assert!(status.message().len() < 500, "the message repeats the request");
}

#[tokio::test]
async fn check_limit_names_the_field_at_fault() {
    let replica = Replica::start(CONFIG);
    let costs = |count| (0..count).map(|number| (format!("cost-{number}"), 1)).collect();
    let descriptors = |count| vec![Descriptor::default(); count];
    for (field, request) in [
        ("domain", check_request("", &[])),
        ("attributes", with_attributes(MAX_ATTRIBUTES + 1)),
        ("attributes", with_sizes(MAX_KEY_BYTES + 1, 1)),
        ("attributes", with_sizes(1, MAX_VALUE_BYTES + 1)),
        ("costs", CheckLimitRequest { costs: costs(1), ..plain() }), // no policy knows it
        ("costs", CheckLimitRequest { costs: costs(MAX_COSTS + 1), ..plain() }),
        ("descriptors", CheckLimitRequest { descriptors: descriptors(MAX_DESCRIPTORS + 1), ..plain() }),
        ("descriptors", CheckLimitRequest { descriptors: descriptors(1), ..with_attributes(1) }),
    ] {
        assert_names(&replica.client().check_limit(request).await.unwrap_err(), Code::InvalidArgument, field);
    }
    assert_eq!(used(&replica).await, 0);
}

#[tokio::test]
async fn requests_at_the_stated_limits_are_answered() {
    let replica = Replica::start(CONFIG);
    assert!(replica.send(with_attributes(MAX_ATTRIBUTES)).await.allowed());
    assert!(replica.send(with_sizes(MAX_KEY_BYTES, MAX_VALUE_BYTES)).await.allowed());
    assert_eq!(Flood::on([&replica]).run(1, |_| vec![plain(); MAX_BATCH]).await.cleanly_allowed(), 1_000);
}

#[tokio::test]
async fn an_overlong_batch_or_message_is_refused_whole() {
    let replica = Replica::start(CONFIG);
    let batch =
        async |requests| replica.client().batch_check_limit(BatchCheckLimitRequest { requests }).await;

    assert_names(&batch(vec![plain(); MAX_BATCH + 1]).await.unwrap_err(), Code::InvalidArgument, "requests");
    let status = batch(vec![with_sizes(1, MAX_VALUE_BYTES); 10]).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted, "{status:?}");
    assert_eq!(used(&replica).await, 0);
}

#[tokio::test]
async fn an_unknown_domain_is_not_found_and_the_known_ones_are_named() {
    let replica = Replica::start(CONFIG);
    for domain in ["apj", "line\nbreak", &"x".repeat(100_000)] {
        let check = replica.client().check_limit(check_request(domain, &[])).await.unwrap_err();
        let quota = replica.client().get_quota(quota_request(domain, &[])).await.unwrap_err();
        for status in [check, quota] {
            assert_names(&status, Code::NotFound, "domain");
            assert!(status.message().contains("\"api\""), "{status:?}");
        }
    }
}

#[tokio::test]
async fn envoy_gets_errors_only_for_faults_of_its_configuration() {
    let replica = Replica::start(CONFIG);
    let user: Pairs = &[("user", "ann")];
    for (request, code, field) in [
        (envoy_request("", &[user]), Code::Unknown, "domain"),
        (envoy_request("api", &[]), Code::Unknown, "descriptors"),
        (envoy_request("api", &[user; MAX_DESCRIPTORS + 1]), Code::InvalidArgument, "descriptors"),
    ] {
        assert_names(&replica.envoy_client().should_rate_limit(request).await.unwrap_err(), code, field);
    }

    let long = replica.should_rate_limit("api", &[&[("user", &"x".repeat(2 * MAX_VALUE_BYTES))]]).await;
    assert_eq!(long.statuses[0].limit_remaining, 4_999);
    let unknown = replica.should_rate_limit("apj", &[user]).await;
    assert_eq!(unknown.overall_code(), rate_limit_response::Code::Ok);
}

#[tokio::test]
async fn what_is_no_request_of_ours_gets_an_error_and_leaves_the_connection_working() {
    let replica = Replica::start(CONFIG);
    for (path, code) in [
        ("/quotaline.v1.RateLimiterService/CheckLimit", Code::InvalidArgument),
        ("/quotaline.v1.RateLimiterService/Nothing", Code::Unimplemented),
    ] {
        let mut client = tonic::client::Grpc::new(replica.channel());
        client.ready().await.unwrap();
        // A number, where the domain should be.
        let (request, codec) = (tonic::Request::new(7), ProstCodec::<u32, ()>::default());
        let status = client.unary(request, PathAndQuery::from_static(path), codec).await.unwrap_err();
        assert_eq!(status.code(), code, "{status:?}");
    }
    assert!(replica.check("api", &[]).await.allowed());
}
