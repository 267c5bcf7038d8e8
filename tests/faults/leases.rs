//! Faults that strike while a replica holds a lease.

use std::time::Duration;

use super::rig::*;
use crate::common::{Flood, Replica, Signal, Valkey, check_request, eventually};

const LIMIT: u64 = 1_000_000_000;
const COST: u64 = LIMIT / 1000;

/// A user for whom a frozen replica holds part of a lease.
struct Held {
    user: String,
    admitted: u64,
    unspent: u64,
}

async fn freeze_with_a_lease(holder: &Replica, witness: &Replica) -> Held {
    let mut held = None;
    eventually("a lease to be out", async || {
        holder.signal(Signal::SIGCONT);
        let user = new_user();
        for _ in 0..20 {
            assert!(holder.check_cost("leased", &[("user", &user)], COST).await.allowed());
        }
        // A request for the next lease may be on its way, and must not arrive after the fault.
        used(holder, "leased", &user).await;
        holder.signal(Signal::SIGSTOP);
        tokio::time::sleep(Duration::from_millis(50)).await;
        let unspent = used(witness, "leased", &user).await - 20 * COST;
        held = Some(Held { user, admitted: 20 * COST, unspent });
        unspent > 0
    })
    .await;
    held.unwrap()
}

async fn scene() -> (Valkey, [Replica; 2]) {
    let valkey = Valkey::start();
    let replicas = replicas(&config(&valkey.url(), PATIENT)).await;
    (valkey, replicas)
}

#[tokio::test]
async fn a_killed_replica_strands_its_lease_and_no_more() {
    let (_valkey, [mut holder, other]) = scene().await;
    let Held { user, admitted, unspent } = freeze_with_a_lease(&holder, &other).await;
    holder.restart();

    let request = move |_| quotaline_proto::v1::CheckLimitRequest {
        cost: Some(COST),
        ..check_request("leased", &[("user", &user)])
    };
    let total = admitted + COST * Flood::on([&holder, &other]).run(3000, request).await.cleanly_allowed();
    assert!(total <= LIMIT - unspent, "{total} admitted, with {unspent} stranded");
    assert!(total >= (LIMIT - unspent) / 100 * 97, "{total} admitted, with {unspent} stranded");
}

#[tokio::test]
async fn sigterm_gives_the_lease_back() {
    let (_valkey, [mut holder, other]) = scene().await;
    let held = freeze_with_a_lease(&holder, &other).await;
    holder.signal(Signal::SIGTERM);
    holder.signal(Signal::SIGCONT);
    assert!(holder.wait_for_exit().success());
    assert_eq!(used(&other, "leased", &held.user).await, held.admitted);
}

async fn an_old_give_back_erases_no_new_usage(empty: impl FnOnce(&mut Valkey)) {
    let (mut valkey, [mut holder, other]) = scene().await;
    let held = freeze_with_a_lease(&holder, &other).await;
    empty(&mut valkey);
    // Long enough for both to check their connections first, so that nothing is lost on a dead one.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert!(other.check_cost("leased", &[("user", &held.user)], 500 * COST).await.allowed());

    let reads = calls_of("mget", &valkey);
    holder.signal(Signal::SIGCONT);
    eventually("the give-back", async || calls_of("mget", &valkey) > reads).await;
    assert!(holder.stop().success());
    assert_eq!(used(&other, "leased", &held.user).await, 500 * COST);
}

#[tokio::test]
async fn a_give_back_from_before_a_reset_erases_no_new_usage() {
    an_old_give_back_erases_no_new_usage(|valkey| valkey.run(&["FLUSHALL"])).await;
}

#[tokio::test]
async fn a_give_back_from_before_an_empty_restart_erases_no_new_usage() {
    an_old_give_back_erases_no_new_usage(Valkey::restart).await;
}

#[tokio::test]
async fn a_give_back_whose_reply_is_lost_is_not_sent_again() {
    let valkey = Valkey::start();
    let proxy = Proxy::to(&valkey);
    let mut holder: [_; 1] = replicas(&config(&proxy.url(), PATIENT)).await;
    let [other] = replicas(&config(&valkey.url(), PATIENT)).await;
    let mut struck = None;
    eventually("a give-back to run with its reply held", async || {
        let held = freeze_with_a_lease(&holder[0], &other).await;
        proxy.hold_replies();
        holder[0].signal(Signal::SIGCONT);
        tokio::time::sleep(Duration::from_millis(800)).await;
        let has_run = used(&other, "leased", &held.user).await < held.admitted + held.unspent;
        proxy.lose_replies();
        struck = Some(held);
        has_run
    })
    .await;

    let held = struck.unwrap();
    assert_counting_together(&holder).await;
    assert!(holder[0].stop().success());
    assert_eq!(used(&other, "leased", &held.user).await, held.admitted);
}
