//! The way into the store: TLS, ACL users, secrets, and stores that are set up unlike ours.

use std::time::Duration;

use super::rig::*;
use crate::common::{Port, Replica, Valkey, eventually, shipped};

const PASSWORD: &str = "s3cret/of+the:store";
const PASSWORD_IN_URL: &str = "s3cret%2Fof%2Bthe%3Astore";
const EVICTS_KEYS: &str = "quotaline_store_evicts_keys";

/// The rules of the manual's `ACL SETUSER` line that holds `marker`.
fn documented_rules(marker: &str) -> Vec<String> {
    let manual = std::fs::read_to_string(shipped("docs/valkey.md")).unwrap();
    let line = manual.lines().find(|line| line.starts_with("ACL SETUSER") && line.contains(marker)).unwrap();
    line.split(' ').filter(|word| word.starts_with(['+', '~'])).map(str::to_owned).collect()
}

fn add_user(server: &Valkey, name: &str, rules: &[String]) {
    let password = format!(">{PASSWORD}");
    let words = ["ACL", "SETUSER", name, "on", &password].into_iter().chain(rules.iter().map(String::as_str));
    server.run::<()>(&words.collect::<Vec<_>>());
}

fn denials(server: &Valkey) -> String {
    format!("{:?}", server.run::<Vec<redis::Value>>(&["ACL", "LOG", "100"]))
}

fn login(prefix: &str, name: &str) -> String {
    format!("{prefix}username = '{name}'\n{prefix}password = '{PASSWORD}'\n")
}

fn with_tls(program: &str, tls: &StoreTls) -> (Valkey, Port) {
    let port = Port::reserve();
    let arguments = tls.arguments(&port);
    (Valkey::start_program(program, &arguments.iter().map(String::as_str).collect::<Vec<_>>()), port)
}

/// Uses all that a replica ever sends to one server, and checks that the documented user allows it.
async fn assert_works_as_documented<'a>(config: &str, servers: impl IntoIterator<Item = &'a Valkey>) {
    let replicas: [_; 2] = replicas(config).await;
    assert_counting_together(&replicas).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_counting_together(&replicas).await;
    for server in servers {
        assert!(says(server, &["CLIENT", "LIST"], "user=quotaline"));
        assert_eq!(denials(server), "[]");
    }
}

#[tokio::test]
async fn one_node_with_mutual_tls_and_the_documented_user() {
    let tls = StoreTls::new();
    for program in [VALKEY, REDIS_7] {
        let (valkey, port) = with_tls(program, &tls);
        add_user(&valkey, "quotaline", &documented_rules("+evalsha"));
        let settings = tls.settings() + &login("", "quotaline") + PATIENT;
        assert_works_as_documented(&config(&format!("rediss://{port}"), &settings), [&valkey]).await;
    }
}

#[tokio::test]
async fn a_cluster_with_mutual_tls_and_the_documented_user() {
    let (tls, ports) = (StoreTls::new(), [(); 4].map(|()| Port::reserve()));
    let cluster = Cluster::start_with(VALKEY, |node| {
        [tls.arguments(&ports[node]), vec!["--tls-cluster".into(), "yes".into()]].concat()
    });
    let rules = [documented_rules("+evalsha"), documented_rules("+cluster|slots")].concat();
    cluster.nodes.iter().for_each(|node| add_user(node, "quotaline", &rules));
    let settings = tls.settings() + &login("", "quotaline") + "mode = 'cluster'\n" + PATIENT;
    let config = config(&format!("rediss://{}", ports[0]), &settings);
    assert_works_as_documented(&config, &cluster.nodes[..Cluster::SHARDS]).await;
}

#[tokio::test]
async fn sentinel_with_mutual_tls_and_the_documented_users() {
    let tls = StoreTls::new();
    let ((valkey, primary), port) = (with_tls(VALKEY, &tls), Port::reserve());
    let arguments = tls.arguments(&port);
    let sentinel =
        Sentinel::start(VALKEY, &primary, 1, &arguments.iter().map(String::as_str).collect::<Vec<_>>());
    add_user(&valkey, "quotaline", &documented_rules("+evalsha"));
    add_user(&sentinel.server, "quotaline-watch", &documented_rules("+sentinel"));
    let logins = login("", "quotaline") + &login("sentinel_", "quotaline-watch");
    let settings = tls.settings() + &logins + &Sentinel::settings([]) + PATIENT;
    assert_works_as_documented(&config(&format!("rediss://{port}"), &settings), [&valkey, &sentinel.server])
        .await;
}

#[tokio::test]
async fn the_documented_user_has_no_rule_to_spare() {
    let rules = documented_rules("+evalsha");
    let without = async |spared: &String| {
        let valkey = Valkey::start();
        add_user(&valkey, "less", &rules.iter().filter(|rule| *rule != spared).cloned().collect::<Vec<_>>());
        let replica = Replica::start(&config(&valkey.url(), &(login("", "less") + PATIENT)));
        eventually(&format!("a denial for want of {spared}"), async || {
            tokio::time::sleep(Duration::from_millis(1100)).await;
            replica.check("five", &[("user", &new_user())]).await;
            denials(&valkey) != "[]"
        })
        .await;
    };
    futures_util::future::join_all(rules.iter().map(without)).await;
}

#[tokio::test]
async fn a_store_that_refuses_time_in_scripts_counts_exactly() {
    let valkey = Valkey::start();
    let mut rules = [documented_rules("+evalsha"), documented_rules("+pexpiretime")].concat();
    rules.retain(|rule| rule != "+time");
    add_user(&valkey, "managed", &rules);
    let replicas: [_; 2] = replicas(&config(&valkey.url(), &(login("", "managed") + PATIENT))).await;
    let load = Load::start(&replicas).await;
    assert_counting_together(&replicas).await;
    let admitted = load.stop().await;
    admitted.assert_none_degraded();
    admitted.assert_counted(&replicas[0], 0).await;

    assert_eq!(calls_of("time", &valkey), 0);
    let answer = replicas[0].check("five", &[("user", "ann")]).await;
    let reset = crate::common::duration(answer.limits[0].reset_after);
    assert!(reset.abs_diff(crate::common::DAY) < Duration::from_secs(1), "{reset:?}");
}

#[tokio::test]
async fn a_store_that_cannot_be_trusted_or_does_not_trust_us_is_not_used() {
    let (tls, stranger) = (StoreTls::new(), StoreTls::new());
    let (valkey, port) = with_tls(VALKEY, &tls);
    let unknown_authority = tls.settings().replace(&tls.path("ca"), &stranger.path("ca"));
    let no_identity = format!("tls_ca = '{}'\n", tls.path("ca"));
    for (settings, cause) in [(unknown_authority, "certificate"), (no_identity, "")] {
        let replica = Replica::start(&config(&format!("rediss://{port}"), &(settings + PATIENT)));
        let warning = replica.wait_for_log("Valkey is not answering");
        assert!(warning.contains(cause), "{warning}");
        assert!(replica.check("five", &[("user", "ann")]).await.degraded);
    }
    assert_eq!(calls_of("evalsha", &valkey), 0);
}

#[tokio::test]
async fn secrets_from_the_url_a_file_or_a_variable_work_and_are_never_shown() {
    let valkey = Valkey::start();
    let verbose = format!("{PATIENT}\n[log]\nlevel = 'trace'");
    let (url, named) = (valkey.url(), format!("username = 'quotaline'\n{verbose}"));
    let in_url = format!("redis://quotaline:{PASSWORD_IN_URL}@{}", valkey.port());
    let replicas = [
        Replica::with(&config(&url, &verbose)).env("QUOTALINE_VALKEY__URL", in_url),
        Replica::with(&config(&url, &named)).env("QUOTALINE_VALKEY__PASSWORD", PASSWORD),
        Replica::with(&config(&url, &format!("password_file = 'pw'\n{named}")))
            .file("pw", format!("{PASSWORD}\n")),
    ]
    .map(|replica| replica.start());
    for replica in &replicas {
        let warning = replica.wait_for_log("Valkey is not answering");
        assert!(warning.contains("WRONGPASS"), "{warning}");
    }

    add_user(&valkey, "quotaline", &documented_rules("+evalsha"));
    assert_counting_together(&replicas).await;
    for mut replica in replicas {
        let metrics = replica.get("/metrics").await.body;
        assert!(replica.stop().success());
        assert!(!(metrics + &replica.logs()).contains("s3cret"));
    }
}

#[tokio::test]
async fn a_store_that_quotes_the_password_in_its_error_does_not_get_it_logged() {
    // "Unknown command" comes with the command's arguments.
    let valkey = Valkey::start_with(&["--rename-command", "AUTH", "", "--rename-command", "HELLO", ""]);
    for query in ["", "?protocol=resp3"] {
        let url = format!("redis://quotaline:{PASSWORD_IN_URL}@{}/{query}", valkey.port());
        let replica = Replica::start(&config(&url, &format!("{PATIENT}\n[log]\nlevel = 'trace'")));
        replica.wait_for_log("Valkey is not answering");
        assert!(!replica.logs().contains("s3cret"), "{}", replica.logs());
    }
}

#[test]
fn a_bad_url_is_refused_without_its_password() {
    for url in
        ["redis://u:s3cret@127.0.0.1:port", "redis://u:s3cret@127.0.0.1:1/db", "ftp://u:s3cret@127.0.0.1"]
    {
        let mut replica = Replica::with(&config(url, "")).spawn();
        assert!(!replica.wait_for_exit().success());
        let logs = replica.logs();
        assert!(logs.to_lowercase().contains("url") && !logs.contains("s3cret"), "{logs}");
    }
}

async fn evicts_keys(replica: &Replica, expected: f64) {
    eventually("the eviction metric", async || {
        replica.check("five", &[("user", &new_user())]).await;
        replica.metric(EVICTS_KEYS, &[]).await == expected
    })
    .await;
}

#[tokio::test]
async fn a_store_that_evicts_keys_is_reported_at_start_and_until_it_is_mended() {
    let valkey = Valkey::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
    let [replica] = replicas(&config(&valkey.url(), PATIENT)).await;
    assert!(replica.wait_for_log("set to evict keys").contains("volatile-lru"));
    evicts_keys(&replica, 1.0).await;
    valkey.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    evicts_keys(&replica, 0.0).await;
}

#[tokio::test]
async fn a_cluster_is_reported_if_only_its_seed_evicts_keys() {
    let cluster = Cluster::start(VALKEY);
    cluster.nodes[0].run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let [replica] = replicas(&config(&cluster.nodes[0].url(), &format!("mode = 'cluster'\n{PATIENT}"))).await;
    assert!(replica.wait_for_log("set to evict keys").contains(&cluster.nodes[0].port().to_string()));
    evicts_keys(&replica, 1.0).await;
}

#[tokio::test]
async fn a_prefix_or_a_database_keeps_two_services_apart() {
    let valkey = Valkey::start();
    for (database, prefix) in [(0, "ql"), (0, "other"), (1, "ql")] {
        let settings = format!("key_prefix = '{prefix}'\n{PATIENT}");
        let [replica] = replicas(&config(&format!("{}/{database}", valkey.url()), &settings)).await;
        assert_eq!(replica.count_allowed("five", &[("user", "ann")], 6).await, 5);
    }
    assert_eq!(valkey.run::<Vec<String>>(&["KEYS", "other:1:{??}:*"]).len(), 1);
}
