//! The shipped ticketing example, through forward-auth with signed tokens.

use serde_json::json;

use crate::common::{
    HttpReply, HttpRequest, Replica, TOKEN_SECRET, agency_claims, bearer, eventually, shipped,
};

const SEARCH: &str = "/api/v1/flights/search";
const HOME: &str = "198.51.100.1";

/// The example with its minutes made hours, so that a slow machine frees nothing.
async fn start() -> Replica {
    let rules = std::fs::read_to_string(shipped("examples/ticketing.toml")).unwrap();
    assert!(rules.contains("\"100/60s\"") && rules.contains("\"200/60s\""));
    let replica =
        Replica::with(&rules.replace("/60s", "/60m")).env("TICKETING_JWT_SECRET", TOKEN_SECRET).start();
    eventually("the keys", async || replica.logs().contains("loaded the keys")).await;
    replica
}

fn token(agency: &str) -> String {
    bearer(&agency_claims(agency), TOKEN_SECRET)
}

async fn ask(replica: &Replica, token: &str, address: &str, path: &str) -> HttpReply {
    let request = HttpRequest::get(replica.http(), "/v1/auth/api").header("authorization", token);
    request.header("x-forwarded-uri", path).header("x-forwarded-for", address).send().await
}

/// Leaves room for one more request.
async fn spend(replica: &Replica, agency: &str, limit: u64) {
    assert!(replica.check_cost("api", &[("agency", agency), ("path", SEARCH)], limit - 1).await.allowed());
}

fn limit_headers(reply: &HttpReply) -> Vec<&str> {
    let names = reply.headers.keys().map(|name| name.as_str());
    let mut names: Vec<_> =
        names.filter(|name| name.contains("ratelimit") || name.contains("retry")).collect();
    names.sort_unstable();
    names
}

#[tokio::test]
async fn agencies_and_endpoints_are_kept_apart_and_one_agency_has_more() {
    let replica = start().await;
    for (agency, path, limit, remaining) in [
        ("xyz-789", SEARCH, "100", "99"),
        ("xyz-789", "/api/v1/flights/search?to=LIS", "100", "98"),
        ("xyz-789", "/api/v1/bookings", "100", "99"),
        ("def-456", SEARCH, "100", "99"),
        ("abc-123", SEARCH, "200", "199"),
        ("abc-123", "/api/v1/flights/7/seats", "100", "99"),
    ] {
        let reply = ask(&replica, &token(agency), HOME, path).await;
        let got = (reply.status, reply.header("x-ratelimit-limit"), reply.header("x-ratelimit-remaining"));
        assert_eq!(got, (200, Some(limit), Some(remaining)), "{agency} {path}");
        assert_eq!(
            limit_headers(&reply),
            ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"]
        );
        assert!(reply.header("x-ratelimit-reset").unwrap().parse::<u64>().unwrap() <= 3600);
    }
}

#[tokio::test]
async fn a_spent_agency_gets_the_exact_429_and_only_exempt_paths_are_free() {
    let (replica, token) = (start().await, token("abc-123"));
    spend(&replica, "abc-123", 200).await;
    assert_eq!(ask(&replica, &token, HOME, SEARCH).await.status, 200);

    let reply = ask(&replica, &token, "203.0.113.7", &format!("{SEARCH}?key=private")).await;
    assert_eq!((reply.status, reply.header("content-type")), (429, Some("application/json")));
    assert_eq!(limit_headers(&reply), ["retry-after", "x-ratelimit-retry-after-seconds"]);
    let (wait, time) = (reply.header("retry-after").unwrap(), reply.json()["timestamp"].clone());
    assert_eq!(reply.header("x-ratelimit-retry-after-seconds"), Some(wait));
    let message = format!(
        "Rate limit exceeded for agency abc-123 on endpoint {SEARCH}. Please retry after {wait} seconds."
    );
    let rest = format!(r#""message":"{message}","path":"{SEARCH}","retryAfterSeconds":{wait}"#);
    assert_eq!(
        reply.body,
        format!(r#"{{"timestamp":{time},"status":429,"error":"Too Many Requests",{rest}}}"#)
    );
    let time: jiff::Timestamp = format!("{}Z", time.as_str().unwrap()).parse().unwrap();
    assert!(
        time.subsec_nanosecond() == 0 && jiff::Timestamp::now().duration_since(time).abs().as_secs() < 600
    );

    for path in ["/api/v1/auth/login", "/actuator/health", "/swagger-ui/index.html", "/v3/api-docs"] {
        let reply = ask(&replica, &token, HOME, path).await;
        assert_eq!((reply.status, limit_headers(&reply)), (200, vec![]), "{path}");
    }
    for path in [
        "/api//v1/flights/./%73earch",
        "/api/v1/flights/search/",
        "/API/V1/FLIGHTS/SEARCH",
        "/ACTUATOR/../api/v1/flights/search",
        "/api/v1/flights/search;jsessionid=1",
        "/actuator/../api/v1/flights/search",
        "/actuator/..;/api/v1/flights/search",
        "/actuator/%2e%2e%2fapi/v1/flights/search",
        "http://actuator/api/v1/flights/search",
    ] {
        assert_eq!(ask(&replica, &token, HOME, path).await.status, 429, "{path}");
    }
}

#[tokio::test]
async fn a_bad_token_is_an_anonymous_caller_with_a_quota_for_its_own_address() {
    let replica = start().await;
    let changed = |name: &str, value| {
        let mut claims = agency_claims("abc-123");
        claims[name] = value;
        bearer(&claims, TOKEN_SECRET)
    };
    let bad = [
        String::new(),
        "Basic YWJjOjEyMw==".into(),
        bearer(&agency_claims("abc-123"), &TOKEN_SECRET.to_uppercase()),
        changed("exp", json!(1_000_000_000)),
        changed("iss", json!("https://other.example.com")),
        changed("aud", json!("another-api")),
        changed("agencyId", json!(null)),
    ];
    // Each of these addresses is in one /64.
    for (count, token) in (1..=100).zip(bad.iter().cycle()) {
        let reply = ask(&replica, token, &format!("2001:db8::{count}"), SEARCH).await;
        assert_eq!(reply.header("x-ratelimit-remaining"), Some(&*(100 - count).to_string()), "{token}");
    }
    let denied = ask(&replica, &bad[2], "2001:db8::ffff", SEARCH).await;
    assert!(denied.status == 429 && denied.body.contains("for agency anonymous on"), "{denied:?}");

    for (token, address, remaining) in [
        (bad[2].clone(), "2001:db8:0:1::1", "99"),
        (bad[2].clone(), HOME, "99"),
        (token("abc-123"), "2001:db8::1", "199"),
        (token("2001:db8::"), "2001:db8::1", "99"),
    ] {
        assert_eq!(
            ask(&replica, &token, address, SEARCH).await.header("x-ratelimit-remaining"),
            Some(remaining)
        );
    }
    assert!(!replica.logs().contains("eyJ") && !replica.logs().contains(TOKEN_SECRET));
}

#[tokio::test]
async fn an_admin_tells_an_anonymous_caller_from_any_agency_and_resets_it() {
    let replica = start().await;
    let admin = async |method: &str, body: serde_json::Value| {
        let request = HttpRequest::post(replica.admin(), &format!("/v1/admin/{method}"), body.to_string());
        let reply = request.header("content-type", "application/json").send().await;
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    };
    let anonymous = format!("anonymous:{HOME}");
    let (impostor, escaped) = (token(&anonymous), format!("\\{anonymous}"));
    let left = async |token| {
        ask(&replica, token, HOME, SEARCH).await.header("x-ratelimit-remaining").map(str::to_owned)
    };
    for _ in 0..101 {
        left("").await;
    }
    left(&impostor).await;

    let top = admin("ListTopKeys", json!({})).await;
    let usage = admin("GetUsage", json!({ "domain": "api" })).await;
    for (row, name, used) in [(0, &anonymous, "100"), (1, &escaped, "1")] {
        assert_eq!(top["busiest"][row]["key"][0]["value"], **name);
        assert_eq!(usage["rows"][row]["tenant"], **name);
        assert_eq!(usage["rows"][row]["limits"][0]["used"].to_string().trim_matches('"'), used);
    }
    assert_eq!(admin("ListViolations", json!({})).await["violations"][0]["tenant"], *anonymous);

    for (name, token, other) in [(&anonymous, "", &*impostor), (&escaped, &*impostor, "")] {
        let counters = json!({ "domain": "api", "attributes": { "agency": name, "path": SEARCH } });
        admin("ResetCounter", json!({ "counters": counters })).await;
        assert_eq!(left(token).await.as_deref(), Some("99"));
        assert_eq!(left(other).await.as_deref(), Some("98"));
    }
}
