//! `validate`, `explain`, `check` and `status`, as a user at a shell meets them.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::common::{Outcome, Port, Replica, quotaline, shipped};

const RULES: &str = r#"
[[policy]]
domain = "api"
name = "per-user"
per = ["user"]
limits = ["2/h"]

[[policy]]
domain = "api"
name = "tokens"
match = { path = "/chat" }
cost_key = "tokens"
limits = ["100/h"]
"#;

fn ask(replica: &Replica, words: &str) -> Outcome {
    Outcome::of(quotaline().args(words.split(' ')).args([
        "--timeout",
        "60s",
        "--grpc",
        &replica.grpc().to_string(),
    ]))
}

fn on_example(words: &str) -> Command {
    let mut command = quotaline();
    command.args(words.split(' ')).arg("--config").arg(shipped("config.example.toml"));
    command
}

#[test]
fn the_example_reaches_a_denial_on_the_sixth_call() {
    let replica = Replica::start(&std::fs::read_to_string(shipped("config.example.toml")).unwrap());
    ask(&replica, "check api user=ann").expect(0, &["allowed, 4 left", "per-user  5/1m    1     4"]);
    ask(&replica, "check api user=ann --cost 4").expect(0, &["allowed, 0 left"]);
    ask(&replica, "check api user=ann").expect(1, &["denied, retry in", "exceeded"]);
    ask(&replica, "check api user=ann plan=pro").expect(0, &["50/1s, burst 200"]);
    ask(&replica, "check api user=scraper-1").expect(1, &["denied by the policy"]);
    ask(&replica, "check api user=bob --cost 6").expect(1, &["denied, and waiting will not help"]);
    ask(&replica, "check api user=bob org=acme path=/v1/chat --cost tokens=1200").expect(0, &["8800"]);
    assert!(!replica.logs().contains("WARN"), "{}", replica.logs());
}

#[test]
fn check_and_status_print_json_and_only_check_charges() {
    let replica = Replica::start(RULES);
    let check =
        ask(&replica, "check api user=ann path=/chat --cost 2 --cost tokens=30 --json").expect(0, &[]).json();
    assert_eq!((&check["allowed"], &check["remaining"]), (&json!(true), &json!(0)));
    for _ in 0..2 {
        let status = ask(&replica, "status api user=ann path=/chat --json").expect(0, &[]).json();
        let used = |policy| {
            status["limits"].as_array().unwrap().iter().find(|it| it["policy"] == policy).unwrap()["used"]
                .clone()
        };
        assert_eq!([used("per-user"), used("tokens")], [2, 30]);
    }
    let denied = ask(&replica, "check api user=ann --json").expect(1, &[]).json();
    assert!(denied["retry_after_seconds"].as_f64().unwrap() > 3000.0, "{denied}");
    ask(&replica, "status api").expect(0, &["Missing, and so counted as empty: user"]);
}

#[test]
fn the_arguments_form_one_ordered_descriptor_in_an_envoy_format_domain() {
    let yaml = "{domain: edge, descriptors: [{key: z, descriptors: [{key: a, rate_limit: {unit: year, requests_per_unit: 9}}]}]}";
    let replica = Replica::with("").file("edge.yaml", yaml).flag("--rules", "edge.yaml").start();
    ask(&replica, "check edge z=1 a=2 --cost 2").expect(0, &["allowed, 7 left"]);
    ask(&replica, "status edge z=1 a=2").expect(0, &["9/365d"]);
    ask(&replica, "check edge a=2 z=1").expect(0, &["No limit applies"]);
    ask(&replica, "check edge z=1 a=2 --cost tokens=1").expect(2, &["Envoy-format"]);
    let mut explain = quotaline();
    explain.args(["explain", "edge", "z=1", "a=2", "--json", "--rules"]).arg(replica.path("edge.yaml"));
    assert_eq!(Outcome::of(&mut explain).expect(0, &[]).json()["applied"].as_array().unwrap().len(), 1);
}

#[test]
fn a_mistaken_call_exits_with_2_and_names_the_cause() {
    let replica = Replica::start(RULES);
    for (words, cause) in [
        ("check shop user=ann", "api"),
        ("status shop", "api"),
        ("check api ann", "KEY=VALUE"),
        ("check api --cost many", "whole number"),
        ("check api --cost 1 --cost 2", "twice"),
        ("check api --cost tokns=1", "tokens"),
    ] {
        ask(&replica, words).expect(2, &[cause]);
    }
}

#[test]
fn a_server_that_is_down_silent_or_on_another_port_is_named() {
    let (closed, silent) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let check = |address: String, timeout| {
        Outcome::of(quotaline().args(["check", "api", "--timeout", timeout, "--grpc", &address]))
    };
    check(closed.to_string(), "60s").expect(2, &[&format!("cannot connect to {closed}"), "quotaline serve"]);
    check(silent.local_addr().unwrap().to_string(), "50ms").expect(2, &["no answer from", "50ms"]);
    let replica = Replica::start(RULES);
    check(replica.http().to_string(), "60s").expect(2, &["is that Quotaline's gRPC port"]);
}

#[test]
fn check_reaches_a_listener_with_mutual_tls() {
    let [server, client] =
        ["limits.test", "client.test"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let tls = "[tls.grpc]\ncert = 'server.crt'\nkey = 'server.key'\nclient_ca = 'client.crt'";
    let replica = Replica::with(&format!("{tls}{RULES}"))
        .file("server.crt", server.cert.pem())
        .file("server.key", server.signing_key.serialize_pem())
        .file("client.crt", client.cert.pem())
        .file("client.key", client.signing_key.serialize_pem())
        .start();
    let check = |flags: &str| {
        let words = format!("check api user=ann --timeout 60s --grpc {} {flags}", replica.grpc());
        Outcome::of(quotaline().current_dir(replica.path("")).args(words.split_whitespace()))
    };
    let trust = "--tls-ca server.crt --tls-name limits.test";
    check(&format!("{trust} --tls-cert client.crt --tls-key client.key")).expect(0, &["allowed"]);
    check(trust).expect(2, &["--tls"]);
    check("--tls --tls-name limits.test").expect(2, &["certificate is not signed by a trusted authority"]);
    check("--tls-ca server.crt").expect(2, &["is for another host", "--tls-name"]);
    check("").expect(2, &["--tls"]);
}

#[test]
fn validate_accepts_the_example_without_a_warning() {
    Outcome::of(&mut on_example("validate"))
        .expect(0, &["Valid: 9 policies in 2 domains (api, login), 0 warnings."]);
    let report = Outcome::of(&mut on_example("validate --json")).expect(0, &[]).json();
    assert_eq!((&report["valid"], &report["problems"]), (&json!(true), &json!([])));
    assert_eq!(report["domains"]["login"], json!(["attempts", "protect-this-node"]));
    Outcome::of(quotaline().arg("validate")).expect(2, &["no file to validate"]);
}

#[test]
fn validate_reads_a_pipe() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(RULES.as_bytes()).unwrap();
    drop(writer);
    Outcome::of(quotaline().args(["validate", "--rules", "/dev/stdin"]).stdin(reader))
        .expect(0, &["2 policies"]);
}

#[test]
fn explain_says_what_applies_and_why_the_rest_does_not() {
    let words = "explain api user=ann plan=pro";
    Outcome::of(&mut on_example(words))
        .expect(0, &["pro", "100000/1h", "ann", "per-user", "exports", "path"]);
    let explanation = Outcome::of(on_example(words).arg("--json")).expect(0, &[]).json();
    assert_eq!(explanation["domain"], "api");
    Outcome::of(&mut on_example("explain apy user=ann")).expect(2, &["apy", "api, login"]);
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    for (words, status) in
        [("validate --json", 0), ("explain api", 0), ("explain nope", 2), ("validate --help", 0)]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = on_example(words);
        command.stdout(closed.try_clone().unwrap()).stderr(Stdio::from(closed));
        assert_eq!(command.status().unwrap().code(), Some(status), "{words}");
    }
}

#[test]
fn check_and_status_name_the_policy_whose_action_settles_a_call() {
    let policy = |name, user, action| {
        format!("[[policy]]\ndomain = 'api'\nname = '{name}'\nmatch.user = '{user}'\naction = '{action}'\n")
    };
    let replica = Replica::start(&(policy("ban", "eve", "deny") + &policy("staff", "sam", "exempt")));
    ask(&replica, "check api user=eve").expect(1, &["denied by the policy \"ban\""]);
    ask(&replica, "check api user=eve --wait 1s").expect(1, &["denied by the policy \"ban\""]);
    ask(&replica, "status api user=eve").expect(0, &["\"ban\" denies"]);
    ask(&replica, "check api user=sam").expect(0, &["allowed", "\"staff\" exempts"]);
    ask(&replica, "status api user=ann").expect(0, &["No limit applies"]);
    let status = ask(&replica, "status api user=sam --json").expect(0, &[]).json();
    assert_eq!((&status["denied_by"], &status["exempted_by"]), (&json!(null), &json!("staff")));
}

#[test]
fn a_certificate_that_is_marked_as_an_authority_is_explained() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let replica = Replica::with(&format!("[tls.grpc]\ncert = 'server.crt'\nkey = 'server.key'{RULES}"))
        .file("server.crt", params.self_signed(&key).unwrap().pem())
        .file("server.key", key.serialize_pem())
        .start();
    let words = format!("check api --timeout 60s --tls-ca server.crt --grpc {}", replica.grpc());
    let outcome = Outcome::of(quotaline().current_dir(replica.path("")).args(words.split(' ')));
    assert!(!outcome.expect(2, &["CA:TRUE", "CA:FALSE"]).stderr.contains("quotaline serve"));
}

#[test]
fn a_variable_with_the_wrong_underscores_draws_a_warning() {
    for (name, meant) in [
        ("QUOTALINE_VALKEY_URL", "QUOTALINE_VALKEY__URL"),
        ("QUOTALINE_STATE__DIR", "QUOTALINE_STATE_DIR"),
        ("QUOTALINE_TLS__GRPC_CLIENT_CA", "QUOTALINE_TLS__GRPC__CLIENT_CA"),
    ] {
        let mut validate = on_example("validate");
        validate.env(name, "swordfish").env("QUOTALINE_VALKEY_PORT", "tcp://127.0.0.1:1");
        let said = Outcome::of(&mut validate).expect(0, &["1 warning."]).stderr;
        assert!(said.contains(name) && said.contains(meant) && !said.contains("swordfish"), "{said}");
    }
}

#[test]
fn a_main_file_given_as_rules_is_sent_to_its_own_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("[listen]\ngrpc = ':1'{RULES}")).unwrap();
    Outcome::of(quotaline().args(["validate", "--rules"]).arg(file.path())).expect(2, &["--config"]);
}
