//! The dashboard and the alerts, against a real Prometheus. `tests/alerts.yaml` fires the alerts.

use std::time::Duration;

use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{items, read, text, yaml};
use crate::common::{Flood, HttpRequest, Port, Process, Replica, Valkey, check_request, command, eventually};

const RULES: &str = r#"policy = [
    { domain = "api", name = "per-user", per = ["user"], limits = ["1/d"] },
    { domain = "api", name = "trial", mode = "shadow", limits = ["1/d"] },
]"#;

struct Prometheus {
    _process: Process,
    port: Port,
    _directory: TempDir,
}

impl Prometheus {
    fn scraping(replica: &Replica) -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().unwrap());
        let job = json!({ "job_name": "quotaline", "static_configs": [{ "targets": [replica.http()] }] });
        let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
        std::fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut prometheus = command("prometheus");
        prometheus.current_dir(&directory).arg(format!("--web.listen-address={port}"));
        let mut process = Process::spawn(prometheus);
        process.wait_until_listening(&port);
        Self { _process: process, port, _directory: directory }
    }

    async fn has_data(&self, query: &str) -> bool {
        let query: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let reply =
            HttpRequest::get(self.port.address(), &format!("/api/v1/query?query={query}")).send().await;
        // It is unavailable while it starts.
        assert!([200, 503].contains(&reply.status), "{}", reply.body);
        reply.status == 200 && items(&reply.json()["data"]["result"]).any(|it| it["value"][1] != "NaN")
    }
}

fn alerting_rules() -> Vec<Value> {
    items(&yaml(&read("deploy/prometheus/alerts.yaml"))["groups"][0]["rules"]).cloned().collect()
}

#[tokio::test]
async fn prometheus_has_data_for_every_query_of_the_dashboard_and_the_alerts() {
    let valkey = Valkey::start();
    let replica = Replica::with(RULES).valkey(&valkey).start();
    let flood = Flood::on([&replica]).connections(1).streams(1).pause(Duration::from_millis(20));
    let _flood = flood.start(|call| check_request("api", &[("user", &(call / 2).to_string())]));
    let prometheus = Prometheus::scraping(&replica);

    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/dashboard.json")).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<String> = targets.map(|target| text(&target["expr"]).into()).collect();
    assert!(queries.len() > 20);
    // A series that lacks the label cancels out against `vector(1)`.
    let label_values = Regex::new(r"^label_values\((.*), (\w+)\)$").unwrap();
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let query = label_values.replace(text(&variable["query"]), "count by ($2) ($1) unless vector(1)");
        queries.push(query.into());
    }
    // An alert has no data while all is well, but each series that it reads must exist.
    let selector = Regex::new(r"\b(quotaline_\w+|up)\b(\{.*?\})?").unwrap();
    for rule in alerting_rules() {
        queries.extend(selector.find_iter(text(&rule["expr"])).map(|it| it.as_str().to_owned()));
    }
    for query in queries {
        let query =
            query.replace("$job", "quotaline").replace("$domain", "api").replace("$__rate_interval", "5m");
        eventually(&format!("data for {query}"), async || prometheus.has_data(&query).await).await;
    }
}

#[test]
fn every_alert_has_a_test_and_an_entry_in_the_runbook() {
    let (runbook, tests) = (read("docs/runbook.md"), yaml(&read("tests/alerts.yaml")));
    let checks = items(&tests["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
    let fired: Vec<_> =
        checks.filter(|it| it["exp_alerts"][0].is_object()).map(|it| &it["alertname"]).collect();
    for rule in alerting_rules().iter().filter(|rule| rule["record"].is_null()) {
        let name = text(&rule["alert"]);
        assert!(fired.contains(&&rule["alert"]), "no test fires {name}");
        assert!(runbook.contains(&format!("\n## {name}\n")), "the runbook lacks {name}");
        assert_eq!(rule["annotations"]["runbook_url"], format!("docs/runbook.md#{}", name.to_lowercase()));
    }
}
