//! A store that is down or slow, and the activation gate.

use std::time::Duration;

use quotaline_core::{Amount, Basis, Charge, OnStoreFailure, Span};
use quotaline_engine::CallOptions;
use tokio::time::Instant;

use crate::{TestStore, batches, burst, decide, hourly, pass_ms, sliding};

#[tokio::test(start_paused = true)]
async fn each_fallback_goes_on_from_the_last_known_usage_and_is_written_back() {
    use OnStoreFailure::{Allow, Deny, Local, Split};
    for (on_store_failure, admitted) in [(Local, 90), (Split, 30), (Allow, 200), (Deny, 0)] {
        let store = TestStore::new(false);
        let replicas = [store.replica().await, store.replica().await, store.replica().await];
        replicas.iter().for_each(|replica| replica.count_replicas(true));
        let engine = &replicas[0];
        let open = Charge { on_store_failure, ..hourly("open", 100) };
        let spent = Charge { on_store_failure, ..hourly("spent", 3) };
        assert_eq!((burst(engine, &[&open], 10).await, burst(engine, &[&spent], 3).await), (10, 3));
        pass_ms(2000).await;

        *store.reply_ms.lock() = None;
        assert_eq!(burst(engine, &[&open], 200).await, admitted, "{on_store_failure:?}");
        let verdict = decide(engine, &[&spent]).await;
        assert_eq!((verdict.allowed, verdict.basis), (false, Basis::Degraded), "{on_store_failure:?}");

        pass_ms(5000).await;
        *store.reply_ms.lock() = Some(1);
        pass_ms(1200).await;
        assert_eq!(store.used(&open), 10 + admitted as u64, "{on_store_failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_split_share_is_rounded_down_but_not_to_nothing() {
    let store = TestStore::new(false);
    let replicas = [store.replica().await, store.replica().await, store.replica().await];
    replicas.iter().for_each(|replica| replica.count_replicas(true));
    pass_ms(2000).await;
    *store.reply_ms.lock() = None;
    for (capacity, share) in [(0, 0), (1, 1), (5, 1), (6, 2), (8, 2)] {
        let charge =
            Charge { on_store_failure: OnStoreFailure::Split, ..hourly(&capacity.to_string(), capacity) };
        assert_eq!(burst(&replicas[0], &[&charge], 10).await, share, "of {capacity}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_what_still_counts_is_written_back() {
    let store = TestStore::new(false);
    *store.reply_ms.lock() = None;
    let (engine, charge) = (store.replica().await, sliding("a", 100, Span::from_secs(10)));
    for _ in 0..10 {
        pass_ms(6000).await;
        assert_eq!(burst(&engine, &[&charge], 20).await, 20);
    }
    *store.reply_ms.lock() = Some(1);
    pass_ms(1200).await;
    assert_eq!(store.used(&charge), 40);
    pass_ms(3000).await;
    assert_eq!(store.used(&charge), 20, "each amount keeps its own expiry");
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_settles_the_account_of_a_call_answered_inside_its_deadline() {
    for (on_store_failure, allowed) in [(OnStoreFailure::Local, true), (OnStoreFailure::Deny, false)] {
        let store = TestStore::new(false);
        let (engine, charge) = (store.replica().await, Charge { on_store_failure, ..hourly("a", 10) });
        *store.reply_ms.lock() = Some(100);
        // The first call's claim is in flight at its deadline, and the second's is still queued.
        for _ in 0..2 {
            let deadline = Instant::now() + Duration::from_millis(20);
            let options = CallOptions { deadline: Some(deadline), gated: false };
            let verdict = engine.decide(std::slice::from_ref(&charge), options).await;
            assert!(Instant::now() < deadline);
            assert_eq!((verdict.allowed, verdict.basis), (allowed, Basis::Degraded));
        }
        pass_ms(1000).await;
        assert_eq!(store.used(&charge), if allowed { 2 } else { 0 });
        assert_eq!(engine.stats().store.unwrap().failures, 0, "a caller's deadline is not the store's fault");
    }
}

#[tokio::test(start_paused = true)]
async fn giving_back_a_very_late_claim_frees_nothing_that_the_fallback_admitted() {
    let store = TestStore::new(false);
    let (engine, charge) = (store.replica().await, hourly("a", 10));
    assert_eq!(burst(&engine, &[&charge], 1).await, 1);
    *store.reply_ms.lock() = Some(2000);
    let five = Charge { amount: Amount::new(5), on_store_failure: OnStoreFailure::Deny, ..charge.clone() };
    assert!(!decide(&engine, &[&five]).await.allowed);
    *store.reply_ms.lock() = None;
    assert_eq!(burst(&engine, &[&charge], 20).await, 9);
    pass_ms(2000).await;
    assert_eq!(burst(&engine, &[&charge], 20).await, 0);
}

#[tokio::test(start_paused = true)]
async fn gated_calls_leave_the_store_alone_until_the_gate_opens() {
    let store = TestStore::new(false);
    let (engine, charge) = (store.replica().await, hourly("a", 5));
    let before = batches(&engine);
    for _ in 0..3 {
        let verdict =
            engine.decide(std::slice::from_ref(&charge), CallOptions { deadline: None, gated: true }).await;
        assert_eq!((verdict.allowed, verdict.basis), (true, Basis::Gated));
    }
    pass_ms(30_000).await;
    assert_eq!(batches(&engine), before);
    assert_eq!(burst(&engine, &[&charge], 9).await, 2);
    assert_eq!(store.used(&charge), 5);
}
