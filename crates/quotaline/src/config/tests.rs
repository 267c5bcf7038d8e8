use std::fs;
use std::time::Duration;

use quotaline_policy::Problems;
use tempfile::TempDir;

use super::given::{Origin, Value};
use super::*;

fn variable(key: &str, value: &str) -> Given {
    Given { key: key.into(), value: Value::One(Secret::new(value)), origin: Origin::Variable }
}

/// Beside the main file lies `secret`, which holds a password.
fn load(main: &str, overrides: &[Given]) -> (TempDir, Result<Configuration, Problems>) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("main.toml"), main).unwrap();
    fs::write(folder.path().join("secret"), " from file\r\n").unwrap();
    fs::create_dir(folder.path().join("rules")).unwrap();
    let main_file = Some(folder.path().join("main.toml"));
    let setup = Setup { main_file, overrides: overrides.into(), ..Setup::default() };
    let result = setup.load(&setup.scan());
    (folder, result)
}

fn settings(main: &str, overrides: &[Given]) -> Settings {
    load(main, overrides).1.unwrap().settings
}

const EVERYTHING: &str = r#"
rules = "rules"
state_dir = "/var/state"
threads = 3
[listen]
grpc = ":1"
http = "unix:http.sock"
max_connections = 1_000
max_connection_age = "off"
drain_delay = "1m 30s"
shutdown_grace = 0
[tls.http]
cert = "a.crt"
key = "a.key"
client_ca = "ca.crt"
[log]
level = "DEBUG"
format = "json"
[counters]
max = "500"
[pacing]
max_waiting = 7
ticket_ttl = "1h"
[valkey]
url = "valkeys://one:26379"
mode = "sentinel"
nodes = ["two:26379", "[::1]:26379"]
sentinel_master = "main"
username = "ql"
password = 1234
sentinel_username = "watcher"
sentinel_password_file = "secret"
tls_ca = "v-ca.crt"
tls_cert = "v.crt"
tls_key = "v.key"
key_prefix = "team"
timeout = "20ms"
failure_threshold = 2
open_time = "3s"
probe_timeout = "1.5s"
"#;

#[test]
fn reads_every_setting_with_paths_relative_to_the_file() {
    let (folder, result) = load(EVERYTHING, &[]);
    let beside = |name| folder.path().join(name);
    let valkey = Valkey {
        url: Secret::new("valkeys://one:26379"),
        mode: ValkeyMode::Sentinel,
        nodes: vec!["two:26379".parse().unwrap(), "[::1]:26379".parse().unwrap()],
        sentinel_master: Some("main".into()),
        username: Some("ql".into()),
        password: Some(Secret::new("1234")),
        sentinel_username: Some("watcher".into()),
        sentinel_password: Some(Secret::new(" from file")),
        tls_ca: Some(beside("v-ca.crt")),
        tls_cert: Some(beside("v.crt")),
        tls_key: Some(beside("v.key")),
        tls_any_host_name: false,
        key_prefix: "team".into(),
        timeout: Duration::from_millis(20),
        failure_threshold: 2.try_into().unwrap(),
        open_time: Duration::from_secs(3),
        probe_timeout: Duration::from_millis(1500),
    };
    let listen = Listen {
        grpc: Address::Tcp { host: String::new(), port: 1 },
        http: Address::Unix(beside("http.sock")),
        max_connections: 1000,
        max_connection_age: None,
        drain_delay: Duration::from_secs(90),
        shutdown_grace: Duration::ZERO,
    };
    let http = TlsFiles {
        cert: beside("a.crt"),
        key: beside("a.key"),
        client_ca: Some(beside("ca.crt")),
        client_name: None,
    };
    let expected = Settings {
        telemetry: Default::default(),
        listen,
        tls: Tls { grpc: None, http: Some(http), admin: None },
        admin: super::Admin::default(),
        log: Log { level: LogLevel::Debug, format: LogFormat::Json },
        counters: Counters { max: 500 },
        pacing: super::Pacing { max_waiting: 7, ticket_ttl: Duration::from_secs(3600) },
        valkey: Some(valkey),
        rules: vec![beside("rules")],
        state_dir: StateDir::Given("/var/state".into()),
        threads: 3.try_into().ok(),
    };
    assert_eq!(result.unwrap().settings, expected);
}

#[test]
fn debug_output_holds_no_secret() {
    let overrides = [variable("valkey.url", "rediss://:swordfish@one")];
    let shown = format!("{:?} {overrides:?}", load(EVERYTHING, &overrides).1.unwrap());
    assert!(!shown.contains("swordfish") && !shown.contains("from file") && !shown.contains("\"1234\""));
}

#[test]
fn a_file_with_a_byte_order_mark_and_crlf_reads_the_same() {
    let clean = "threads = 2\n[valkey]\nurl = 'redis://one'\npassword = 77\n";
    assert_eq!(settings(&format!("\u{feff}{}", clean.replace('\n', "\r\n")), &[]), settings(clean, &[]));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let overrides = [Given::flag("--threads", "threads", "3"), variable("threads", "2")];
    for (from, threads) in [(0, 3), (1, 2), (2, 1)] {
        assert_eq!(settings("threads = 1", &overrides[from..]).threads.unwrap().get(), threads);
    }
    assert_eq!(settings("", &[variable("state_dir", "here")]).state_dir, StateDir::Given("here".into()));
}

#[test]
fn a_password_from_a_variable_beats_one_from_a_file_and_stays_text() {
    let main = "[valkey]\nurl = 'redis://one'\nmode = 'cluster'\npassword_file = 'absent'";
    let valkey = settings(main, &[variable("valkey.password", "007"), variable("valkey.nodes", "a:1, b:2")])
        .valkey
        .unwrap();
    assert_eq!(valkey.password, Some(Secret::new("007")));
    assert_eq!(valkey.nodes, ["a:1".parse().unwrap(), "b:2".parse().unwrap()]);
}

#[test]
fn unknown_variables_are_ignored() {
    let unknown =
        ["port", "service_host", "valkey", "valkey.other", "listen"].map(|key| variable(key, "tcp://x:1"));
    let loaded = load("", &unknown).1.unwrap();
    assert_eq!((loaded.settings, loaded.warnings.len()), (Settings::default(), 0));
}

#[test]
fn each_mistake_gets_one_error_with_its_line_and_a_hint() {
    for (main, line, expected) in [
        ("thread = 2", 1, "did you mean `threads`?"),
        ("[listn]\ngrpc = ':1'", 1, "did you mean `listen`?"),
        ("[[policies]]\nname = 'a'", 1, "did you mean `policy`?"),
        ("[listen]\nzzz = 1", 2, "use one of: admin, drain_delay, grpc"),
        ("[listen]\nthreads = 2", 2, "belongs at the top of the file"),
        ("grpc = ':1'", 1, "belongs under [listen]"),
        ("valkey = 'redis://one'", 1, "must be a table"),
        ("threads = 0", 1, "from 1 to 1024"),
        ("threads = [1]", 1, "give it one value"),
        ("rules = [[]]", 1, "not a list of text"),
        ("[listen]\ngrpc = 'localhost'", 2, "the port is missing"),
        ("[listen]\ngrpc = '127.0.0.1:8080'", 2, "the same address"),
        ("[listen]\ndrain_delay = 5", 2, "in ms, s, m, h or d"),
        ("[listen]\ndrain_delay = '-5s'", 2, "in ms, s, m, h or d"),
        ("[listen]\ndrain_delay = '9000h'", 2, "a year at most"),
        ("[log]\nlevel = 'loud'", 2, "use one of: error, warn"),
        ("[tls.grpc]\ncert = 'a'", 1, "needs `tls.grpc.key`"),
        ("[valkey]", 1, "needs `valkey.url`"),
        ("[valkey]\nurl = 'one:6379'", 2, "start it with redis://"),
        ("[valkey]\nurl = 'redis://me:12/34@one'", 2, "percent-encode"),
        ("[valkey]\nurl = 'redis://:a#b@one'", 2, "percent-encode"),
        ("[valkey]\nurl = 'redis://one/two'", 2, "database's number"),
        ("[valkey]\nurl = 'unix://run/v.sock'", 2, "unix:///run"),
        ("[valkey]\nurl = 'redis://one'\ntimeout = '0s'", 3, "is zero"),
        ("[valkey]\nurl = 'redis://one'\nmode = 'sentinel'", 3, "needs `valkey.sentinel_master`"),
        ("[valkey]\nurl = 'redis://one'\nsentinel_master = 'a'", 3, "applies only to Sentinel"),
        ("[valkey]\nurl = 'redis://one'\nnodes = ['a:1']", 3, "does not apply to one node"),
        ("[valkey]\nurl = 'redis://one'\ntls_ca = 'a'", 3, "rediss://"),
        ("[valkey]\nurl = 'redis://one'\nkey_prefix = '{a}'", 3, "holds a brace"),
        ("[valkey]\nurl = 'redis://one'\npassword_file = 'absent'", 3, "cannot be read"),
        ("[valkey]\nurl = 'redis://one'\npassword = 'a'\npassword_file = 'secret'", 4, "keep one"),
        ("[listen]\nadmin = ':6070'", 2, "there are no tokens"),
        ("[listen]\nadmin = 'localhost.example:6070'", 2, "there are no tokens"),
        ("[admin.tokens.ops]\nrole = 'admin'", 1, "needs `admin.tokens.ops.token`"),
        ("[admin.tokens.ops]\ntoken = '0123456789abcdef'", 1, "needs `admin.tokens.ops.role`"),
        ("[admin.tokens.ops]\nrole = 'root'\ntoken = '0123456789abcdef'", 2, "use one of: viewer, admin"),
        ("[admin.tokens.ops]\nrole = 'admin'\ntoken = 'short'", 3, "under 16 characters"),
        ("[admin.tokens.ops]\nrole = 'admin'\ntoken = '0123456789 abcdef'", 3, "with a space"),
        ("[admin.tokens]\nops = '0123456789abcdef'", 2, "must be a table"),
        (
            "[admin.tokens]\na = { role = 'admin', token = '0123456789abcdef' }\nb = { role = 'viewer', token = '0123456789abcdef' }",
            3,
            "the same token as `a`",
        ),
        ("[database]\nurl = 'mysql://one/db'", 2, "neither PostgreSQL's nor SQLite's"),
        ("[database]\nurl = 'postgres://me:12/34@one/db'", 2, "percent-encode"),
        ("[database]\nurl = 'sqlite::memory:'", 2, "names no file"),
        ("[database]\npassword = 'a'", 2, "needs `database.url`"),
        ("[alerts]\nwindow = '8d'", 2, "no longer than `violations.retention`"),
        ("[alerts]\nwindow = '1m'", 2, "`alerts.interval` must be no longer"),
        ("[alerts]\nwebhook_url = 'hooks.example/a'", 2, "https://"),
        ("threads = two", 1, "invalid TOML"),
    ] {
        let problems = load(main, &[]).1.expect_err(main);
        let [problem] = &problems.0[..] else { panic!("{main}: {problems}") };
        assert_eq!(problem.location.as_ref().unwrap().line(), line, "{problem}");
        assert!(problem.hint.is_some() && problem.to_string().contains(expected), "{main}: {problem}");
    }
}

#[test]
fn a_mistake_outside_the_file_names_its_variable_or_flag() {
    let overrides = [variable("valkey.password", "a"), Given::flag("--threads", "threads", "many")];
    let problems = load("", &overrides).1.unwrap_err().to_string();
    assert!(problems.contains("the variable QUOTALINE_VALKEY__PASSWORD needs `valkey.url`"), "{problems}");
    assert!(problems.contains("--threads is not a number"), "{problems}");
}
