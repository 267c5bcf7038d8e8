//! A primary that is replaced: by sentinels, or behind one address.

use super::rig::*;
use crate::common::{Replica, Valkey, eventually};

async fn spend_and_replicate(replica: &Replica, pair: &Pair) {
    assert_eq!(replica.count_allowed("five", &[("user", "ann")], 6).await, 5);
    wait_for_copy(&pair.primary, &pair.standby);
}

async fn sentinels_replace_a_dead_primary(program: &str) {
    let mut pair = Pair::start(program);
    let mut sentinels = [(); 3].map(|()| Sentinel::start(program, pair.primary.port(), 2, &[]));
    let settings = Sentinel::settings(&sentinels[1..]) + PATIENT;
    let replicas: [_; 2] = replicas(&config(&sentinels[0].server.url(), &settings)).await;
    for sentinel in &sentinels {
        sentinel.wait_until("num-other-sentinels", 2);
        sentinel.wait_until("num-slaves", 1);
    }
    let load = Load::start(&replicas).await;
    spend_and_replicate(&replicas[0], &pair).await;

    sentinels[0].server.kill();
    pair.primary.kill();
    sentinels[1..].iter().for_each(Sentinel::lose_patience);
    sentinels[1].wait_until("port", pair.standby.port().number());
    assert_counting_together(&replicas).await;

    assert_eq!(replicas[1].count_allowed("five", &[("user", "ann")], 5).await, 0);
    let admitted = load.stop().await;
    assert!(admitted.exact.degraded > 0);
    // One batch of each replica is in doubt, and the one before it may not have been replicated.
    admitted.assert_counted(&replicas[0], 2 * admitted.in_flight).await;
}

#[tokio::test]
async fn valkey_sentinels_replace_a_dead_primary() {
    sentinels_replace_a_dead_primary(VALKEY).await;
}

#[tokio::test]
async fn redis_7_sentinels_replace_a_dead_primary() {
    sentinels_replace_a_dead_primary(REDIS_7).await;
}

/// Waits until a replica's new counters go to that server.
async fn counts_on(valkey: &Valkey, replica: &Replica) {
    eventually("the replica to change servers", async || {
        let before = calls_of("mget", valkey);
        replica.check("five", &[("user", &new_user())]).await;
        calls_of("mget", valkey) > before
    })
    .await;
}

#[tokio::test]
async fn a_sentinel_that_missed_the_failover_is_not_followed() {
    let pair = Pair::start(VALKEY);
    // As the far side of a partition would have it: a sentinel whose primary still takes writes.
    let outdated_primary = Valkey::start();
    let [outdated, current] = [&outdated_primary, &pair.primary].map(|it| Sentinel::watching(it.port()));
    current.fail_over();
    current.wait_until("port", pair.standby.port().number());

    let settings = Sentinel::settings([&current]) + PATIENT;
    let [replica] = replicas(&config(&outdated.server.url(), &settings)).await;
    counts_on(&pair.standby, &replica).await;
    let (strays, questions) =
        (calls_of("mget", &outdated_primary), outdated.server.info("total_commands_processed"));
    let replicas = [replica];
    let load = Load::start(&replicas).await;
    for _ in 0..4 {
        load.go_on().await;
    }
    load.stop().await.assert_none_degraded();
    assert!(outdated.server.info("total_commands_processed") > questions + 2, "it was asked meanwhile");
    assert_eq!(calls_of("mget", &outdated_primary), strays);
}

#[tokio::test]
async fn a_planned_failover_is_followed_while_the_old_primary_still_takes_writes() {
    let pair = Pair::start(VALKEY);
    let sentinel = Sentinel::watching(pair.primary.port());
    let replicas: [_; 2] =
        replicas(&config(&sentinel.server.url(), &(Sentinel::settings([]) + PATIENT))).await;
    spend_and_replicate(&replicas[0], &pair).await;
    // This keeps the sentinel from demoting it, so no error can tell the replicas.
    pair.primary.run::<()>(&["ACL", "SETUSER", "default", "-replicaof", "-slaveof"]);

    sentinel.fail_over();
    for replica in &replicas {
        counts_on(&pair.standby, replica).await;
    }
    assert!(says(&pair.primary, &["INFO", "replication"], "role:master"));
    assert_counting_together(&replicas).await;
    assert_eq!(used(&replicas[1], "five", "ann").await, 5);
    assert_eq!(replicas[0].metric(STORE_FAILURES, &[]).await, 0.0);
}

#[tokio::test]
async fn a_primary_is_demoted_behind_the_same_address() {
    let pair = Pair::start(VALKEY);
    let address = Proxy::to(&pair.primary);
    let replicas: [_; 2] = replicas(&config(&address.url(), PATIENT)).await;
    let load = Load::start(&replicas).await;
    spend_and_replicate(&replicas[0], &pair).await;

    // The two swap roles with no write lost, and for a while the address leads to the wrong one.
    pair.primary.run::<()>(&["FAILOVER"]);
    for replica in &replicas {
        breakers_open(replica, 1).await;
    }
    load.go_on().await;
    address.point_at(&pair.standby);
    assert_counting_together(&replicas).await;

    assert_eq!(replicas[1].count_allowed("five", &[("user", "ann")], 5).await, 0);
    load.stop().await.assert_counted(&replicas[0], 0).await;
}
