//! Rules that change while the server runs.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use crate::common::{Flood, Replica, Signal, Valkey, check_request, eventually};

const ANN: &[(&str, &str)] = &[("user", "ann")];

fn policy(name: &str, limit: u64) -> String {
    format!("[[policy]]\ndomain = 'api'\nname = '{name}'\nper = ['user']\nlimits = ['{limit}/h']\n")
}

/// Ann's limits, from the least.
async fn limits(replica: &Replica) -> Vec<u64> {
    let mut limits: Vec<_> =
        replica.quota("api", ANN).await.limits.iter().map(|it| it.limit as u64).collect();
    limits.sort();
    limits
}

async fn wait_for_limits(replica: &Replica, expected: &[u64]) {
    eventually(&format!("the limits {expected:?}"), async || limits(replica).await == expected).await;
}

async fn reloads(replica: &Replica, result: &str) -> f64 {
    replica.metric("quotaline_reloads_total", &[("result", result)]).await
}

async fn exactly_50_more_pass_on_two_replicas_under(raised: &str) {
    let valkey = Valkey::start();
    let replicas = [(); 2].map(|()| Replica::with(&policy("per-user", 100)).valkey(&valkey).start());
    let flood = async || Flood::on(&replicas).run(400, |_| check_request("api", ANN)).await.cleanly_allowed();
    assert_eq!(flood().await, 100);
    for replica in &replicas {
        replica.write("config.toml", raised);
        replica.wait_for_log("Rules reloaded");
    }
    assert_eq!(flood().await, 50);
}

#[tokio::test]
async fn a_raised_limit_keeps_usage() {
    exactly_50_more_pass_on_two_replicas_under(&policy("per-user", 150)).await;
}

#[tokio::test]
async fn a_new_override_keeps_usage() {
    let special = "[[policy]]\ndomain = 'api'\nname = 'ann'\noverrides = 'per-user'\nmatch.user = 'ann'\nlimits = ['150/h']";
    exactly_50_more_pass_on_two_replicas_under(&(policy("per-user", 100) + special)).await;
}

#[tokio::test]
async fn reloads_under_load_drop_no_call_and_lose_no_usage() {
    let replica = Replica::start(&policy("per-user", 1_000_000_000));
    let flood = Flood::on([&replica]).connections(2).streams(4).start(|_| check_request("api", ANN));
    for limit in 1_000_000_001..=1_000_000_005 {
        flood.wait_for_answers(50).await;
        replica.write("config.toml", policy("per-user", limit));
        wait_for_limits(&replica, &[limit]).await;
    }
    let tally = flood.stop().await;
    assert_eq!(replica.quota("api", ANN).await.limits[0].used(), tally.cleanly_allowed());
}

#[tokio::test]
async fn a_bad_empty_or_missing_file_keeps_the_running_rules() {
    let replica = Replica::with("").file("a.toml", policy("a", 1)).flag("--rules", "a.toml").start();
    let half = &policy("a", 2)[..30];
    for (failures, content, logged) in [
        (1.0, Some(half), "a.toml:3"),
        (2.0, Some(""), "has become empty"),
        (3.0, None, "cannot read a.toml"),
    ] {
        match content {
            Some(content) => replica.write("a.toml", content),
            None => fs::remove_file(replica.path("a.toml")).unwrap(),
        }
        replica.wait_for_log(logged);
        assert!(reloads(&replica, "failure").await >= failures);
        assert_eq!(replica.metric("quotaline_rules_stale", &[]).await, 1.0);
        assert_eq!(limits(&replica).await, [1]);
    }
    replica.write("a.toml", policy("a", 3));
    replica.wait_for_log("Rules reloaded");
    assert_eq!(limits(&replica).await, [3]);
    assert_eq!(replica.metric("quotaline_rules_stale", &[]).await, 0.0);
}

#[tokio::test]
async fn a_file_that_its_writer_has_left_between_two_policies_is_not_loaded() {
    let replica = Replica::start(&(policy("a", 1) + &policy("b", 2)));
    assert_eq!(limits(&replica).await, [1, 2]);
    let mut file = File::create(replica.path("config.toml")).unwrap();
    file.write_all(policy("a", 3).as_bytes()).unwrap();
    // Longer than a closed file would have to stand still.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(limits(&replica).await, [1, 2]);
    file.write_all(policy("b", 4).as_bytes()).unwrap();
    drop(file);
    replica.wait_for_log("Rules reloaded");
    assert_eq!(limits(&replica).await, [3, 4]);
}

#[tokio::test]
async fn a_new_file_is_not_loaded_while_its_writer_has_it_open() {
    let replica = Replica::with("rules = 'rules'").file("rules/a.toml", policy("a", 1)).start();
    // The watch has begun once a call is answered.
    assert_eq!(limits(&replica).await, [1]);
    let mut file = File::create(replica.path("rules/b.toml")).unwrap();
    file.write_all(policy("b", 2).as_bytes()).unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(limits(&replica).await, [1]);
    drop(file);
    wait_for_limits(&replica, &[1, 2]).await;
}

#[tokio::test]
async fn a_folder_gains_and_loses_files_and_ignores_an_editors() {
    let replica = Replica::with("rules = 'rules'").file("rules/a.toml", policy("a", 1)).start();
    for litter in [".a.toml.swp", "a.toml~", "#a.toml#", "a.toml.bak"] {
        replica.write(&format!("rules/{litter}"), "not rules");
    }
    symlink("..", replica.path("rules/.up")).unwrap();
    symlink(".", replica.path("rules/loop")).unwrap();
    replica.write("rules/team/b.toml", policy("b", 2));
    wait_for_limits(&replica, &[1, 2]).await;
    fs::remove_file(replica.path("rules/a.toml")).unwrap();
    wait_for_limits(&replica, &[2]).await;
}

/// Updates a folder in the way that Kubernetes updates a mounted ConfigMap.
fn publish(folder: &std::path::Path, version: u64) {
    let data = format!("..version_{version}");
    fs::create_dir_all(folder.join(&data)).unwrap();
    fs::write(folder.join(&data).join("a.toml"), policy("a", version)).unwrap();
    symlink(data, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    match version {
        1 => symlink("..data/a.toml", folder.join("a.toml")).unwrap(),
        _ => fs::remove_dir_all(folder.join(format!("..version_{}", version - 1))).unwrap(),
    }
}

#[tokio::test]
async fn a_config_map_is_followed_as_a_folder_and_as_a_file() {
    let mount = tempfile::tempdir().unwrap();
    publish(mount.path(), 1);
    let replicas = [mount.path(), &mount.path().join("a.toml")]
        .map(|path| Replica::with("").flag("--rules", path).start());
    for version in 2..=3 {
        publish(mount.path(), version);
        for replica in &replicas {
            wait_for_limits(replica, &[version]).await;
        }
    }
}

#[tokio::test]
async fn a_change_that_gives_no_notice_is_found_by_polling() {
    let replica = Replica::start(&policy("a", 1));
    // A write through a hard link in another folder tells only that folder's watchers.
    fs::create_dir(replica.path("elsewhere")).unwrap();
    fs::hard_link(replica.path("config.toml"), replica.path("elsewhere/link")).unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;
    replica.write("elsewhere/link", policy("a", 2));
    wait_for_limits(&replica, &[2]).await;
}

#[tokio::test]
async fn sighup_reloads_even_unchanged_files() {
    let replica = Replica::start(&policy("a", 1));
    let before = reloads(&replica, "success").await;
    replica.signal(Signal::SIGHUP);
    replica.wait_for_log("Rules reloaded: 1 policy in 1 domain (api)");
    assert_eq!(reloads(&replica, "success").await, before + 1.0);
}

#[tokio::test]
async fn the_list_of_rule_files_reloads_and_other_settings_wait_for_a_restart() {
    let replica = Replica::with(&policy("a", 1)).file("b.toml", policy("b", 2)).start();
    replica.write("config.toml", format!("rules = ['b.toml']\ncounters.max = 9\n{}", policy("a", 1)));
    assert!(replica.wait_for_log("need a restart").ends_with("need a restart: counters.max"));
    assert_eq!(limits(&replica).await, [1, 2]);
}
