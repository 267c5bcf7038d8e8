//! A cluster: in health, with a shard down, failing over and resharding.

use super::rig::*;
use crate::common::{Flood, Replica, check_request, eventually, wait_for};

fn on(cluster: &Cluster) -> String {
    config(&cluster.nodes[0].url(), &format!("mode = 'cluster'\n{PATIENT}"))
}

/// Spends the five of enough users to have some in every partition.
async fn spend_everywhere(replicas: &[Replica]) -> u64 {
    let request = |call| check_request("five", &[("user", &format!("everywhere-{}", call % 200))]);
    Flood::on(replicas).run(200 * 6, request).await.cleanly_allowed()
}

async fn spreads_batches_and_stacks(program: &str) {
    let cluster = Cluster::start(program);
    let stack = r#"policy = [
        { domain = "api", name = "site", limits = ["100/d"] },
        { domain = "api", name = "user", per = ["user"], limits = ["5/d"] },
        { domain = "five", name = "five", per = ["user"], limits = ["5/d"] },
    ]"#;
    let settings = format!("url = '{}'\nmode = 'cluster'\n{PATIENT}", cluster.nodes[1].url());
    let replicas: [_; 2] = replicas(&format!("{stack}\n[valkey]\n{settings}")).await;
    let shards = &cluster.nodes[..Cluster::SHARDS];

    let batch = |_| (0..500).map(|_| check_request("five", &[("user", &new_user())])).collect::<Vec<_>>();
    assert_eq!(Flood::on(&replicas).run(12, batch).await.cleanly_allowed(), 6000);
    for shard in shards {
        let keys: u64 = shard.run(&["DBSIZE"]);
        assert!((1600..2500).contains(&keys), "a shard has {keys} of 6,000 counters");
    }
    let scripts: u64 = shards.iter().map(|shard| calls_of("evalsha", shard)).sum();
    assert!(scripts < 1000, "{scripts} script calls for 6,000 claims");

    // Two thirds of the users lie on another shard than the site's counter.
    let from = |first: u64, users: u64| {
        move |call: u64| check_request("api", &[("user", &(first + call % users).to_string())])
    };
    assert_eq!(Flood::on(&replicas).run(1000, from(0, 10)).await.cleanly_allowed(), 50);
    assert_eq!(Flood::on(&replicas).run(60, from(10, 60)).await.cleanly_allowed(), 50);
    eventually("the refused users to have nothing used", async || {
        let mut by_users = 0;
        for user in 0..70 {
            let quota = replicas[0].quota("api", &[("user", &user.to_string())]).await;
            by_users += quota.limits.iter().find(|limit| limit.policy == "user").unwrap().used();
        }
        by_users == 100
    })
    .await;
}

#[tokio::test]
async fn a_valkey_cluster_spreads_batches_and_stacks() {
    spreads_batches_and_stacks(VALKEY).await;
}

#[tokio::test]
async fn a_redis_7_cluster_spreads_batches_and_stacks() {
    spreads_batches_and_stacks(REDIS_7).await;
}

#[tokio::test]
async fn with_one_shard_down_the_others_stay_exact() {
    let mut cluster = Cluster::start(VALKEY);
    let [first] = replicas(&on(&cluster)).await;
    let load = Load::start(std::slice::from_ref(&first)).await;
    cluster.kill(1);
    cluster.settle();
    // The second has never seen the shard alive.
    let replicas = [first, Replica::start(&on(&cluster))];
    for replica in &replicas {
        breakers_open(replica, 1).await;
    }

    let mut on_dead_shard = 0;
    for user in 0..96 {
        let request = move |_| check_request("five", &[("user", &user.to_string())]);
        let mut tallies = Vec::new();
        for replica in &replicas {
            tallies.push(Flood::on([replica]).connections(1).run(8, request).await);
        }
        let seen = [0, 1].map(|it| (tallies[it].errors, tallies[it].allowed, tallies[it].degraded));
        on_dead_shard += u32::from(seen == [(0, 5, 8); 2]);
        assert!(seen == [(0, 5, 8); 2] || seen == [(0, 5, 0), (0, 0, 0)], "user {user}: {seen:?}");
    }
    assert!((20..52).contains(&on_dead_shard), "{on_dead_shard} of 96 users were on one shard of three");

    cluster.nodes[1].restart();
    cluster.settle();
    assert_counting_together(&replicas).await;
    load.stop().await;
}

#[tokio::test]
async fn a_dead_primary_is_replaced_though_it_was_the_only_seed() {
    let mut cluster = Cluster::start(VALKEY);
    let replicas: [_; 2] = replicas(&(on(&cluster) + "failure_threshold = 1")).await;
    let load = Load::start(&replicas).await;
    assert_eq!(spend_everywhere(&replicas).await, 1000);
    wait_for_copy(&cluster.nodes[0], &cluster.nodes[Cluster::STANDBY]);

    cluster.kill(0);
    wait_for("all to know of the promotion", || {
        cluster.nodes[1..].iter().all(|node| !says(node, &["CLUSTER", "NODES"], "slave")).then_some(())
    });
    cluster.settle();
    let failures = replicas[0].metric(STORE_FAILURES, &[]).await;
    assert_counting_together(&replicas).await;
    let further = replicas[0].metric(STORE_FAILURES, &[]).await - failures;
    assert!(further <= 1.0, "{further} probes failed, though the next should bring back the whole shard");

    assert_eq!(spend_everywhere(&replicas).await, 0);
    let admitted = load.stop().await;
    assert!(admitted.exact.degraded > 0);
    admitted.assert_counted(&replicas[0], 2 * admitted.in_flight).await;
}

#[tokio::test]
async fn a_planned_failover_and_an_atomic_move_of_slots_go_unnoticed() {
    let cluster = Cluster::start(VALKEY);
    let replicas: [_; 2] = replicas(&on(&cluster)).await;
    let load = Load::start(&replicas).await;
    assert_eq!(spend_everywhere(&replicas).await, 1000);

    cluster.nodes[Cluster::STANDBY].run::<()>(&["CLUSTER", "FAILOVER"]);
    wait_for_copy(&cluster.nodes[Cluster::STANDBY], &cluster.nodes[0]);
    load.go_on().await;
    cluster.nodes[1].run::<()>(&[
        "CLUSTER",
        "MIGRATESLOTS",
        "SLOTSRANGE",
        "5461",
        "10000",
        "NODE",
        &cluster.id(2),
    ]);
    wait_for("the slots to move", || (cluster.slots_in_use(1).len() == 1).then_some(()));
    load.go_on().await;

    assert_eq!(spend_everywhere(&replicas).await, 0);
    let admitted = load.stop().await;
    admitted.assert_none_degraded();
    admitted.assert_counted(&replicas[0], 0).await;
}

#[tokio::test]
async fn slots_that_move_key_by_key_lose_nothing() {
    let cluster = Cluster::start(REDIS_7);
    let replicas: [_; 2] = replicas(&on(&cluster)).await;
    let load = Load::start(&replicas).await;
    assert_eq!(spend_everywhere(&replicas).await, 1000);

    for slot in &cluster.slots_in_use(1)[..3] {
        cluster.begin_move(slot, 1, 2);
        load.go_on().await;
        cluster.finish_move(slot, 1, 2);
    }
    assert_counting_together(&replicas).await;

    assert_eq!(spend_everywhere(&replicas).await, 0);
    load.stop().await.assert_counted(&replicas[0], 0).await;
}

#[tokio::test]
async fn one_slot_that_is_stuck_in_a_move_leaves_the_rest_of_its_shard_exact() {
    let cluster = Cluster::start(REDIS_7);
    let replicas: [_; 1] = replicas(&on(&cluster)).await;
    assert_eq!(spend_everywhere(&replicas).await, 1000);
    cluster.begin_move(&cluster.slots_in_use(1)[0], 1, 2);

    let mut moving = Vec::new();
    for user in (0..100).map(|user| user.to_string()) {
        let answer = replicas[0].check("five", &[("user", &user)]).await;
        moving.extend(answer.degraded.then_some(user));
        // The failing write-backs of the moving slot are then all that its shard is sent.
        if answer.degraded && moving.len() == 1 {
            eventually("failures", async || replicas[0].metric(STORE_FAILURES, &[]).await > 6.0).await;
        }
    }
    assert!((1..16).contains(&moving.len()), "{moving:?} of 100 users, where a sixteenth are in the slot");
    assert!(!replicas[0].logs().contains("Valkey is not answering"), "a breaker opened");
}

#[tokio::test]
async fn a_cluster_that_is_taken_for_one_node_is_named_as_such() {
    let cluster = Cluster::start(VALKEY);
    for node in &cluster.nodes[..2] {
        let replicas = [Replica::start(&config(&node.url(), PATIENT))];
        let load = Load::start(&replicas).await;
        replicas[0].wait_for_log(r#"set valkey.mode = "cluster""#);
        load.stop().await;
    }
}
