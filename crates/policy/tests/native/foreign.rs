//! A router's YAML and a poller's JSON.

use quotaline_core::{OnStoreFailure, Scope};
use quotaline_policy::{Call, Loaded, Plan, Problems, Profile, Source, load, parse};

use crate::support::{attributes, outcome};

const ROUTER: &str = r#"
logging: {level: info}
rate_limiting:
  process_back_pressure_when_more_than_per_5min: 5000
  for_instance:
    rules: [{per_seconds: 300, max_requests: 30000}, {per_seconds: 30, max_requests: 5000}]
  for_environment:
    valkey_bucket: "bucket"
    valkey_connection: "localhost:6379,password=a/b,ssl=true"
    circuit_breaker: {failure_threshold: 5, timeout_seconds: 30, half_open_timeout: 10}
    rules: [{per_seconds: 300, max_requests: 20000}]
    microservices:
      stacked:
        rules: [{per_seconds: 1, max_requests: 10}, {per_seconds: 3600, max_requests: 3000}]
      empty:
      scanner:
        per_seconds: 60
        max_requests: 600
        routes:
          exact: {pattern: /api/scans, match_type: exact, per_seconds: 10, max_requests: 50}
          bare: {pattern: /api/free}
          short: {pattern: /api/*, match_type: prefix, per_seconds: 10, max_requests: 40}
          long: {pattern: /api/scans/*, match_type: prefix, per_seconds: 10, max_requests: 30}
          any: {pattern: '/[0-9]+$', match_type: regex, per_seconds: 10, max_requests: 20}
          v2: {pattern: '^/v2/[a-z]+/[0-9]+$', match_type: regex, per_seconds: 10, max_requests: 15}
"#;

const POLLER: &str = r#"{"http_polling": {"interval": 5, "rate_limiting": {"requests_per_second": 0.5}},
 "endpoints": [{"url": "http://one/d", "rate_limit_override": 5.0}, {"url": "http://two/d"}]}"#;

fn loaded(name: &str, text: &str) -> Loaded {
    load(None, &[Source::new(name, text)]).unwrap_or_else(|problems| panic!("{problems}"))
}

fn converted(name: &str, text: &str) -> String {
    parse(None, &[Source::new(name, text)], &mut Problems::default()).to_toml()
}

fn plan<'r>(loaded: &'r Loaded, call: &str) -> Plan<'r> {
    loaded.rules.domains().next().unwrap().plan(&Call::new(&attributes(call))).unwrap()
}

#[test]
fn the_nearest_level_with_rules_replaces_the_rest_also_once_converted() {
    let (router, native) = (loaded("r.yaml", ROUTER), loaded("r.toml", &converted("r.yaml", ROUTER)));
    for (call, policy, limits) in [
        ("service=other", "environment", &[20000][..]),
        ("service=empty", "service/empty", &[20000]),
        ("service=stacked", "service/stacked", &[10, 3000]),
        ("service=scanner path=/health", "service/scanner", &[600]),
        ("service=scanner path=/API/Scans/", "service/scanner/exact", &[50]),
        ("service=scanner path=/api/free", "service/scanner/bare", &[600]),
        ("service=scanner path=/api/x/7", "service/scanner/short", &[40]),
        ("service=scanner path=/api/scans/7/log", "service/scanner/long", &[30]),
        ("service=scanner path=/v1/x/7", "service/scanner/any", &[20]),
        ("service=scanner path=/v2/x/7", "service/scanner/v2", &[15]),
    ] {
        let found = plan(&router, call);
        let of = |name: &str| {
            let charges = found.charges.iter().zip(&found.origins).filter(|it| it.1.label.policy == name);
            Vec::from_iter(charges.map(|it| it.0.limit.capacity().get()))
        };
        assert_eq!((of(policy), of("sidecar")), (limits.to_vec(), vec![5000, 30000]), "{call}");
        assert_eq!(found.charges.len(), limits.len() + 2, "{call}");
        assert_eq!(plan(&native, call), found, "{call}");
    }
    assert_eq!(plan(&router, "service=empty").charges, plan(&router, "service=other").charges);
    let settings = |it: &Loaded| it.rules.domain(b"router").unwrap().settings().clone();
    assert_eq!(settings(&native), settings(&router));
}

#[test]
fn each_instance_has_a_shared_counter_and_a_sidecar_a_local_one() {
    let router = loaded("r.yml", "rate_limiting:\n  for_instance: {per_seconds: 300, max_requests: 30000}");
    let [one, two, sidecar] = ["instance=1", "instance=2", ""].map(|call| plan(&router, call));
    assert_eq!([outcome(&one), outcome(&sidecar)], ["instance", "sidecar"]);
    assert_eq!([one.charges[0].scope, sidecar.charges[0].scope], [Scope::Shared, Scope::Local]);
    assert_ne!(one.charges[0].key, two.charges[0].key);
}

#[test]
fn settings_reach_the_server_and_the_main_file_beats_the_gate() {
    let main = Source::new("main.toml", "[domain.router]\nactivation_gate = 0");
    let both = load(Some(&main), &[Source::new("r.yaml", ROUTER)]).unwrap();
    let values = Vec::from_iter(both.server.iter().map(|it| it.value.as_str()));
    assert_eq!(values, ["rediss://:a%2Fb@localhost:6379/", "bucket", "5", "30s", "10s"]);
    let settings = both.rules.domain(b"router").unwrap().settings();
    assert_eq!((settings.activation_gate, settings.profile), (None, Some(Profile::Router)));
}

#[test]
fn the_gate_and_a_hidden_route_draw_warnings() {
    let hidden = ROUTER.replace("^/v2/[a-z]+/", "^/api/scans/");
    let warnings = Problems(loaded("r.yaml", &hidden).warnings).to_string();
    assert!(warnings.contains("below 5000 calls in five minutes (16.7 a second)"), "{warnings}");
    assert!(warnings.contains("`service/scanner/v2` can never apply"), "{warnings}");
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for (name, clean, saved) in [
        ("r.YML", ROUTER, format!("\u{feff}# limits{}", ROUTER.replace('\n', "\r\n"))),
        ("r", ROUTER, ROUTER.replace("600\n", "'600'\n").replace("prefix", "Prefix")),
        ("r.yaml", ROUTER, ROUTER.replacen("10, max", "&ten 10, max", 1).replace(": 10, max", ": *ten, max")),
        ("p.json", POLLER, format!("\u{feff}{}", POLLER.replace('\n', "\r\n\t").replace('/', "\\/"))),
        ("p.json", POLLER, POLLER.replace("0.5", "\"0.5\"")),
    ] {
        assert_eq!(converted(name, &saved), converted(name, clean), "{saved}");
    }
    for (name, text, cause) in [
        ("r.yaml", ROUTER.replace("microservices", "microservice"), "did you mean `microservices`?"),
        ("r.yaml", ROUTER.replace("600\n", "1,000\n"), "r.yaml:18: max_requests: expected a whole number"),
        ("p.json", format!("// rates\n{POLLER}"), "p.json:1: this is not valid JSON"),
        ("p.json", POLLER.replace("0.5", "0"), "a number above 0"),
        ("p.json", POLLER.replace("0.5", "null"), "requests_per_second: the value is null"),
    ] {
        let found = load(None, &[Source::new(name, text)]).unwrap_err().to_string();
        assert!(found.contains(cause), "{found}");
    }
}

#[test]
fn a_poller_paces_each_url_without_a_burst() {
    let (poller, native) = (loaded("p.json", POLLER), loaded("p.toml", &converted("p.json", POLLER)));
    for (call, rate) in [("url=http://one/d", 5.0), ("url=http://two/d", 0.5)] {
        let [charge] = &plan(&poller, call).charges[..] else { panic!("not one charge") };
        assert_eq!((charge.limit.rate(), charge.limit.capacity().get()), (rate, 1));
        assert_eq!(charge.on_store_failure, OnStoreFailure::Split);
        assert_eq!(plan(&native, call), plan(&poller, call));
    }
    let with = |setting: &str| loaded("p.json", &POLLER.replace("0.5", &format!("0.5, {setting}")));
    assert!(plan(&with("\"enabled\": false"), "url=http://one/d").charges.is_empty());
    let shared = with("\"per_endpoint\": false");
    assert_eq!(plan(&shared, "url=http://one/d").charges, plan(&shared, "url=http://two/d").charges);
}
