//! What an operator sees: grpcurl, health, metrics and logs.

use serde_json::{Value, json};

use crate::common::*;

const CONFIG: &str = "[[policy]]\ndomain = 'api'\nname = 'per-user'\nper = ['user']\nlimits = ['2/h']\n";
const ANN: Pairs = &[("user", "ann")];

const NATIVE: &str = "quotaline.v1.RateLimiterService";
const ENVOY: &str = "envoy.service.ratelimit.v3.RateLimitService";
const HEALTH: &str = "grpc.health.v1.Health";

fn call(replica: &Replica, service: &str, method: &str, request: &Value) -> Result<Value, String> {
    let reply = grpcurl(replica, Some(&request.to_string()), &[&format!("{service}/{method}")])?;
    Ok(serde_json::from_str(&reply).unwrap())
}

#[test]
fn grpcurl_finds_every_service_by_reflection() {
    let replica = Replica::start(CONFIG);
    let services = grpcurl(&replica, None, &["list"]).unwrap();
    for service in [NATIVE, ENVOY, HEALTH] {
        assert!(services.lines().any(|line| line == service), "{service} is not in {services}");
    }
    let description = grpcurl(&replica, None, &["describe"]).unwrap();
    assert!(description.contains("rpc CheckLimit") && description.contains("rpc ShouldRateLimit"));
}

#[test]
fn grpcurl_can_call_every_method_and_prints_false_and_zero() {
    let replica = Replica::start(CONFIG);
    let request = json!({"domain": "api", "attributes": {"user": "ann"}});

    let descriptors =
        json!({"domain": "api", "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]});
    let reply = call(&replica, ENVOY, "ShouldRateLimit", &descriptors).unwrap();
    assert_eq!((&reply["overallCode"], &reply["statuses"][0]["limitRemaining"]), (&json!("OK"), &json!(1)));

    let reply = call(&replica, NATIVE, "BatchCheckLimit", &json!({"requests": [request]})).unwrap();
    assert_eq!(reply["results"][0]["response"]["allowed"], true);

    let reply = call(&replica, NATIVE, "CheckLimit", &request).unwrap();
    assert_eq!((&reply["allowed"], &reply["remaining"]), (&json!(false), &json!("0")));

    let reply = call(&replica, NATIVE, "GetQuota", &request).unwrap();
    assert_eq!(reply["limits"][0]["used"], "2");

    let complaint = call(&replica, NATIVE, "CheckLimit", &json!({"domain": "apj"})).unwrap_err();
    assert!(complaint.contains("NotFound") && complaint.contains("\"api\""), "{complaint}");
}

#[tokio::test]
async fn health_is_served_over_grpc_and_http() {
    let replica = Replica::start(CONFIG);
    let health = |service| call(&replica, HEALTH, "Check", &json!({"service": service}));
    for service in ["", NATIVE, ENVOY] {
        assert_eq!(health(service), Ok(json!({"status": "SERVING"})), "{service:?}");
    }
    assert!(health("other").unwrap_err().contains("NotFound"));

    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/readyz?verbose", 200), ("/other", 404)] {
        assert_eq!(replica.get(path).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn metrics_count_calls_and_hold_nothing_that_callers_sent() {
    let replica = Replica::start(CONFIG);
    assert_eq!(replica.count_allowed("api", ANN, 5).await, 2);
    replica.should_rate_limit("api", &[ANN]).await;
    replica.client().check_limit(check_request("made-up", ANN)).await.unwrap_err();

    let page = replica.get("/metrics").await;
    assert!(page.header("content-type").unwrap().starts_with("text/plain"));
    let rows: [(&str, Pairs, f64); 7] = [
        ("calls_total", &[("domain", "api"), ("door", "check"), ("outcome", "allowed")], 2.0),
        ("calls_total", &[("domain", "api"), ("door", "check"), ("outcome", "denied")], 3.0),
        ("calls_total", &[("domain", "api"), ("door", "envoy"), ("outcome", "denied")], 1.0),
        ("policy_calls_total", &[("policy", "per-user"), ("outcome", "denied")], 4.0),
        ("refused_calls_total", &[("reason", "unknown_domain")], 1.0),
        ("request_duration_seconds_count", &[], 7.0),
        ("connections", &[("listener", "grpc")], 1.0),
    ];
    for (name, labels, want) in rows {
        assert_eq!(page.metric(&format!("quotaline_{name}"), labels), want, "{name} {labels:?}");
    }
    assert!(!page.body.contains("\"ann\"") && !page.body.contains("made-up"));
}

#[tokio::test]
async fn calls_leave_no_line_in_the_log() {
    let valkey = Valkey::start();
    let replica = Replica::with(CONFIG).valkey(&valkey).start();
    let make_calls = async |count| {
        let call = |number: u64| match number % 3 {
            0 => Call::Check(check_request("api", &[("user", &number.to_string())])),
            1 => Call::Envoy(envoy_request("api", &[ANN])),
            _ => Call::Batch(vec![check_request("", ANN), check_request("apj", ANN)]),
        };
        Flood::on([&replica]).run(count, call).await
    };
    // By its first answers, the replica has said all that it has to say about starting.
    make_calls(3).await;
    let before = replica.logs();

    let tally = make_calls(90).await;
    assert_eq!((tally.allowed, tally.denied, tally.errors), (31, 29, 60));
    assert_eq!(replica.logs(), before);
}

#[tokio::test]
async fn json_logs_are_an_object_a_line_and_name_the_listeners() {
    let mut replica = Replica::with(CONFIG).env("QUOTALINE_LOG__FORMAT", "json").start();
    replica.check("api", ANN).await;
    assert!(replica.stop().success());

    let logs = replica.logs();
    let lines: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for (listener, address) in [("grpc", replica.grpc()), ("http", replica.http())] {
        let line = lines.iter().find(|line| line["message"] == "listening" && line["listener"] == listener);
        assert_eq!(line.expect(&logs)["address"], address.to_string());
    }
}
