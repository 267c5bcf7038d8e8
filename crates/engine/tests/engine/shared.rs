//! Claims, batches, leases and remembered denials against a healthy store.

use quotaline_core::{Amount, Charge, Effect, Scope, Span};
use quotaline_engine::CallOptions;

use crate::{TestStore, batches, burst, decide, hourly, pass_ms, sliding};

#[tokio::test(start_paused = true)]
async fn a_users_flood_holds_none_of_the_sites_limit_wherever_the_two_are_counted() {
    use Scope::{Local, Shared};
    for partitioned in [false, true] {
        for (site_scope, user_scope) in [(Shared, Shared), (Local, Shared), (Shared, Local), (Local, Local)] {
            let engine = TestStore::new(partitioned).replica().await;
            let site = Charge { scope: site_scope, ..hourly("site", 100) };
            let user = Charge { scope: user_scope, ..hourly("user", 5) };
            assert_ne!(site.key.partition(), user.key.partition());
            let (flood, others) = ([&site, &user], [&site]);
            let admitted = tokio::join!(burst(&engine, &flood, 200), burst(&engine, &others, 95));
            assert_eq!(
                admitted,
                (5, 95),
                "site {site_scope:?}, user {user_scope:?}, partitioned {partitioned}"
            );
            assert_eq!(burst(&engine, &others, 1).await, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_taken_goes_back_when_a_wider_limit_refuses() {
    for user_scope in [Scope::Local, Scope::Shared] {
        let store = TestStore::new(true);
        let (site, user) = (hourly("site", 10), Charge { scope: user_scope, ..hourly("user", 5) });
        assert_eq!(burst(&store.replica().await, &[&site], 10).await, 10);

        let engine = store.replica().await;
        let verdict = decide(&engine, &[&site, &user]).await;
        assert_eq!((verdict.allowed, verdict.standings[1].remaining), (false, Amount::new(5)));
        assert_eq!(burst(&engine, &[&user], 9).await, 5);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_arrive_together_share_batches_of_a_bounded_size() {
    let engine = TestStore::new(false).replica().await;
    let before = batches(&engine);
    assert_eq!(burst(&engine, &[&hourly("a", 1000)], 1000).await, 1000);
    assert_eq!(batches(&engine) - before, 7, "256, 256, 244, 122, 61, 32 and 29");
}

#[tokio::test(start_paused = true)]
async fn a_denial_is_remembered_for_100_ms_and_a_cheaper_call_still_passes() {
    let store = TestStore::new(false);
    let (engine, other) = (store.replica().await, store.replica().await);
    let three = Charge { amount: Amount::new(3), ..hourly("a", 5) };
    assert_eq!(burst(&engine, &[&three], 2).await, 1);
    let before = batches(&engine);
    assert_eq!(burst(&engine, &[&three], 500).await, 0);
    assert_eq!(batches(&engine), before);
    assert!(decide(&engine, &[&hourly("a", 5)]).await.allowed);

    decide(&other, &[&Charge { effect: Effect::Refund, ..three.clone() }]).await;
    pass_ms(100).await;
    assert!(decide(&engine, &[&three]).await.allowed);
}

#[tokio::test(start_paused = true)]
async fn an_incurred_cost_is_recorded_in_every_limit_though_the_call_is_denied() {
    let store = TestStore::new(true);
    let engine = store.replica().await;
    let incurred = |charge| Charge { effect: Effect::Incurred, amount: Amount::new(80), ..charge };
    let (narrow, wide, plain) = (incurred(hourly("a", 100)), incurred(hourly("b", 1000)), hourly("c", 10));
    for allowed in [true, false, false] {
        assert_eq!(decide(&engine, &[&narrow, &wide, &plain]).await.allowed, allowed);
    }
    pass_ms(10).await;
    assert_eq!([&narrow, &wide, &plain].map(|charge| store.used(charge)), [240, 240, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_counter_runs_on_leases_and_returns_what_it_does_not_use() {
    for shuts_down in [false, true] {
        let store = TestStore::new(false);
        let (engine, busy) = (store.replica().await, sliding("busy", 1_000_000, Span::MINUTE));
        for _ in 0..2000 {
            assert_eq!(burst(&engine, &[&busy], 5).await, 5);
            pass_ms(5).await;
        }
        assert!(batches(&engine) < 70, "{} batches in ten seconds", batches(&engine));
        assert!(store.used(&busy) > 10_000, "a lease is out");
        let read = engine.read(std::slice::from_ref(&busy), CallOptions::default()).await;
        assert_eq!(read.standings[0].used, Amount::new(10_000), "a replica's own lease is not usage");

        if shuts_down {
            engine.shutdown().await
        } else {
            pass_ms(600).await
        }
        assert_eq!(store.used(&busy), 10_000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lowered_limit_is_not_served_from_the_old_lease() {
    let store = TestStore::new(false);
    let (engine, generous) = (store.replica().await, hourly("a", 1_000_000));
    for _ in 0..100 {
        burst(&engine, &[&generous], 5).await;
    }
    assert!(store.used(&generous) > 510, "a lease is out");
    let strict = hourly("a", 510);
    let at_once = burst(&engine, &[&strict], 50).await;
    pass_ms(5).await;
    assert_eq!(at_once + burst(&engine, &[&strict], 50).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_read_shows_every_limit_and_takes_nothing() {
    let store = TestStore::new(true);
    let charges = [hourly("site", 10), hourly("user", 2)];
    assert_eq!(burst(&store.replica().await, &[&charges[0], &charges[1]], 3).await, 2);
    let read = store.replica().await.read(&charges, CallOptions::default()).await;
    let seen: Vec<_> = read.standings.iter().map(|it| (it.used.get(), it.exceeded, it.current)).collect();
    assert_eq!(seen, [(2, false, true), (2, true, true)]);
    assert_eq!(store.used(&charges[0]), 2);
}
