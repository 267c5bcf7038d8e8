//! Wall clocks that are wrong or that step.

use std::time::{Duration, SystemTime};

use super::rig::*;
use crate::common::{Flood, HOUR, Replica, check_request, duration, eventually};

const ALGORITHMS: [&str; 3] = ["sliding-window", "fixed-window", "token-bucket"];
const AN_HOUR: i64 = 3600;

/// Five an hour, in a domain for each algorithm.
fn hourly(settings: &str) -> String {
    let policy = |algorithm| {
        format!(
            "[[policy]]\ndomain = '{algorithm}'\nname = 'p'\nper = ['user']\n\
             limits = [{{ rate = '5/h', algorithm = '{algorithm}' }}]\n"
        )
    };
    ALGORITHMS.map(policy).concat() + settings
}

fn on_store(url: &str) -> String {
    hourly(&format!("[valkey]\nurl = '{url}'\n{PATIENT}"))
}

/// The offset that puts a clock at ten past an hour, far from the edge of a fixed window.
fn to_ten_past() -> i64 {
    600 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 % AN_HOUR
}

async fn flood(replicas: &[Replica], domain: &'static str) -> u64 {
    Flood::on(replicas).run(100, move |_| check_request(domain, &[("user", "ann")])).await.cleanly_allowed()
}

async fn wait_told(replica: &Replica, domain: &str) -> Duration {
    duration(replica.check(domain, &[("user", "ann")]).await.retry_after)
}

/// The hour in the `Date` header, which shows that the fake clock is in force.
async fn hour_of(replica: &Replica) -> String {
    replica.get("/healthz").await.header("date").unwrap().split(':').next().unwrap().to_owned()
}

#[tokio::test]
async fn replicas_hours_apart_or_stepping_count_on_the_stores_clock() {
    let store_clock = FakeClock::ahead_by(to_ten_past());
    let valkey = store_clock.valkey();
    let clocks = [-AN_HOUR, AN_HOUR].map(FakeClock::ahead_by);
    let replicas = clocks.each_ref().map(|clock| clock.replica(&on_store(&valkey.url())));
    assert_ne!(hour_of(&replicas[0]).await, hour_of(&replicas[1]).await);

    for (step, allowed) in [(0, 5), (48 * AN_HOUR, 0), (-48 * AN_HOUR, 0)] {
        clocks[0].set_ahead_by(step - AN_HOUR);
        clocks[1].set_ahead_by(AN_HOUR - step);
        for domain in ALGORITHMS {
            assert_eq!(flood(&replicas, domain).await, allowed, "{domain}");
            let waits = [wait_told(&replicas[0], domain).await, wait_told(&replicas[1], domain).await];
            assert!(waits[0] <= HOUR && waits[0].abs_diff(waits[1]) < HOUR / 60, "{domain}: {waits:?}");
        }
    }

    // In an outage each goes by the store's time as it last saw it.
    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    tokio::time::sleep(Duration::from_millis(150)).await;
    for (replica, domain) in replicas.iter().flat_map(|it| ALGORITHMS.map(|domain| (it, domain))) {
        let answer = replica.check(domain, &[("user", "ann")]).await;
        assert!(answer.degraded && !answer.allowed() && duration(answer.retry_after) <= HOUR, "{answer:?}");
    }
}

#[tokio::test]
async fn local_counters_ignore_a_clock_that_steps() {
    let clock = FakeClock::ahead_by(to_ten_past());
    let replicas = [clock.replica(&hourly(""))];
    for (step, allowed) in [(0, 5), (48 * AN_HOUR, 0), (-48 * AN_HOUR, 0)] {
        clock.set_ahead_by(to_ten_past() + step);
        for domain in ALGORITHMS {
            assert_eq!(flood(&replicas, domain).await, allowed, "{domain}");
            assert!(wait_told(&replicas[0], domain).await <= HOUR, "{domain}");
        }
    }
}

#[tokio::test]
async fn a_store_whose_clock_steps_back_gives_no_extra_quota_and_locks_nobody_out() {
    for domain in ALGORITHMS {
        let start = to_ten_past();
        let clock = FakeClock::ahead_by(start);
        let valkey = clock.valkey();
        let replicas: [_; 2] = replicas(&on_store(&valkey.url())).await;
        assert_eq!(flood(&replicas, domain).await, 5, "{domain}");

        let stepped = start - 24 * AN_HOUR;
        clock.set_ahead_by(stepped);
        assert_eq!(used(&replicas[0], domain, "ann").await, 5, "{domain}");
        assert_eq!(flood(&replicas, domain).await, 0, "{domain}");
        let wait = wait_told(&replicas[0], domain).await;
        assert!(wait <= 2 * HOUR, "{domain} locks out for {wait:?}");

        clock.set_ahead_by(stepped + wait.as_secs() as i64 + 1);
        eventually("the wait to have cleared it", async || {
            replicas[1].check(domain, &[("user", "ann")]).await.allowed()
        })
        .await;
    }
}
