//! OTLP, as a collector receives it, and the log of denials.

use std::collections::BTreeSet;
use std::sync::Arc;

use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{ResourceMetrics, number_data_point};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::common::{
    HttpRequest, Outcome, Port, Replica, check_request, envoy_request, eventually, quota_request, quotaline,
    shipped,
};

const RULES: &str = r#"policy = [{ domain = "api", name = "per-user", per = ["user"], limits = ["2/d"] }]"#;
const ANN: &[(&str, &str)] = &[("user", "ann-secret")];

/// Refuses an export that lacks its key.
#[derive(Clone, Default)]
struct Collector {
    metrics: Arc<Mutex<Vec<ResourceMetrics>>>,
    spans: Arc<Mutex<Vec<Span>>>,
}

fn admit<T>(request: Request<T>) -> Result<T, Status> {
    match request.metadata().get("x-key") {
        Some(key) if key == "right=key" => Ok(request.into_inner()),
        key => Err(Status::unauthenticated(format!("{key:?} is wrong"))),
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        self.metrics.lock().extend(admit(request)?.resource_metrics);
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = admit(request)?.resource_spans.into_iter().flat_map(|it| it.scope_spans);
        self.spans.lock().extend(scopes.flat_map(|it| it.spans));
        Ok(Response::new(Default::default()))
    }
}

/// `settings` go under `[telemetry]`.
fn start(key: &str, settings: &str) -> (Replica, Collector) {
    let collector = Collector::default();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap();
    let server = Server::builder()
        .add_service(MetricsServiceServer::new(collector.clone()))
        .add_service(TraceServiceServer::new(collector.clone()));
    tokio::spawn(server.serve_with_incoming(incoming));
    let config = format!("{RULES}\n[telemetry]\notlp_endpoint = 'http://{address}'\n{settings}");
    (
        Replica::with(&config).env("QUOTALINE_TELEMETRY__OTLP_HEADERS", format!("x-key={key}")).start(),
        collector,
    )
}

fn value(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|it| it.key == key)?.value.clone()?.value? {
        any_value::Value::StringValue(text) => Some(text),
        any_value::Value::IntValue(number) => Some(number.to_string()),
        _ => None,
    }
}

fn traceparent(trace: u128, sampled: bool) -> String {
    format!("00-{trace:032x}-00000000000000ab-0{}", u8::from(sampled))
}

fn traced<T>(message: T, trace: u128, sampled: bool) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("traceparent", traceparent(trace, sampled).parse().unwrap());
    request.metadata_mut().insert("tracestate", "vendor=1".parse().unwrap());
    request
}

#[tokio::test(flavor = "multi_thread")]
async fn every_metric_is_exported_at_shutdown() {
    let (mut replica, collector) =
        start("right=key", "metrics_interval = '1h'\nresource = ['service.name=edge']");
    assert_eq!(replica.count_allowed("api", ANN, 5).await, 2);
    let page = replica.get("/metrics").await.body;
    assert!(replica.stop().success());

    let export = collector.metrics.lock().pop().expect("an export");
    let resource = export.resource.unwrap().attributes;
    assert_eq!(value(&resource, "service.name").unwrap(), "edge");
    assert!(value(&resource, "service.instance.id").is_some());
    let metrics = &export.scope_metrics[0].metrics;
    let scraped: BTreeSet<_> =
        page.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    assert_eq!(metrics.iter().map(|it| it.name.as_str()).collect::<BTreeSet<_>>(), scraped);

    let data = |name: &str| metrics.iter().find(|it| it.name == name).unwrap().data.clone().unwrap();
    let is_check = |labels: &[KeyValue]| value(labels, "door").unwrap() == "check";
    let Data::Sum(calls) = data("quotaline_calls_total") else { panic!("calls are not a sum") };
    let counts: Vec<_> =
        calls.data_points.iter().filter(|it| is_check(&it.attributes)).map(|it| it.value).collect();
    assert_eq!(counts, [2.0, 3.0].map(|count| Some(number_data_point::Value::AsDouble(count))));
    let Data::Histogram(times) = data("quotaline_request_duration_seconds") else { panic!("no histogram") };
    let times = times.data_points.iter().find(|it| is_check(&it.attributes)).unwrap();
    assert_eq!((times.count, times.bucket_counts.iter().sum()), (5, 5));
    assert_eq!(times.bucket_counts.len(), times.explicit_bounds.len() + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_door_continues_a_sampled_trace() {
    let (mut replica, collector) = start("right=key", "trace_ratio = 0\nmetrics_interval = 'off'");
    let mut client = replica.client();
    client.check_limit(traced(check_request("api", ANN), 1, true)).await.unwrap();
    client.check_limit(traced(check_request("api", ANN), 99, false)).await.unwrap();
    replica.check("api", ANN).await;
    replica.envoy_client().should_rate_limit(traced(envoy_request("api", &[ANN]), 2, true)).await.unwrap();
    client.get_quota(traced(quota_request("absent", ANN), 3, true)).await.unwrap_err();
    let json = HttpRequest::post(replica.http(), "/v1/check", r#"{"domain": "api"}"#);
    let json = json.header("content-type", "application/json").header("tracestate", "vendor=1");
    json.header("traceparent", traceparent(4, true)).send().await;
    assert!(replica.stop().success());

    let mut spans = collector.spans.lock().clone();
    spans.sort_by_key(|span| span.trace_id.clone());
    let expected = [
        ("quotaline.v1.RateLimiterService/CheckLimit", Some("0"), None, false),
        ("envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit", Some("1"), Some("per-user"), false),
        ("quotaline.v1.RateLimiterService/GetQuota", None, None, true),
        ("HTTP", Some("0"), None, false),
    ];
    assert_eq!(spans.len(), expected.len(), "{spans:?}");
    for ((span, (name, denied, policy, failed)), trace) in spans.iter().zip(expected).zip(1_u128..) {
        assert_eq!(
            (&*span.trace_id, &*span.parent_span_id),
            (&trace.to_be_bytes()[..], &0xab_u64.to_be_bytes()[..])
        );
        assert_eq!((&*span.name, &*span.trace_state, span.status.is_some()), (name, "vendor=1", failed));
        assert_eq!(value(&span.attributes, "quotaline.denied").as_deref(), denied);
        assert_eq!(value(&span.attributes, "quotaline.policy").as_deref(), policy);
        assert!(span.end_time_unix_nano > span.start_time_unix_nano);
    }
    assert!(!format!("{spans:?}").contains("ann-secret") && collector.metrics.lock().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_starts_a_trace_and_a_probe_does_not() {
    let (replica, collector) = start("right=key", "trace_ratio = 1");
    replica.get("/readyz").await;
    replica.check("api", ANN).await;
    eventually("a span", async || !collector.spans.lock().is_empty()).await;
    let span = collector.spans.lock()[0].clone();
    assert!(span.name.ends_with("CheckLimit") && span.parent_span_id.is_empty(), "{span:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_refuses_or_is_absent_costs_no_call() {
    let nobody = Port::reserve();
    let absent =
        format!("{RULES}\n[telemetry]\notlp_endpoint = 'http://{nobody}'\nmetrics_interval = '50ms'");
    for mut replica in [start("wrong-key", "metrics_interval = '50ms'").0, Replica::start(&absent)] {
        replica.wait_for_log("Cannot send metrics");
        assert_eq!(replica.count_allowed("api", ANN, 3).await, 2);
        assert!(replica.metric("quotaline_otlp_failures_total", &[]).await > 0.0);
        assert!(replica.stop().success() && !replica.logs().contains("wrong-key"));
    }
}

#[tokio::test]
async fn denials_are_logged_only_if_asked_and_without_attributes() {
    for (ratio, lines) in [(0, 0), (1, 3)] {
        let replica =
            Replica::start(&format!("{RULES}\nlog.format = 'json'\ntelemetry.denial_log_ratio = {ratio}"));
        replica.count_allowed("api", ANN, 5).await;
        let logs = replica.logs();
        let denials: Vec<serde_json::Value> = logs
            .lines()
            .filter(|it| it.contains("Call denied"))
            .map(|it| serde_json::from_str(it).unwrap())
            .collect();
        assert_eq!(denials.len(), lines, "{logs}");
        for denial in &denials {
            assert!(denial["domain"] == "api" && denial["policy"] == "per-user", "{denial}");
            assert!(denial["counter"].is_string() && denial["counter"] == denials[0]["counter"], "{denial}");
            assert!(denial["retry_after_ms"].as_u64().unwrap() > 0);
        }
        assert!(!logs.contains("ann-secret"));
    }
}

#[test]
fn mistakes_in_the_settings_are_named() {
    for (name, given, cause) in [
        ("OTLP_ENDPOINT", "127.0.0.1:4317", "not an http:// or https:// URL"),
        ("OTLP_ENDPOINT", "http://127.0.0.1:4318/v1/traces", "has a path"),
        ("OTLP_ENDPOINT", "https://me:hunter2@127.0.0.1", "holds credentials"),
        ("OTLP_HEADERS", "Bearer hunter2", "NAME=VALUE"),
        ("TRACE_RATIO", "0.5", "needs `telemetry.otlp_endpoint`"),
        ("DENIAL_LOG_RATIO", "10", "from 0 to 1"),
        ("DENIAL_LOG_RATIO", "nan", "from 0 to 1"),
    ] {
        let outcome = Outcome::of(
            quotaline()
                .args(["validate", "--config"])
                .arg(shipped("config.example.toml"))
                .env(format!("QUOTALINE_TELEMETRY__{name}"), given),
        );
        assert!(!outcome.expect(2, &[cause]).stderr.contains("hunter2"));
    }
}
