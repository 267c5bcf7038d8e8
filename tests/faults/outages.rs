//! One store that is killed, paused, slowed, full or flushed.

use std::time::{Duration, Instant};

use quotaline_proto::v1::rate_limiter_service_client::RateLimiterServiceClient;

use super::rig::*;
use crate::common::{Flood, Replica, Valkey, check_request};

/// Spends a user's five through each replica in turn, so that all have seen the counter spent.
async fn spend(replicas: &[Replica]) -> String {
    loop {
        let (user, mut answers) = (new_user(), Vec::new());
        for replica in replicas.iter().cycle().take(5 + replicas.len()) {
            answers.push(replica.check("five", &[("user", &user)]).await);
        }
        if answers.iter().all(|answer| !answer.degraded) {
            return user;
        }
    }
}

/// While the store is out, a spent user stays spent, and a new one gets the limit from each replica.
async fn assert_each_replica_limits(replicas: &[Replica], spent: &str) {
    for replica in replicas {
        breakers_open(replica, 1).await;
    }
    for (user, allowed) in [(spent.to_owned(), 0), (new_user(), 5 * replicas.len() as u64)] {
        let tally = Flood::on(replicas).run(400, move |_| check_request("five", &[("user", &user)])).await;
        assert_eq!((tally.errors, tally.allowed, tally.allowed_degraded), (0, allowed, allowed));
    }
}

async fn killed_and_restarted_empty(program: &str) {
    let mut valkey = Valkey::start_program(program, &[]);
    let replicas: [_; 2] = replicas(&config(&valkey.url(), PATIENT)).await;
    let (load, spent) = (Load::start(&replicas).await, spend(&replicas).await);

    valkey.kill();
    assert_each_replica_limits(&replicas, &spent).await;
    let during = Load::start(&replicas).await;
    valkey.restart();
    assert_counting_together(&replicas).await;

    load.stop().await;
    during.stop().await.assert_counted(&replicas[0], 0).await;
    let again = replicas[0].count_allowed("five", &[("user", &spent)], 9).await;
    assert_eq!(again, 5, "what the store has lost is given once more, and only once");
}

#[tokio::test]
async fn valkey_killed_and_restarted_empty() {
    killed_and_restarted_empty(VALKEY).await;
}

#[tokio::test]
async fn redis_7_killed_and_restarted_empty() {
    killed_and_restarted_empty(REDIS_7).await;
}

#[tokio::test]
async fn killed_and_restarted_with_its_data() {
    let mut valkey = Valkey::start_with(&["--appendonly", "yes", "--appendfsync", "no"]);
    let replicas: [_; 2] = replicas(&config(&valkey.url(), PATIENT)).await;
    let (load, spent) = (Load::start(&replicas).await, spend(&replicas).await);

    valkey.kill();
    assert_each_replica_limits(&replicas, &spent).await;
    valkey.restart();
    assert_counting_together(&replicas).await;

    let admitted = load.stop().await;
    admitted.assert_counted(&replicas[0], admitted.in_flight).await;
    assert_eq!(used(&replicas[0], "five", &spent).await, 5);
}

#[tokio::test]
async fn paused_with_its_sockets_open() {
    let valkey = Valkey::start();
    let replicas: [_; 2] = replicas(&config(&valkey.url(), IMPATIENT)).await;
    let (load, spent) = (Load::start(&replicas).await, spend(&replicas).await);

    valkey.pause();
    assert_each_replica_limits(&replicas, &spent).await;
    load.go_on().await;
    valkey.resume();
    assert_counting_together(&replicas).await;

    load.stop().await.assert_counted(&replicas[0], 0).await;
}

#[tokio::test]
async fn slowed_past_the_timeout() {
    let valkey = Valkey::start();
    let proxy = Proxy::to(&valkey);
    let replicas: [_; 2] = replicas(&config(&proxy.url(), IMPATIENT)).await;
    let (load, spent) = (Load::start(&replicas).await, spend(&replicas).await);

    proxy.delay_replies(Duration::from_millis(1200));
    assert_each_replica_limits(&replicas, &spent).await;
    proxy.delay_replies(Duration::ZERO);
    assert_counting_together(&replicas).await;

    load.stop().await.assert_counted(&replicas[0], 0).await;
}

#[tokio::test]
async fn a_distant_store_is_used_if_the_timeouts_allow_for_it() {
    let valkey = Valkey::start();
    let proxy = Proxy::to(&valkey);
    proxy.delay_replies(Duration::from_millis(1100));
    let replicas: [_; 2] = replicas(&config(&proxy.url(), PATIENT)).await;
    let tally = Flood::on(&replicas).run(32, |_| check_request("five", &[("user", "ann")])).await;
    assert_eq!(tally.cleanly_allowed(), 5);
}

#[tokio::test]
async fn out_of_memory() {
    let valkey = Valkey::start();
    let replicas: [_; 2] = replicas(&config(&valkey.url(), PATIENT)).await;
    let (load, spent) = (Load::start(&replicas).await, spend(&replicas).await);

    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_each_replica_limits(&replicas, &spent).await;
    replicas[0].wait_for_log("OOM");
    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    assert_counting_together(&replicas).await;

    load.stop().await.assert_counted(&replicas[0], 0).await;
}

#[tokio::test]
async fn flushed_scripts_go_unnoticed() {
    let valkey = Valkey::start();
    let replicas: [_; 2] = replicas(&config(&valkey.url(), PATIENT)).await;
    let load = Load::start(&replicas).await;
    for _ in 0..3 {
        valkey.run::<()>(&["SCRIPT", "FLUSH"]);
        load.go_on().await;
    }
    let admitted = load.stop().await;
    admitted.assert_none_degraded();
    admitted.assert_counted(&replicas[0], 0).await;
}

#[tokio::test]
async fn a_connection_that_the_store_closed_while_idle_goes_unnoticed() {
    let valkey = Valkey::start();
    let [replica] = replicas(&config(&valkey.url(), PATIENT)).await;
    assert_eq!(replica.count_allowed("five", &[("user", "ann")], 2).await, 2);
    assert_eq!(valkey.run::<u64>(&["CLIENT", "KILL", "TYPE", "normal"]), 1);
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let answer = replica.check("five", &[("user", "ann")]).await;
    assert_eq!((answer.degraded, answer.remaining()), (false, 2));
}

#[tokio::test]
async fn starts_with_the_store_down_says_so_and_connects_by_itself() {
    let mut valkey = Valkey::start();
    valkey.kill();
    let replicas = [(); 2].map(|()| Replica::start(&config(&valkey.url(), PATIENT)));
    let warning = replicas[0].wait_for_log("Valkey is not answering");
    assert!(warning.contains(&valkey.port().to_string()) && warning.contains("refused"), "{warning}");
    assert_eq!(replicas[0].get("/readyz").await.status, 200);
    let load = Load::start(&replicas).await;

    valkey.restart();
    assert_counting_together(&replicas).await;
    replicas[0].wait_for_log("shared counting has resumed");
    load.stop().await.assert_counted(&replicas[0], 0).await;
}

#[tokio::test]
async fn a_callers_deadline_beats_the_store_timeout() {
    let valkey = Valkey::start();
    let [replica] = replicas(&config(&valkey.url(), PATIENT)).await;
    // Unlike tonic's channel, this client sends the deadline without enforcing it, so no race is run.
    let http = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new())
        .http2_only(true)
        .build_http();
    let origin = format!("http://{}", replica.grpc()).parse().unwrap();
    let mut client = RateLimiterServiceClient::with_origin(http, origin);

    valkey.pause();
    let (start, mut allowed) = (Instant::now(), 0);
    for _ in 0..8 {
        let mut request = tonic::Request::new(check_request("five", &[("user", "ann")]));
        request.set_timeout(Duration::from_millis(20));
        let answer = client.check_limit(request).await.unwrap().into_inner();
        assert!(answer.degraded);
        allowed += u64::from(answer.allowed());
    }
    assert_eq!(allowed, 5);
    assert!(start.elapsed() < Duration::from_secs(25), "the calls waited for the store's 30 s");
    assert_eq!(replica.metric(STORE_FAILURES, &[]).await, 0.0, "callers' deadlines do not count against it");

    valkey.resume();
    crate::common::eventually("the write-back", async || used(&replica, "five", "ann").await == 5).await;
}
