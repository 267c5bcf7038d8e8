//! The bounded table, its sweep, and counters saved across a restart.

use quotaline_core::{Amount, Basis, Charge, Limit, Namespace, Span};
use quotaline_engine::{Engine, SavedCounter, Settings};

use crate::{TestStore, burst, clock, decide, hourly, pass_ms, sliding};

fn room_for(max_counters: usize) -> Settings {
    Settings { max_counters, ..Settings::default() }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_frees_neither_a_spent_counter_nor_a_well_used_one() {
    let engine = Engine::local(room_for(100), clock());
    let (spent, used) = (hourly("spent", 5), hourly("used", 5));
    assert_eq!((burst(&engine, &[&spent], 5).await, burst(&engine, &[&used], 3).await), (5, 3));
    for number in 0..5000 {
        assert!(decide(&engine, &[&hourly(&number.to_string(), 5)]).await.allowed);
    }
    let stats = engine.stats();
    assert!(stats.counters <= 100 && stats.evicted >= 4900, "{stats:?}");
    assert_eq!((burst(&engine, &[&spent], 5).await, burst(&engine, &[&used], 5).await), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_table_of_spent_counters_refuses_new_ones_until_some_expire() {
    let engine = Engine::local(room_for(10), clock());
    for number in 0..10 {
        assert!(decide(&engine, &[&sliding(&number.to_string(), 1, Span::SECOND)]).await.allowed);
    }
    let verdict = decide(&engine, &[&hourly("new", 1)]).await;
    assert_eq!((verdict.allowed, verdict.basis, engine.stats().refused), (false, Basis::Degraded, 1));
    tokio::time::sleep(verdict.retry_after.unwrap().into()).await;
    assert!(decide(&engine, &[&hourly("new", 1)]).await.allowed);
}

#[tokio::test(start_paused = true)]
async fn copies_of_spent_shared_counters_make_way_while_the_store_is_up() {
    let engine = Engine::shared(room_for(10), clock(), TestStore::new(false));
    for allowed in [true, false] {
        for number in 0..100 {
            let verdict = decide(&engine, &[&hourly(&number.to_string(), 1)]).await;
            assert_eq!((verdict.allowed, verdict.basis), (allowed, Basis::Exact));
        }
    }
    assert!(engine.stats().counters <= 10);
}

#[tokio::test(start_paused = true)]
async fn idle_counters_leave_by_themselves() {
    let engine = Engine::local(Settings::default(), clock());
    decide(&engine, &[&sliding("brief", 5, Span::SECOND), &hourly("lasting", 5)]).await;
    assert_eq!(engine.stats().counters, 2);
    pass_ms(12_000).await;
    assert_eq!(engine.stats().counters, 1);
}

#[tokio::test(start_paused = true)]
async fn counters_of_an_hour_or_more_carry_over_to_a_new_engine() {
    let limit = Limit::token_bucket(0.5, Span::DAY, Amount::new(5));
    let bucket = Charge::new(Namespace::new([]).counter([]), limit, Amount::ONE);
    let charges = [&hourly("window", 5), &bucket, &sliding("brief", 5, Span::MINUTE)];
    let old = Engine::local(Settings::default(), clock());
    assert_eq!(burst(&old, &charges, 3).await, 3);
    assert_eq!(old.durable_changes(), 6);
    let mut bytes = Vec::new();
    old.durable_counters().for_each(|saved| saved.encode(&mut bytes));

    let (new, mut input) = (Engine::local(Settings::default(), clock()), &bytes[..]);
    std::iter::from_fn(|| SavedCounter::decode(&mut input)).for_each(|saved| new.restore(saved));
    assert!(input.is_empty());
    for (charge, left) in charges.into_iter().zip([2, 2, 5]) {
        assert_eq!(burst(&new, &[charge], 9).await, left);
    }
}
