use prost_types::Duration;
use quotaline_proto::v1::batch_check_limit_response::{self as batch, result::Outcome};
use quotaline_proto::v1::{
    BatchCheckLimitRequest, BatchCheckLimitResponse, CheckLimitRequest, CheckLimitResponse, LimitStatus,
};
use serde_json::{Value, json};

use super::{decode, encode};

#[test]
fn reads_every_spelling_of_a_request() {
    let expected = CheckLimitRequest {
        domain: "api".into(),
        attributes: [("us\"er".into(), "é".repeat(20_000))].into(),
        cost: Some(0),
        costs: [("tokens".into(), 1000)].into(),
        ..Default::default()
    };
    let attributes = json!({ "us\"er": "é".repeat(20_000) });
    for rest in [
        r#""cost": 0, "costs": {"tokens": 1000}"#,
        r#""cost": "0", "costs": {"tokens": "1000"}, "descriptors": null"#,
        r#""costs": {"tokens": 1e3}, "descriptors": [], "cost": 0.0"#,
    ] {
        let json = format!("\u{feff}{{\"domain\": \"api\", \"attributes\": {attributes},\r\n{rest}}}\n");
        assert_eq!(decode::<CheckLimitRequest>(json.as_bytes()).unwrap(), expected, "{rest}");
    }
}

#[test]
fn takes_names_in_either_case() {
    for json in [r#"{"retry_after": "1.5s"}"#, r#"{"retryAfter": "1.500s"}"#] {
        let wait = decode::<CheckLimitResponse>(json.as_bytes()).unwrap().retry_after;
        assert_eq!(wait, Some(Duration { seconds: 1, nanos: 500_000_000 }));
    }
    let error = decode::<CheckLimitResponse>(br#"{"retry_after": 1.5}"#).unwrap_err();
    assert!(error.message().starts_with(r#"retry_after: expected seconds in a string, such as "1.5s""#));
}

#[test]
fn an_error_names_the_field() {
    let long = format!(r#"{{"cost": "{}"}}"#, "x".repeat(100_000));
    for (request, start) in [
        (r#"{"cost": -1}"#, "requests[1].cost: expected a whole number from 0 to"),
        (r#"{"cost": 1.5}"#, "requests[1].cost: expected a whole number"),
        (r#"{"cost": 1e30}"#, "requests[1].cost: expected a whole number"),
        (&long, "requests[1].cost: expected a whole number"),
        (r#"{"cost": 1, "cost": 2}"#, "requests[1].cost: it is given twice"),
        (r#"{"attributes": {"user": 7}}"#, "requests[1].attributes.user: expected a string, not integer"),
        (r#"{"attributes": {"user": null}}"#, "requests[1].attributes.user: expected a string, not null"),
        (r#"{"attributes": ["user"]}"#, "requests[1].attributes: expected an object, not a list"),
        (r#"{"descriptors": {}}"#, "requests[1].descriptors: expected a list, not an object"),
        (r#"{"domian": "api"}"#, "requests[1].domian: unknown field (the known ones are domain, "),
        ("true", "requests[1]: expected an object"),
    ] {
        let json = format!(r#"{{"requests": [{{}}, {request}]}}"#);
        let error = decode::<BatchCheckLimitRequest>(json.as_bytes()).unwrap_err();
        assert!(error.message().starts_with(start) && error.message().len() < 1000, "{error}");
    }
    for json in ["", "[]", "{} {}", "domain=api", "{"] {
        let error = decode::<CheckLimitRequest>(json.as_bytes()).unwrap_err();
        assert!(error.message().starts_with("the body: "), "{error}");
    }
}

#[test]
fn writes_numbers_as_numbers_and_leaves_out_only_what_is_unset() {
    let limit = |limit, seconds, nanos| LimitStatus {
        limit,
        period: Some(Duration { seconds, nanos }),
        ..Default::default()
    };
    let response = CheckLimitResponse {
        allowed: Some(false),
        remaining: Some(u64::MAX),
        limits: vec![limit(10.0, 60, 0), limit(0.5, 0, 10_000_000)],
        headers: [("a".into(), "\"\n,".into()), (String::new(), String::new())].into(),
        ..Default::default()
    };
    let error = batch::Error { code: -3, message: "no".into() };
    let results = [Outcome::Response(response), Outcome::Error(error)];
    let batch =
        BatchCheckLimitResponse { results: results.map(|it| batch::Result { outcome: Some(it) }).into() };
    let text = encode(&batch);
    assert_eq!(decode::<BatchCheckLimitResponse>(&text).unwrap(), batch);

    let results = &serde_json::from_slice::<Value>(&text).unwrap()["results"];
    assert_eq!(results[1], json!({ "error": { "code": -3, "message": "no" } }));
    for (pointer, expected) in [
        ("/allowed", Some(json!(false))),
        ("/degraded", Some(json!(false))),
        ("/missing_attributes", Some(json!([]))),
        ("/remaining", Some(json!(u64::MAX))),
        ("/retry_after", None),
        ("/limits/0/used", None),
        ("/limits/0/limit", Some(json!(10))),
        ("/limits/0/period", Some(json!("60s"))),
        ("/limits/1/limit", Some(json!(0.5))),
        ("/limits/1/period", Some(json!("0.01s"))),
    ] {
        assert_eq!(results[0]["response"].pointer(pointer), expected.as_ref(), "{pointer}");
    }
}
