//! Starts the binary as the image, Compose, the chart and the systemd unit would, but on loopback.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{items, read, text, yaml};
use crate::common::{
    Envoy, Outcome, Port, Process, Replica, Signal, Valkey, command, eventually, quotaline, shipped,
};

const ANN: &[(&str, &str)] = &[("user", "ann")];

/// Runs a deployment's command with its paths under a temporary folder, and its ports on loopback.
fn start<'a>(
    words: impl IntoIterator<Item = &'a str>,
    files: &[(&str, &str)],
    variables: &[(&str, &str)],
) -> Replica {
    let (root, grpc, http) = (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
    for (path, content) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let mut words = words.into_iter();
    assert!(words.next().unwrap().ends_with("quotaline"));
    let mut server = quotaline();
    server.current_dir(&root).envs(variables.iter().copied());
    server.env("QUOTALINE_LISTEN__GRPC", grpc.to_string()).env("QUOTALINE_LISTEN__HTTP", http.to_string());
    server.env("QUOTALINE_LISTEN__ADMIN", "127.0.0.1:0");
    server.args(words.map(|word| match word {
        ":8081" => grpc.to_string(),
        ":8080" => http.to_string(),
        _ => word.trim_start_matches('/').into(),
    }));
    let mut replica = Replica::from_parts(Process::spawn(server), grpc, http, root);
    replica.wait_until_listening();
    replica
}

fn line_after(path: &str, start: &str) -> String {
    read(path).lines().find_map(|line| line.strip_prefix(start)).expect("such a line").into()
}

#[tokio::test]
async fn the_image_and_the_unit_keep_counters_over_a_restart() {
    let rules = r#"policy = [{ domain = "api", name = "all", limits = ["5/d"] }]"#;
    let image: Vec<String> = serde_json::from_str(&line_after("deploy/Dockerfile", "CMD ")).unwrap();
    for words in [image.join(" "), line_after("deploy/systemd/quotaline.service", "ExecStart=")] {
        let mut replica = start(words.split(' '), &[("etc/quotaline/quotaline.toml", rules)], &[]);
        assert_eq!(replica.count_allowed("api", ANN, 3).await, 3);
        assert!(replica.stop().success());
        replica.restart();
        assert_eq!(replica.count_allowed("api", ANN, 3).await, 2, "{words}");
    }
}

#[tokio::test]
async fn compose_shares_a_limit_behind_envoy() {
    let services = yaml(&read("deploy/compose/compose.yaml"))["services"].take();
    for service in services.as_object().unwrap().values() {
        assert!(items(&service["ports"]).all(|port| text(port).starts_with("127.0.0.1:")), "{service}");
        let mounts = items(&service["volumes"]).filter_map(|volume| text(volume).split(':').next());
        for mounted in mounts.filter(|source| source.starts_with('.')) {
            assert!(shipped("deploy/compose").join(mounted).exists(), "{mounted}");
        }
    }
    let valkey =
        Valkey::start_with(&items(&services["valkey"]["command"]).skip(1).map(text).collect::<Vec<_>>());
    let config = read("deploy/compose/quotaline/quotaline.toml").replace("5/m", "5/d");
    let variables = [("QUOTALINE_VALKEY__URL", &*valkey.url()), ("QUOTALINE_VALKEY__TIMEOUT", "30s")];
    let [first, second] = [(); 2].map(|()| {
        let words = items(&services["quotaline"]["command"]).map(text);
        start(words, &[("etc/quotaline/quotaline.toml", &config)], &variables)
    });
    assert_eq!(second.count_allowed("api", ANN, 3).await, 3);
    let envoy = Envoy::start_shipped("deploy/compose/envoy.yaml", &first);
    // Until its first health check has passed, Envoy lets requests through unasked.
    eventually("a limited request", async || {
        envoy.get("/").header("x-user", "bob").send().await.header("x-ratelimit-limit").is_some()
    })
    .await;
    for status in [200, 200, 429] {
        assert_eq!(envoy.get("/").header("x-user", "ann").send().await.status, status);
    }
}

fn helm(values: &[&str]) -> Command {
    let mut helm = command("helm");
    helm.current_dir(shipped("deploy")).args(["template", "edge", "helm/quotaline"]);
    helm.args(["--values", "helm/example-values.yaml", "--set", "image.repository=image"]);
    helm.args(values.iter().flat_map(|value| ["--set", value]));
    helm
}

/// Looks up the first rendered object of a kind.
fn render(helm: &mut Command) -> impl Fn(&str) -> Value + use<> {
    let objects: Vec<Value> = Outcome::of(helm).expect(0, &[]).stdout.split("\n---\n").map(yaml).collect();
    move |kind| objects.iter().find(|it| it["kind"] == kind).unwrap_or_else(|| panic!("no {kind}")).clone()
}

#[tokio::test]
async fn the_chart_starts_a_server_that_passes_its_probes() {
    let valkey = Valkey::start_with(&["--requirepass", "from-the-secret"]);
    let url = format!("settings.valkey.url={}", valkey.url());
    let object = render(&mut helm(&[&url, "settings.valkey.timeout=30s", "settings.counters.max=3000000"]));
    let pod = object("Deployment")["spec"]["template"]["spec"].take();
    let container = &pod["containers"][0];
    assert_eq!(pod["volumes"][0]["configMap"]["name"], object("ConfigMap")["metadata"]["name"]);
    let rules = text(&object("ConfigMap")["data"]["api.toml"]).replace("5/m", "5/d");
    let path = format!(".{}/api.toml", text(&container["volumeMounts"][0]["mountPath"]));
    let variables: Vec<_> = items(&container["env"])
        .map(|it| (text(&it["name"]), it["value"].as_str().unwrap_or("from-the-secret")))
        .collect();
    let replica = start(items(&container["command"]).map(text), &[(&path, &rules)], &variables);

    // A pod that waits for its database is not ready, and must not be restarted for it.
    assert_eq!(container["startupProbe"]["httpGet"]["path"], "/healthz");
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        assert_eq!(replica.get(text(&container[probe]["httpGet"]["path"])).await.status, 200);
    }
    assert_eq!(replica.count_allowed("api", ANN, 6).await, 5);
    assert_eq!(replica.metric("quotaline_degraded_calls_total", &[]).await, 0.0);
    assert_eq!(replica.metric("quotaline_counters_max", &[]).await, 3e6);
    replica.signal(Signal::SIGTERM);
    eventually("readiness to drop", async || replica.get("/readyz").await.status == 503).await;
}

#[test]
fn the_objects_of_the_chart_find_each_other() {
    let mut helm = helm(&["alerts.docsUrl=https://docs.example"]);
    let object = render(helm.args(["--set-file", "alerts.rules=prometheus/alerts.yaml"]));
    let (deployment, service) = (object("Deployment"), object("Service"));
    let pods = &deployment["spec"]["selector"];
    assert_eq!(object("PodDisruptionBudget")["spec"]["selector"], *pods);
    assert_eq!(object("NetworkPolicy")["spec"]["podSelector"], *pods);
    assert_eq!(service["spec"]["selector"], pods["matchLabels"]);
    for (label, value) in object("ServiceMonitor")["spec"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(service["metadata"]["labels"][label], *value);
    }
    assert_eq!(
        object("HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"],
        deployment["metadata"]["name"]
    );
    assert!(deployment["spec"]["replicas"].is_null());
    let alert = &object("PrometheusRule")["spec"]["groups"][0]["rules"][0];
    assert_eq!(alert["annotations"]["runbook_url"], "https://docs.example/runbook.md#quotalinedown");
}

#[test]
fn the_chart_refuses_unsafe_values() {
    for (value, cause) in [
        ("image.repository=", "set image.repository"),
        ("settings.valkey.url=", "set settings.valkey.url"),
        ("settings.valkey.url=redis://:hunter2@valkey", "holds a secret"),
        ("settings.valkey.password=hunter2", "holds a secret"),
        ("settings.telemetry.otlp_headers={key=hunter2}", "holds a secret"),
        ("networkPolicy.monitors=null", "networkPolicy.monitors"),
        ("rulesConfigMap=mine", "not both"),
    ] {
        let Outcome { status, stderr, .. } = Outcome::of(&mut helm(&[value]));
        assert!(
            status == Some(1) && stderr.contains(cause) && !stderr.contains("hunter2"),
            "{value}: {stderr}"
        );
    }
}

#[test]
fn the_chart_opens_the_admin_port_only_with_tokens() {
    let token = ["name=tokens", "key=ops"].map(|it| format!(r"secrets.admin\.tokens\.ops\.token.{it}"));
    for (values, is_open) in [(&[][..], false), (&[&*token[0], &*token[1]][..], true)] {
        let object = render(&mut helm(values));
        for kind in ["Deployment", "Service"] {
            assert_eq!(object(kind).to_string().contains("6070"), is_open, "{kind}");
        }
    }
}
