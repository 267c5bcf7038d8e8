//! Replicas and connections that retire under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::rig::*;
use crate::common::{Replica, Signal, Valkey, eventually};

/// Runs `scene` while requests go through the gateway, checks that all got 200, and gives their number.
async fn all_pass(gateway: &Gateway, scene: impl AsyncFnOnce()) -> u64 {
    let over = Arc::new(AtomicBool::new(false));
    let go_on = {
        let over = over.clone();
        move |_| !over.load(Relaxed)
    };
    let requests = tokio::spawn(gateway.clone().requests("ann", 4, go_on));
    scene().await;
    over.store(true, Relaxed);
    let statuses = requests.await.unwrap();
    assert_eq!(statuses.keys().collect::<Vec<_>>(), [&200], "{statuses:?}");
    statuses[&200]
}

async fn healthy(gateway: &Gateway, count: u64) {
    eventually("healthy replicas", async || gateway.stat("membership_healthy").await == count).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn three_replicas_restart_in_turn_and_no_caller_sees_an_error() {
    let valkey = Valkey::start();
    let settings = format!("{PATIENT}\n[listen]\ndrain_delay = '2s'");
    let mut replicas: [_; 3] = replicas(&config(&valkey.url(), &settings)).await;
    let gateway = Gateway::start(&replicas, "leased", "30s");
    healthy(&gateway, 3).await;

    let passed = all_pass(&gateway, async || {
        for replica in &mut replicas {
            assert!(replica.stop().success());
            healthy(&gateway, 2).await;
            replica.restart();
            healthy(&gateway, 3).await;
        }
    })
    .await;
    eventually("every lease to be back", async || used(&replicas[0], "leased", "ann").await == passed).await;
}

#[tokio::test]
async fn sigterm_drops_readiness_first_and_goes_on_answering() {
    let replica = Replica::start(
        "[listen]\ndrain_delay = '10m'\n[[policy]]\ndomain = 'a'\nname = 'p'\nlimits = ['5/d']",
    );
    assert_eq!(replica.get("/readyz").await.status, 200);
    replica.signal(Signal::SIGTERM);
    eventually("readiness to drop", async || replica.get("/readyz").await.status == 503).await;
    assert_eq!(replica.get("/healthz").await.status, 200);
    assert_eq!(replica.count_allowed("a", &[], 6).await, 5);
}

#[tokio::test]
async fn sigterm_lets_a_call_in_flight_finish() {
    let valkey = Valkey::start();
    let settings = format!("{PATIENT}\n[listen]\nshutdown_grace = '60s'");
    let [mut replica] = replicas(&config(&valkey.url(), &settings)).await;
    valkey.run::<()>(&["CLIENT", "PAUSE", "120000", "WRITE"]);
    let shut_down = async {
        eventually("the call to reach the store", async || valkey.info("blocked_clients") == 1).await;
        replica.signal(Signal::SIGTERM);
        eventually("the port to close", async || std::net::TcpStream::connect(replica.grpc()).is_err()).await;
        valkey.run::<()>(&["CLIENT", "UNPAUSE"]);
    };
    let (answer, ()) = tokio::join!(replica.check("five", &[("user", "ann")]), shut_down);
    assert_eq!((answer.allowed(), answer.degraded, answer.remaining()), (true, false, 4));
    tokio::task::spawn_blocking(move || assert!(replica.wait_for_exit().success())).await.unwrap();
}

#[tokio::test]
async fn sigterm_does_not_wait_for_ever_on_a_store_that_hangs() {
    let valkey = Valkey::start();
    let mut replicas: [_; 1] = replicas(&config(&valkey.url(), IMPATIENT)).await;
    let load = Load::start(&replicas).await;
    valkey.pause();
    load.stop().await;
    assert!(replicas[0].stop().success());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn connections_retire_at_their_age_and_no_caller_sees_an_error() {
    let valkey = Valkey::start();
    let settings = format!("{PATIENT}\n[listen]\nmax_connection_age = '300ms'");
    let replicas: [_; 1] = replicas(&config(&valkey.url(), &settings)).await;
    let gateway = Gateway::start(&replicas, "leased", "30s");
    healthy(&gateway, 1).await;
    all_pass(&gateway, async || {
        eventually("six connections in turn", async || gateway.stat("upstream_cx_total").await >= 6).await;
    })
    .await;
}
