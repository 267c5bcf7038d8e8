//! The answers recorded from envoyproxy/ratelimit: over gRPC with `--rules`, and over `/json` as `ratelimit`.

use std::collections::BTreeMap;

use quotaline_proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use quotaline_proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use quotaline_proto::envoy::r#type::v3::RateLimitUnit;
use quotaline_proto::rls::{RateLimitRequest, RateLimitResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rig::*;
use crate::common::*;

#[derive(Deserialize)]
struct Case {
    name: String,
    config: String,
    loads: bool,
    differs: Option<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    calls: Vec<RecordedCall>,
}

#[derive(Deserialize)]
struct RecordedCall {
    request: Value,
    /// None where the call got the error UNKNOWN.
    response: Option<Value>,
}

fn cases() -> Vec<Case> {
    fixture("recorded.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// For a case marked `differs`, the answers that `docs/migration.md` promises, as by [`summary`].
fn our_answers(case: &str) -> &'static [&'static str] {
    match case {
        "denied-call-charges-its-other-descriptors" => {
            &["OK: 0 3", "OVER_LIMIT: over 3", "OVER_LIMIT: over 3", "OK: 2", "OK: 1"]
        }
        "denied-calls-count-beyond-the-limit" => &["OK: 0", "OVER_LIMIT: over", "OVER_LIMIT: over", "OK: 8"],
        "same-descriptor-twice-across-the-limit" => &["OK: 2 1", "OVER_LIMIT: 1 over", "OK: 0"],
        "zero-cost-check-at-the-limit" => &["OK: 0", "OVER_LIMIT: over", "OVER_LIMIT: over"],
        "zero-cost-check-of-a-zero-limit" => &["OVER_LIMIT: over"],
        _ => panic!("{case} is not a documented difference"),
    }
}

/// The recordings write 64-bit numbers in quotes.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn to_request(json: &Value) -> RateLimitRequest {
    fn text(value: &Value) -> &str {
        value.as_str().unwrap_or_default()
    }
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let read = |it: &Value| RateLimitDescriptor {
        hits_addend: number(&it["hitsAddend"]),
        limit: it.get("limit").map(|limit| RateLimitOverride {
            requests_per_unit: number(&limit["requestsPerUnit"]).unwrap_or(0) as u32,
            unit: RateLimitUnit::from_str_name(text(&limit["unit"])).unwrap().into(),
            unit_multiplier: None,
        }),
        ..descriptor(
            &list(&it["entries"]).iter().map(|it| (text(&it["key"]), text(&it["value"]))).collect::<Vec<_>>(),
        )
    };
    RateLimitRequest {
        domain: text(&json["domain"]).into(),
        descriptors: list(&json["descriptors"]).iter().map(read).collect(),
        hits_addend: number(&json["hitsAddend"]).unwrap_or(0) as u32,
    }
}

fn to_json(response: &RateLimitResponse) -> Value {
    fn without_zeros(mut object: Value) -> Value {
        object.as_object_mut().unwrap().retain(|_, value| !value.is_null() && *value != 0 && *value != "");
        object
    }
    let statuses = response.statuses.iter().map(|status| {
        let limit = status.current_limit.as_ref().map(|it| {
            let (unit, multiplier) = (it.unit().as_str_name(), it.unit_multiplier);
            without_zeros(json!({"name": it.name, "requestsPerUnit": it.requests_per_unit, "unit": unit, "unitMultiplier": multiplier}))
        });
        without_zeros(json!({"code": status.code().as_str_name(), "currentLimit": limit, "limitRemaining": status.limit_remaining}))
    });
    json!({"overallCode": response.overall_code().as_str_name(), "statuses": statuses.collect::<Vec<_>>()})
}

async fn replay_over_grpc(valkey: Option<&Valkey>) {
    clear_of_the_hour().await;
    let cases: Vec<_> = cases().into_iter().filter(|case| case.loads && case.env.is_empty()).collect();
    let builder = valkey.into_iter().fold(Replica::with("").flag("--rules", "rules"), ReplicaBuilder::valkey);
    let replica =
        cases.iter().fold(builder, |it, case| it.file(&format!("rules/{}", case.name), &case.config)).start();
    for case in &cases {
        for (step, call) in case.calls.iter().enumerate() {
            let at = format!("{}, call {step}", case.name);
            let answer = replica.envoy_client().should_rate_limit(to_request(&call.request)).await;
            match (&call.response, &case.differs) {
                (None, _) => assert_eq!(answer.unwrap_err().code(), tonic::Code::Unknown, "{at}"),
                (Some(want), None) => assert_eq!(&to_json(answer.unwrap().get_ref()), want, "{at}"),
                (_, Some(_)) => {
                    assert_eq!(summary(answer.unwrap().get_ref()), our_answers(&case.name)[step], "{at}")
                }
            }
        }
    }
}

async fn replay_over_json(valkey: Option<&Valkey>) {
    clear_of_the_hour().await;
    let mut by_environment = BTreeMap::<_, Vec<_>>::new();
    for case in cases().into_iter().filter(|case| case.loads && case.differs.is_none()) {
        by_environment.entry(case.env.clone()).or_default().push(case);
    }
    for (variables, cases) in by_environment {
        let builder = valkey.iter().fold(Ratelimit::bare(), |it, valkey| it.redis(valkey.port()));
        let builder = variables.iter().fold(builder, |it, (name, value)| it.env(&format!("{name}={value}")));
        let ratelimit = cases
            .iter()
            .fold(builder, |it, case| it.file(&format!("{RULES_FOLDER}/{}", case.name), &case.config))
            .start();
        for case in &cases {
            for (step, call) in case.calls.iter().enumerate() {
                let reply = ratelimit.json(&call.request.to_string()).await;
                check_json(&reply, call.response.as_ref(), &format!("{}, call {step}", case.name));
            }
        }
    }
}

fn check_json(reply: &HttpReply, want: Option<&Value>, at: &str) {
    let Some(want) = want else { return assert_eq!(reply.status, 400, "{at}") };
    assert_eq!(reply.status, if want["overallCode"] == "OK" { 200 } else { 429 }, "{at}: {}", reply.body);
    let mut got = reply.json();
    // The one header is our Retry-After.
    got.as_object_mut().unwrap().remove("responseHeadersToAdd");
    for status in got["statuses"].as_array_mut().unwrap() {
        let reset = status.as_object_mut().unwrap().remove("durationUntilReset");
        assert_eq!(reset.is_some(), status.get("currentLimit").is_some(), "{at}");
    }
    assert_eq!(&got, want, "{at}");
}

#[tokio::test]
async fn over_grpc_in_memory() {
    replay_over_grpc(None).await;
}

#[tokio::test]
async fn over_grpc_on_valkey() {
    let valkey = Valkey::start();
    replay_over_grpc(Some(&valkey)).await;
    assert!(valkey.run::<u64>(&["DBSIZE"]) > 100);
}

#[tokio::test]
async fn over_json_in_memory() {
    replay_over_json(None).await;
}

#[tokio::test]
async fn over_json_on_valkey() {
    let valkey = Valkey::start();
    replay_over_json(Some(&valkey)).await;
    assert!(valkey.run::<u64>(&["DBSIZE"]) > 100);
}

#[test]
fn files_that_it_refused_are_refused_with_file_and_line() {
    let lines = [6, 8, 4, 4, 7, 5, 4, 1];
    let refused: Vec<_> = cases().into_iter().filter(|case| !case.loads).collect();
    assert_eq!(refused.len(), lines.len());
    for (case, line) in refused.iter().zip(lines) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("limits"), &case.config).unwrap();
        let outcome =
            Outcome::of(quotaline().current_dir(&folder).args(["validate", "--json", "--rules", "limits"]));
        let problem = &outcome.expect(2, &[]).json()["problems"][0];
        assert_eq!((&problem["file"], &problem["line"]), (&json!("limits"), &json!(line)), "{}", case.name);
    }
}
