//! A router's own YAML, given to `validate` and `explain` as it is.

use serde_json::{Value, json};

use crate::common::{Outcome, quotaline};

const MINIMAL: &str = "rate_limiting:\n  for_instance: {per_seconds: 300, max_requests: 30000}\n";
const FULL: &str = r#"rate_limiting:
  process_back_pressure_when_more_than_per_5min: 5000
  for_instance:
    rules:
      - {per_seconds: 300, max_requests: 30000}
      - {per_seconds: 30, max_requests: 5000}
  for_environment:
    valkey_bucket: "stella-router-rate-limit"
    valkey_connection: "valkey.stellaops.local:6379"
    circuit_breaker: {failure_threshold: 5, timeout_seconds: 30, half_open_timeout: 10}
    rules: [{per_seconds: 300, max_requests: 30000}]
    microservices:
      concelier:
        rules:
          - {per_seconds: 1, max_requests: 10}
          - {per_seconds: 3600, max_requests: 3000}
      scanner:
        rules: [{per_seconds: 60, max_requests: 600}]
        routes:
          scan_submit:
            pattern: "/api/scans"
            match_type: exact
            rules: [{per_seconds: 10, max_requests: 50}]
"#;

/// Neither command connects to Valkey. The file's host is overridden all the same.
fn report(words: &str, yaml: &str) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, yaml).unwrap();
    let mut command = quotaline();
    command.env("QUOTALINE_VALKEY__URL", "redis://127.0.0.1:1");
    command.args(words.split(' ')).args(["--json", "--rules"]).arg(file.path());
    Outcome::of(&mut command).expect(0, &[]).json()
}

/// Each policy that applies, with those that it replaces.
fn applied(call: &str, yaml: &str) -> Value {
    let explanation = report(&format!("explain router {call}"), yaml);
    let applied = explanation["applied"].as_array().unwrap().iter();
    applied.map(|it| (it["policy"].as_str().unwrap(), it["replaces"].clone())).collect()
}

#[test]
fn both_examples_load_unchanged() {
    let minimal = report("validate", MINIMAL);
    assert_eq!(minimal["domains"]["router"], json!(["instance", "sidecar"]));
    assert_eq!(minimal["problems"], json!([]));
    let full = report("validate", FULL);
    let services = ["service/concelier", "service/scanner", "service/scanner/scan_submit"];
    assert_eq!(
        full["domains"]["router"],
        json!([&["environment", "instance"][..], &services, &["sidecar"]].concat())
    );
    let warned = Vec::from_iter(full["problems"].as_array().unwrap().iter().map(|it| &it["key"]));
    assert_eq!(warned, ["process_back_pressure_when_more_than_per_5min"]);
}

#[test]
fn explain_shows_what_a_route_replaced() {
    assert_eq!(
        applied("service=scanner path=/api/scans", FULL),
        json!({"service/scanner/scan_submit": ["service/scanner", "environment"], "sidecar": []})
    );
}

#[test]
fn the_global_level_applies_until_a_nearer_one_has_rules() {
    let global = "rate_limiting:\n  rules: [{per_seconds: 60, max_requests: 7}]\n";
    let services = "  for_environment:\n    microservices: {a: {per_seconds: 1, max_requests: 2}}\n";
    let inheriting = format!("{global}{services}");
    assert_eq!(applied("service=b", &inheriting), json!({"global": []}));
    assert_eq!(applied("service=a", &inheriting), json!({"service/a": ["global"]}));
    assert_eq!(report("explain router", global)["applied"][0]["limits"], json!(["7/1m fixed-window"]));
    let replacing = format!("{inheriting}    rules: [{{per_seconds: 1, max_requests: 3}}]\n");
    assert_eq!(applied("service=b", &replacing), json!({"environment": ["global"]}));
}
