//! How `serve` starts and stops, and what it says when it cannot.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Outcome, Port, Process, Replica, Signal, Valkey, quotaline};

const RULES: &str = "[[policy]]\ndomain = 'api'\nname = 'all'\nlimits = ['3/h']\n";
const SECRET: &str = "swordfish";

fn folder_with(main: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("main.toml"), main).unwrap();
    folder
}

fn run_in(folder: &TempDir, words: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = quotaline();
    command.current_dir(folder).args(words.split(' ')).args(["--config", "main.toml"]);
    Outcome::of(command.envs(variables.iter().copied()))
}

#[test]
fn every_mistake_is_reported_at_once() {
    let folder = folder_with(format!("[listen]\ngrcp = ':1'\n\n{}", RULES.replace("3/h", "3/fortnight")));
    let variables = [("QUOTALINE_LOG__LEVEL", "loud")];
    let all = [
        "main.toml:2",
        "did you mean `grpc`?",
        "main.toml:7",
        "fortnight",
        "QUOTALINE_LOG__LEVEL",
        "cannot read absent",
    ];
    run_in(&folder, "serve --rules absent --threads 0", &variables)
        .expect(2, &all)
        .expect(2, &["--threads", "5 errors"]);
    run_in(&folder, "validate --rules absent", &variables).expect(2, &all);

    let report = run_in(&folder, "validate --json", &[]).expect(2, &[]).json();
    let first = &report["problems"][0];
    assert_eq!(report["valid"], false);
    assert_eq!(json!([first["file"], first["line"], first["key"]]), json!(["main.toml", 2, "listen.grcp"]));
}

#[test]
fn a_file_in_another_encoding_is_named_as_such() {
    let utf16: Vec<u8> = format!("\u{feff}{RULES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    run_in(&folder_with(utf16), "validate", &[]).expect(2, &["main.toml:1", "not UTF-8"]);
}

#[test]
fn no_error_shows_a_secret() {
    for main in [
        "[valkey]\nurl = 'redis://one'\npassword = SECRET",
        "[valkey]\nurl = 'redis://one'\npassword = 'SECRET",
        "[valkey]\nurl = 'redis://one'\npassword: SECRET",
        "[valkey]\nurl = 'redis://one'\nlogin = 'SECRET'",
        "[valkey]\nurl = 'redis://one'\npassword = 'a'\npassword = 'SECRET'",
        "[valkey]\nurl = 'redis://one'\npassword = \"\"\"\nSECRET\\q\"\"\"",
        "[valkey]\nurl = 'redis://one'\npassword_file = 'SECRET'",
        "[valkey]\nurl = 'http://:SECRET@one'",
        "[valkey]\nurl = 'redis://SECRET:1/x@one'",
        "valkey = { url = 'redis://:SECRET@one', timeout = 5 }",
        "[listen]\ngrpc = 'redis://:SECRET@one'",
        "[[policy]]\ndomain = 'api'\nname = 'all'\nlimits = []\npasword = 'SECRET'",
    ] {
        let folder = folder_with(main.replace("SECRET", SECRET));
        for words in ["validate", "validate --json"] {
            let outcome = run_in(&folder, words, &[]).expect(2, &[]);
            assert!(!format!("{outcome:?}").contains(SECRET), "{outcome:?}");
        }
    }
    let folder = folder_with("rules = '.'");
    fs::write(folder.path().join("login"), SECRET).unwrap();
    let outcome = run_in(&folder, "validate", &[]).expect(2, &["login"]);
    assert!(!format!("{outcome:?}").contains(SECRET), "{outcome:?}");

    let (folder, url) = (folder_with("threads = 0"), format!("redis://:{SECRET}@one:port"));
    for words in [format!("serve {url}"), format!("serve --valkey {url}"), format!("serve --valky={url}")] {
        let outcome = run_in(&folder, &words, &[("QUOTALINE_VALKEY__URL", &url)]).expect(2, &[]);
        assert!(!format!("{outcome:?}").contains(SECRET), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_password_of_digits_works_among_kubernetes_variables_and_is_never_logged() {
    let valkey = Valkey::start_with(&["--requirepass", "00731415926"]);
    let mut replica = Replica::with(RULES)
        .env("QUOTALINE_VALKEY__URL", format!("valkey://:{SECRET}@{}", valkey.port()))
        .env("QUOTALINE_VALKEY__PASSWORD", "00731415926")
        .env("QUOTALINE_VALKEY__USERNAME", "")
        .env("QUOTALINE_LOG__LEVEL", "trace")
        .env("QUOTALINE_PORT", "tcp://192.0.2.1:8081")
        .env("QUOTALINE_SERVICE_HOST", "192.0.2.1")
        .start();
    let reply = replica.check("api", &[]).await;
    assert!(reply.allowed() && !reply.degraded, "{reply:?}");
    replica.wait_for_log(&format!("through Valkey at {}", valkey.port()));
    assert!(replica.stop().success());
    assert!(!replica.logs().contains(SECRET) && !replica.logs().contains("31415926"), "{}", replica.logs());
}

#[test]
fn the_log_names_a_picked_port_and_a_socket_and_can_be_json() {
    let folder = folder_with(format!("state_dir = 'off'\nthreads = 1\nlog.format = 'json'\n{RULES}"));
    let mut command = quotaline();
    command
        .current_dir(&folder)
        .args("serve --config main.toml --admin off --grpc unix:grpc.sock --http localhost:0".split(' '));
    let mut server = Process::spawn(command);
    let http: Value = serde_json::from_str(&server.wait_for_log(r#""listener":"http""#)).unwrap();
    assert!(std::net::TcpStream::connect(http["address"].as_str().unwrap()).is_ok());
    server.wait_for_log("unix:grpc.sock");
    let check = "check api --timeout 60s --grpc unix:grpc.sock";
    Outcome::of(quotaline().current_dir(&folder).args(check.split(' '))).expect(0, &["allowed, 2 left"]);

    server.signal(Signal::SIGINT);
    assert!(server.wait_for_exit().success());
    assert!(
        server.logs().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{}",
        server.logs()
    );
}

#[test]
fn a_port_in_use_stops_start_up() {
    let (taken, free) = (TcpListener::bind("127.0.0.1:0").unwrap(), Port::reserve());
    let address = taken.local_addr().unwrap().to_string();
    let words = format!("serve --state-dir off --admin off --grpc {free} --http {address}");
    let outcome = run_in(&folder_with(RULES), &words, &[]).expect(2, &[&address, "in use"]);
    assert!(!outcome.stderr.contains('\u{1b}'), "colour in a pipe: {outcome:?}");
}

#[tokio::test]
async fn a_first_signal_drains_and_a_second_exits_at_once() {
    let mut replica = Replica::start(&format!("listen.drain_delay = '1h'\n{RULES}"));
    replica.signal(Signal::SIGTERM);
    replica.wait_for_log("shutting down");
    assert!(replica.check("api", &[]).await.allowed());
    replica.signal(Signal::SIGINT);
    assert_eq!(replica.wait_for_exit().code(), Some(130));
}
