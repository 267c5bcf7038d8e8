//! Each topology that the `REDIS_*` variables can describe.

use super::rig::*;
use crate::common::*;
use crate::faults::rig::{Cluster, Sentinel, StoreTls, VALKEY};

/// Two replicas see each other's calls only if both reach the store.
async fn assert_shared(builder: impl Fn(RatelimitBuilder) -> RatelimitBuilder) {
    clear_of_the_hour().await;
    let replicas =
        [(); 2].map(|()| builder(Ratelimit::with(FIVE_A_DAY).env("LOG_LEVEL=trace")).start().replica);
    for user in 0..8 {
        let call = format!("d user={user}");
        expect(&replicas[0], &[(&call, "OK: 4")]).await;
        expect(&replicas[1], &[(&call, "OK: 3")]).await;
    }
    assert!(!replicas[0].logs().contains("hunter2"));
}

#[tokio::test]
async fn a_unix_socket() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("valkey.sock").display().to_string();
    let valkey = Valkey::start_with(&["--unixsocket", &socket]);
    valkey.run::<()>(&["PING"]);
    assert_shared(|it| it.redis(&socket).env("REDIS_SOCKET_TYPE=unix")).await;
}

#[tokio::test]
async fn a_user_who_may_touch_only_keys_with_the_prefix() {
    let valkey = Valkey::start();
    valkey.run::<()>(&["ACL", "SETUSER", "limiter", "on", ">hunter2:x", "~team_*", "+@all"]);
    valkey.run::<()>(&["ACL", "SETUSER", "default", "off"]);
    assert_shared(|it| it.redis(valkey.port()).env("REDIS_AUTH=limiter:hunter2:x CACHE_KEY_PREFIX=team_"))
        .await;
}

#[tokio::test]
async fn sentinel_with_a_password_of_its_own() {
    let primary = Valkey::start();
    let (absent, sentinel) =
        (Port::reserve(), Sentinel::start(VALKEY, primary.port(), 1, &["--requirepass", "hunter2"]));
    let url = format!("{},{absent},{}", Sentinel::MASTER, sentinel.server.port());
    assert_shared(|it| it.redis(&url).env("REDIS_TYPE=sentinel REDIS_SENTINEL_AUTH=hunter2")).await;
}

#[tokio::test]
async fn cluster() {
    let cluster = Cluster::start(VALKEY);
    let url = format!("{},{}", cluster.nodes[0].port(), cluster.nodes[1].port());
    assert_shared(|it| it.redis(&url).env("REDIS_TYPE=CLUSTER")).await;
}

#[tokio::test]
async fn mutual_tls_checks_the_name_unless_told_not_to_and_always_the_signature() {
    let (files, strangers, port) = (StoreTls::new(), StoreTls::new(), Port::reserve());
    let valkey = Valkey::start_with(&files.arguments(&port).iter().map(String::as_str).collect::<Vec<_>>());
    valkey.run::<()>(&["PING"]);
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| files.path(name));
    // The certificate is for 127.0.0.1 alone.
    let by_name = |it: RatelimitBuilder| {
        it.redis(format!("localhost:{}", port.number())).env(&format!(
            "REDIS_TLS=true REDIS_TLS_CACERT={ca} REDIS_TLS_CLIENT_CERT={cert} REDIS_TLS_CLIENT_KEY={key}"
        ))
    };
    let any_name = "REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true";
    for variables in [String::new(), format!("{any_name} REDIS_TLS_CACERT={}", strangers.path("ca"))] {
        let ratelimit = by_name(Ratelimit::with(FIVE_A_DAY)).env(&variables).start();
        expect(&ratelimit.replica, &[("d user=ann", "OK: 4")]).await;
        assert!(ratelimit.debug_page("/stats").await.body.contains("redis_error: 1\n"));
        assert_eq!(ratelimit.health().await, 200);
    }
    assert_shared(|it| by_name(it).env(any_name)).await;
}
