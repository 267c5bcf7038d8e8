//! The breaker, and what each `on_store_failure` admits.

use std::time::Duration;

use super::rig::*;
use crate::common::{Flood, Replica, Valkey, check_request, duration, eventually};

const MODES: &str = r#"
policy = [
    { domain = "local", name = "p", per = ["user"], limits = ["100/d"] },
    { domain = "split", name = "p", per = ["user"], limits = ["100/d"], on_store_failure = "split" },
    { domain = "allow", name = "p", per = ["user"], limits = ["100/d"], on_store_failure = "allow" },
    { domain = "deny", name = "p", per = ["user"], limits = ["100/d"], on_store_failure = "deny" },
]"#;

#[tokio::test]
async fn each_mode_goes_on_from_the_last_known_usage_and_is_written_back() {
    let valkey = Valkey::start();
    let replicas: [_; 3] = replicas(&format!("{MODES}\n[valkey]\nurl = '{}'\n{PATIENT}", valkey.url())).await;
    let admissions = [("local", 3 * 60), ("split", 60), ("allow", 600), ("deny", 0)];
    for (domain, _) in admissions {
        assert!(replicas[0].check_cost(domain, &[("user", "ann")], 40).await.allowed());
    }
    for replica in &replicas {
        eventually("a count of three", async || replica.metric("quotaline_store_replicas", &[]).await == 3.0)
            .await;
        for (domain, _) in admissions {
            assert_eq!(used(replica, domain, "ann").await, 40);
        }
    }

    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    for (domain, expected) in admissions {
        let mut allowed = 0;
        for replica in &replicas {
            let tally =
                Flood::on([replica]).run(200, move |_| check_request(domain, &[("user", "ann")])).await;
            assert_eq!((tally.errors, tally.allowed_degraded), (0, tally.allowed), "{domain}");
            allowed += tally.allowed;
        }
        assert_eq!(allowed, expected, "{domain}");
    }
    let refusal = replicas[0].check("deny", &[("user", "ann")]).await;
    assert!(refusal.degraded && duration(refusal.retry_after) == Duration::from_secs(1), "{refusal:?}");

    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    for replica in &replicas {
        eventually("the write-backs", async || replica.metric(WRITE_BACKS, &[]).await == 0.0).await;
    }
    for (domain, admitted) in admissions {
        eventually(domain, async || used(&replicas[0], domain, "ann").await == 40 + admitted).await;
    }
}

/// Makes a call that needs the store, and gives the number of script calls that it has refused by then.
async fn refusals_after_a_call(replica: &Replica, valkey: &Valkey) -> u64 {
    // A cost of 0 leaves nothing to write back, which would be a script call of its own.
    assert!(replica.check_cost("five", &[("user", &new_user())], 0).await.degraded);
    let errors: redis::InfoDict = valkey.run(&["INFO", "errorstats"]);
    errors.get::<String>("errorstat_OOM").unwrap().trim_start_matches("count=").parse().unwrap()
}

#[tokio::test]
async fn the_breaker_opens_at_its_threshold_and_then_leaves_the_store_alone() {
    let valkey = Valkey::start();
    let settings = format!("{PATIENT}\nfailure_threshold = 3\nopen_time = '1h'");
    let [replica] = replicas(&config(&valkey.url(), &settings)).await;
    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    for (refusals, open) in [(1, 0), (2, 0), (3, 1), (3, 1), (3, 1)] {
        assert_eq!(refusals_after_a_call(&replica, &valkey).await, refusals);
        breakers_open(&replica, open).await;
    }
    assert_eq!(replica.logs().matches("Valkey is not answering").count(), 1);
    assert_eq!(replica.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_half_open_breaker_sends_one_probe_and_no_caller_waits_for_it() {
    let valkey = Valkey::start();
    let settings = format!("{PATIENT}\nfailure_threshold = 1\nopen_time = '100ms'");
    let [replica] = replicas(&config(&valkey.url(), &settings)).await;
    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    refusals_after_a_call(&replica, &valkey).await;
    breakers_open(&replica, 1).await;

    // The server now keeps the next script waiting, and answers all else.
    valkey.run::<()>(&["CLIENT", "PAUSE", "120000", "WRITE"]);
    valkey.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    eventually("the probe", async || valkey.info("blocked_clients") == 1).await;
    let scripts = calls_of("evalsha", &valkey);
    let question = |_| quotaline_proto::v1::CheckLimitRequest {
        cost: Some(0),
        ..check_request("five", &[("user", &new_user())])
    };
    let tally = Flood::on([&replica]).run(500, question).await;
    assert_eq!((tally.errors, tally.degraded), (0, 500));

    valkey.run::<()>(&["CLIENT", "UNPAUSE"]);
    breakers_open(&replica, 0).await;
    assert_eq!(calls_of("evalsha", &valkey), scripts + 1);
}
