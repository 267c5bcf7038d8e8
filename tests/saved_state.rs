//! Counters that outlive a server which has no Valkey.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::common::{Port, Process, Replica, Valkey, quotaline, shipped, wait_for};

/// The fixture holds a use of 7 in each of these, and their periods are too long for that to run out.
const RULES: &str = r#"
[[policy]]
domain = "api"
name = "budget"
per = ["user"]
limits = [
    "10/30000d",
    { rate = "10/36000d", algorithm = "fixed-window" },
    { rate = "0.001/30000d", algorithm = "token-bucket", burst = 10 },
]
"#;
const ANN: &[(&str, &str)] = &[("user", "ann")];

async fn used(replica: &Replica) -> Vec<u64> {
    replica.quota("api", ANN).await.limits.iter().map(|limit| limit.used()).collect()
}

/// A server that is told nothing of a state directory.
fn start_with_usual_directory(state_home: &Path) -> Replica {
    let (grpc, http, folder) = (Port::reserve(), Port::reserve(), TempDir::new().unwrap());
    fs::write(folder.path().join("config.toml"), RULES).unwrap();
    let mut command = quotaline();
    command.current_dir(&folder).env("XDG_STATE_HOME", state_home).env("HOME", state_home);
    command.args(format!("serve --config config.toml --admin off --grpc {grpc} --http {http}").split(' '));
    let mut replica = Replica::from_parts(Process::spawn(command), grpc, http, folder);
    replica.wait_until_listening();
    replica
}

#[tokio::test]
async fn long_counters_survive_a_shutdown_and_short_ones_do_not() {
    let mut replica = Replica::start("[[policy]]\ndomain = 'api'\nname = 'all'\nlimits = ['10/59m', '10/h']");
    replica.check_cost("api", ANN, 7).await;
    assert!(replica.stop().success());
    replica.restart();
    assert_eq!(used(&replica).await, [0, 7]);
    assert_eq!(replica.count_allowed("api", ANN, 5).await, 3);
}

#[tokio::test]
async fn counters_survive_a_crash_once_they_have_been_saved() {
    let mut replica = Replica::start(RULES);
    replica.check_cost("api", ANN, 7).await;
    wait_for("a save", || replica.path("state/counters").exists().then_some(()));
    replica.restart();
    assert_eq!(used(&replica).await, [7, 7, 7]);
}

/// The fixture is what a server with `RULES` saves after `check api user=ann --cost 7`. That of a released
/// format is never written anew: a later format adds one of its own.
#[tokio::test]
async fn a_file_of_format_version_1_still_opens() {
    let fixture = fs::read(shipped("tests/fixtures/counters-v1")).unwrap();
    let replica = Replica::with(RULES).file("state/counters", fixture).start();
    assert_eq!(used(&replica).await, [7, 7, 7]);
}

#[tokio::test]
async fn a_damaged_file_is_set_aside_beside_earlier_ones() {
    let mut damaged = fs::read(shipped("tests/fixtures/counters-v1")).unwrap();
    damaged.pop();
    let mut replica = Replica::with(RULES)
        .file("state/counters", &damaged)
        .file("state/counters.unreadable-1", "first")
        .start();
    assert!(replica.wait_for_log("damaged").contains("counters.unreadable-2"));
    assert_eq!(replica.count_allowed("api", ANN, 12).await, 10);
    assert!(replica.stop().success());
    assert_eq!(fs::read(replica.path("state/counters.unreadable-1")).unwrap(), b"first");
    assert_eq!(fs::read(replica.path("state/counters.unreadable-2")).unwrap(), damaged);
}

#[test]
fn a_given_directory_that_cannot_be_used_stops_start_up() {
    let first = Replica::start(RULES);
    for (path, cause) in [("state", "another Quotaline process"), ("config.toml", "not a directory")] {
        let mut second = Replica::with(RULES).flag("--state-dir", first.path(path)).spawn();
        assert_eq!(second.wait_for_exit().code(), Some(2));
        assert!(second.wait_for_log("cannot use the state directory").contains(cause), "{}", second.logs());
    }
}

#[tokio::test]
async fn a_usual_directory_that_cannot_be_used_gives_a_server_that_says_so() {
    let home = TempDir::new().unwrap();
    let mut first = start_with_usual_directory(home.path());
    first.check_cost("api", ANN, 7).await;
    for state_home in [home.path(), &first.path("config.toml")] {
        let mut second = start_with_usual_directory(state_home);
        second.wait_for_log("Counters are not saved");
        assert_eq!(second.count_allowed("api", ANN, 12).await, 10);
        assert!(second.stop().success());
    }
    assert!(first.stop().success());
    first.restart();
    assert_eq!(used(&first).await, [7, 7, 7]);
}

#[tokio::test]
async fn a_failed_save_is_logged_and_tried_again() {
    let mut replica = Replica::start(RULES);
    replica.wait_for_log("are saved in");
    // Unlike a lack of permission, this stops root too.
    fs::create_dir(replica.path("state/counters.new")).unwrap();
    replica.check_cost("api", ANN, 7).await;
    replica.wait_for_log("cannot save counters");
    fs::remove_dir(replica.path("state/counters.new")).unwrap();
    replica.wait_for_log("being saved again");
    replica.restart();
    assert_eq!(used(&replica).await, [7, 7, 7]);
}

#[tokio::test]
async fn no_counters_are_written_with_valkey_or_when_saving_is_off() {
    let valkey = Valkey::start();
    let (shared, off) =
        (Replica::with(RULES).valkey(&valkey), Replica::with(RULES).flag("--state-dir", "off"));
    for (builder, absent) in [(shared, "state/counters"), (off, "state")] {
        let mut replica = builder.start();
        assert!(replica.check("api", ANN).await.allowed() && replica.stop().success());
        assert!(!replica.path(absent).exists() && !replica.path("off").exists());
    }
}
