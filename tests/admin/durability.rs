use super::*;
use crate::common::{Port, Process, quotaline};

on_both!(a_change_survives_a_kill_and_a_flushed_valkey);

async fn a_change_survives_a_kill_and_a_flushed_valkey(database: Database) {
    let valkey = Valkey::start();
    let mut replica = database.replica(&valkey).start();
    for limit in [150, 160, 170] {
        put(&replica, &allowance("acme", limit)).await;
        replica.kill();
        valkey.run::<()>(&["FLUSHALL"]);
        replica.restart();
        wait_until_ready(&replica).await;
        wait_for_limit(&replica, "acme", limit).await;
    }
    let newcomer = database.replica(&valkey).start();
    wait_until_ready(&newcomer).await;
    assert_eq!((limit_of(&newcomer, "acme").await, audit(&newcomer).await.len()), (170, 3));
}

#[tokio::test]
async fn the_last_policies_outlast_an_outage_and_a_restart_within_it() {
    let (valkey, mut postgres) = (Valkey::start(), Postgres::start());
    let url = postgres.url();
    let start = || Replica::with(RULES).valkey(&valkey).flag("--database", &url).start();
    let mut replica = start();
    put(&replica, &allowance("acme", 2)).await;
    call(&replica, "PutPolicy", json!({ "text": allowance("brief", 7), "ttl": "2s" })).await;
    postgres.kill();
    replica.restart();

    wait_until_ready(&replica).await;
    assert_eq!(replica.count_allowed("api", &search("acme"), 5).await, 2);
    wait_for_limit(&replica, "brief", 100).await;
    refused(&replica, "PutPolicy", json!({ "text": allowance("acme", 9) }), "unavailable", "refused").await;
    assert_eq!(rows(&replica, "ListPolicies", json!({ "name_prefix": "acme" }), "policies").await.len(), 1);
    assert_eq!(replica.metric("quotaline_database_up", &[]).await, 0.0);

    let newcomer = start();
    assert_eq!(newcomer.get("/readyz").await.status, 503);
    assert!(newcomer.check("api", &search("other")).await.allowed(), "it still answers");
    refused(&newcomer, "ListPolicies", json!({}), "unavailable", "not been read yet").await;

    postgres.restart();
    wait_until_ready(&newcomer).await;
    assert_eq!(limit_of(&newcomer, "acme").await, 2);
    put(&newcomer, &allowance("acme", 9)).await;
    wait_for_limit(&replica, "acme", 9).await;
    let violations = rows(&replica, "ListViolations", json!({}), "violations").await;
    assert_eq!(violations.iter().map(|it| number(&it["count"])).sum::<u64>(), 3, "kept through the outage");
    assert!(
        replica.logs().contains("database cannot be read") && !replica.logs().contains(Postgres::PASSWORD)
    );
}

#[tokio::test]
async fn a_password_can_come_from_a_file_and_a_wrong_one_is_named_but_not_shown() {
    let postgres = Postgres::start();
    let url = postgres.url().replace(Postgres::PASSWORD, "wrong-secret");
    let wrong = Replica::with(RULES).flag("--database", &url).start();
    wrong.wait_for_log("password authentication failed");
    assert!(!wrong.logs().contains("wrong-secret"));
    let config = format!("[database]\nurl = '{url}'\npassword_file = 'secret'\n{RULES}");
    wait_until_ready(&Replica::with(&config).file("secret", format!("{}\r\n", Postgres::PASSWORD)).start())
        .await;
}

#[tokio::test]
async fn by_default_records_are_in_the_state_directory() {
    let mut replica = Replica::start(RULES);
    put(&replica, &allowance("acme", 150)).await;
    replica.restart();
    wait_until_ready(&replica).await;
    assert_eq!(limit_of(&replica, "acme").await, 150);
    assert!(replica.path("state/records.db").exists());
}

#[tokio::test]
async fn a_write_that_would_reach_one_replica_or_no_database_is_refused_with_the_remedy() {
    let valkey = Valkey::start();
    for (builder, remedy) in [
        (Replica::with(RULES).valkey(&valkey), "--database postgres://"),
        (Replica::with(RULES).flag("--state-dir", "off"), "keeps no records"),
    ] {
        let replica = builder.start();
        wait_until_ready(&replica).await;
        refused(
            &replica,
            "PutPolicy",
            json!({ "text": allowance("acme", 1) }),
            "failed_precondition",
            remedy,
        )
        .await;
        assert!(text(&call(&replica, "GetAccess", json!({})).await["read_only_reason"]).contains(remedy));
        assert_eq!(replica.count_allowed("api", &search("acme"), 2).await, 2);
    }
}

#[tokio::test]
async fn two_servers_with_default_settings_both_serve() {
    let home = TempDir::new().unwrap();
    let start = || {
        let (grpc, http, folder) = (Port::reserve(), Port::reserve(), TempDir::new().unwrap());
        std::fs::write(folder.path().join("rules.toml"), RULES).unwrap();
        let mut command = quotaline();
        command.current_dir(&folder).env("HOME", home.path()).env_remove("XDG_STATE_HOME");
        command.args(format!("serve --rules rules.toml --grpc {grpc} --http {http}").split(' '));
        let mut replica = Replica::from_parts(Process::spawn(command), grpc, http, folder);
        replica.wait_until_listening();
        replica
    };
    let (first, second) = (start(), start());
    for replica in [&first, &second] {
        wait_until_ready(replica).await;
        assert!(replica.check("api", &search("acme")).await.allowed());
    }
    second.wait_for_log("keeps no records");
    // Some other server of this machine may have had the port, and may have let it go in between.
    assert!((first.logs() + &second.logs()).contains("has no admin port"));

    let mut third = Replica::with(RULES).flag("--admin", first.http().to_string()).spawn();
    assert_eq!(third.wait_for_exit().code(), Some(2));
    assert!(third.logs().contains("cannot listen for admin"));
}
