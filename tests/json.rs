//! The JSON methods, their OpenAPI file, and the response profiles.

use serde_json::{Value, json};

use crate::common::{DAY, HttpReply, HttpRequest, MINUTE, Replica, clear_of_window_edge, shipped};

const RULES: &str = r#"
policy = [
  { domain = "api", name = "per-user", per = "user", limits = ["3/h"] },
  { domain = "router", name = "service", limits = [{ rate = "1/d", algorithm = "fixed-window" }] },
  { domain = "tickets", name = "none", limits = ["0/h"] },
]
domain.router.profile = "router"
domain.tickets.profile = "ticketing"
"#;

async fn post(replica: &Replica, path: &str, body: &Value) -> HttpReply {
    HttpRequest::post(replica.http(), path, body.to_string()).send().await
}

#[tokio::test]
async fn json_and_grpc_share_their_counters() {
    let replica = Replica::start(RULES);
    let ann = json!({ "domain": "api", "attributes": { "user": "ann" } });
    let reply = post(&replica, "/v1/check", &ann).await;
    assert_eq!((reply.status, reply.header("content-type")), (200, Some("application/json")));
    let answer = reply.json();
    assert_eq!(
        [&answer["allowed"], &answer["remaining"], &answer["body"]],
        [&json!(true), &json!(2), &json!("")]
    );
    assert_eq!(answer["limits"][0]["period"], "3600s");
    assert_eq!(answer["headers"]["x-ratelimit-limit"], "3");

    replica.check("api", &[("user", "ann")]).await;
    assert_eq!(post(&replica, "/v1/quota", &ann).await.json()["limits"][0]["used"], 2);
    let results = &post(&replica, "/v1/batch", &json!({ "requests": [ann, ann] })).await.json()["results"];
    assert_eq!(results[0]["response"]["allowed"], true);
    let denial = &results[1]["response"];
    assert!(denial["allowed"] == false && denial["retry_after"].as_str().unwrap().ends_with('s'));
    let wait = denial["headers"]["retry-after"].as_str().unwrap();
    assert_eq!(denial["body"], format!(r#"{{"error":"rate_limit_exceeded","retry_after_seconds":{wait}}}"#));
}

#[tokio::test]
async fn a_bad_request_gets_a_status_and_a_cause() {
    let replica = Replica::start(RULES);
    let post = |body: String| HttpRequest::post(replica.http(), "/v1/check", body);
    let sound = || post(r#"{"domain": "api"}"#.into());
    for (request, status, start) in [
        (post("{}".into()), 400, "domain: it must be set"),
        (post(r#"{"domain": "api", "cost": -1}"#.into()), 400, "cost: expected a whole number"),
        (post(r#"{"domain": "other"}"#.into()), 404, "domain: \"other\" is unknown"),
        (post(String::new()).header("content-length", "5000000"), 413, "the request has 5000000 bytes"),
        (sound().method(http::Method::PUT), 405, "the method must be POST"),
        (sound().header("origin", "https://example.com"), 415, "Content-Type must be"),
    ] {
        let reply = request.send().await;
        assert!(
            reply.status == status && reply.json()["message"].as_str().unwrap().starts_with(start),
            "{reply:?}"
        );
    }
    let large = format!(r#"{{"domain": "api"{}}}"#, " ".repeat(1 << 20));
    assert_eq!(post(large).send().await.json()["remaining"], 2);
}

#[tokio::test]
async fn the_openapi_file_is_what_the_server_describes() {
    let (served, path) = (Replica::start(RULES).get("/v1/openapi.json").await, shipped("docs/openapi.json"));
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        std::fs::write(&path, &served.body).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == served.body;
    assert!(is_current, "docs/openapi.json is out of date; run this test with UPDATE_OPENAPI=1");
    let request = &served.json()["components"]["schemas"]["CheckLimitRequest"];
    assert_eq!(request["properties"]["costs"]["additionalProperties"]["type"], "integer");
}

#[tokio::test]
async fn the_router_profile_is_the_same_through_every_door() {
    let replica = Replica::start(RULES);
    clear_of_window_edge(DAY, 2 * MINUTE).await;
    let midnight = (jiff::Timestamp::now().as_second() / 86_400 + 1) * 86_400;
    assert_eq!(replica.check("router", &[]).await.body, "");

    let check = replica.check("router", &[]).await;
    let envoy = replica.should_rate_limit("router", &[&[("a", "b")]]).await;
    let mut envoy_headers: std::collections::HashMap<_, _> =
        envoy.response_headers_to_add.into_iter().map(|it| (it.key, it.value)).collect();
    assert_eq!(envoy_headers.remove("content-type").unwrap(), "application/json");
    for (headers, body) in
        [(check.headers, check.body), (envoy_headers, String::from_utf8(envoy.raw_body).unwrap())]
    {
        let figures = ["limit", "remaining", "reset"]
            .map(|name| headers[&format!("x-ratelimit-{name}")].parse::<i64>().unwrap());
        // A stall between the decision and the reading of the clock makes the reset later, never earlier.
        assert!(
            headers.len() == 4 && figures[..2] == [1, 0] && (midnight..midnight + 30).contains(&figures[2]),
            "{headers:?}"
        );
        let wait = &headers["retry-after"];
        let start = format!(
            r#"{{"error":"rate_limit_exceeded","message":"Rate limit exceeded. Try again in {wait} seconds.""#
        );
        assert_eq!(
            body,
            format!(
                r#"{start},"retryAfter":{wait},"limit":1,"current":2,"window":86400,"scope":"environment"}}"#
            )
        );
    }
}

#[tokio::test]
async fn the_ticketing_body_quotes_its_caller_as_text() {
    let (replica, agency) = (Replica::start(RULES), "\",\"status\":200,\r\n\"é\":\"");
    let attributes = [("agency", agency), ("path", "/<a>?secret")];
    let check = replica.check("tickets", &attributes).await.body.into_bytes();
    for body in [check, replica.should_rate_limit("tickets", &[&attributes]).await.raw_body] {
        let body: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(body["message"], format!("Rate limit exceeded for agency {agency} on endpoint /<a>."));
        assert_eq!([&body["status"], &body["retryAfterSeconds"]], [&json!(429), &Value::Null]);
    }
}
