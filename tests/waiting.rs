//! Calls that wait, as a running server treats them. The engine's own tests time the turns.

use std::time::Duration;

use quotaline_proto::v1::{CheckLimitRequest, CheckLimitResponse};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::common::{
    DAY, HOUR, HttpRequest, Outcome, Replica, check_request, duration, eventually, quotaline,
};

const HOURLY: &str = r#"
[[policy]]
domain = "api"
name = "paced"
limits = [{ rate = "1/h", algorithm = "token-bucket", adaptive = {} }]
"#;
const ONE_AT_A_TIME: &str = r#"
[[policy]]
domain = "api"
name = "alone"
limits = [{ in_flight = 1, ttl = "1h" }]
"#;

fn patient() -> CheckLimitRequest {
    CheckLimitRequest { max_wait: DAY.try_into().ok(), ..check_request("api", &[]) }
}

async fn until_waiting(replica: &Replica, calls: f64) {
    eventually("the waiting calls", async || replica.metric("quotaline_waiting_calls", &[]).await == calls)
        .await;
}

/// Sends a call, and returns once it waits.
async fn start_waiting(replica: &Replica) -> JoinHandle<CheckLimitResponse> {
    let (before, mut client) = (replica.metric("quotaline_waiting_calls", &[]).await, replica.client());
    let call = tokio::spawn(async move { client.check_limit(patient()).await.unwrap().into_inner() });
    until_waiting(replica, before + 1.0).await;
    call
}

fn run(replica: &Replica, arguments: &[&str]) -> Outcome {
    Outcome::of(quotaline().args(arguments).args(["--grpc", &replica.grpc().to_string()]))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_queue_is_bounded_and_shown_and_told_to_retry_at_shutdown() {
    let mut replica = Replica::start(&format!("pacing.max_waiting = 2\n{HOURLY}"));
    assert!(replica.check("api", &[]).await.allowed());
    let (first, second) = (start_waiting(&replica).await, start_waiting(&replica).await);
    assert!(!replica.send(patient()).await.allowed());

    let limit = replica.quota("api", &[]).await.limits.remove(0);
    assert_eq!((limit.queue_depth, limit.rate_in_force), (Some(2), Some(1.0)));
    assert!(duration(limit.wait) > 2 * HOUR);
    let page = replica.get("/healthz").await.body;
    assert!(page.starts_with("ok\nwaiting calls: 2\n") && page.contains("deepest queue: 2\n"), "{page}");
    run(&replica, &["status", "api"]).expect(0, &["2 waiting", "next turn in"]);
    assert_eq!(run(&replica, &["status", "api", "--json"]).json()["limits"][0]["queue_depth"], 2);

    second.abort();
    until_waiting(&replica, 1.0).await;
    assert!(duration(replica.quota("api", &[]).await.limits[0].wait) < 2 * HOUR);

    assert!(replica.stop().success());
    let reply = first.await.unwrap();
    assert_eq!((reply.allowed(), duration(reply.retry_after)), (false, Duration::from_secs(1)));
}

#[tokio::test]
async fn a_connection_retired_for_its_age_keeps_its_waiting_calls() {
    let replica = Replica::start(&format!(
        "[listen]\nmax_connection_age = '2s'\nshutdown_grace = '1s'\n{ONE_AT_A_TIME}"
    ));
    let ticket = replica.send(CheckLimitRequest { hold: true, ..patient() }).await.ticket;
    let call = start_waiting(&replica).await;
    tokio::time::sleep(Duration::from_secs(4)).await;
    // Not on the retired connection, where tonic cancels the first call that comes after GOAWAY.
    let settle = HttpRequest::post(replica.http(), "/v1/settle", json!({"ticket": ticket}).to_string());
    assert_eq!(settle.header("content-type", "application/json").send().await.status, 200);
    let reply = call.await.unwrap();
    assert!(reply.allowed() && duration(reply.waited) >= Duration::from_secs(4), "{reply:?}");
}

#[tokio::test]
async fn check_waits_for_a_turn_within_reach() {
    let replica = Replica::start(&HOURLY.replace("1/h", "1/s"));
    run(&replica, &["check", "api", "--wait", "1m"]).expect(0, &["allowed"]);
    let reply = run(&replica, &["check", "api", "--wait", "1m", "--json"]).expect(0, &[]).json();
    assert!(reply["waited_seconds"].is_number(), "{reply}");
    assert_eq!(replica.metric("quotaline_wait_seconds_count", &[]).await, 2.0);

    let replica = Replica::start(HOURLY);
    replica.check("api", &[]).await;
    run(&replica, &["check", "api", "--wait", "30m"]).expect(1, &["denied, retry in"]);
}
