//! Holds, their tickets, and limits on calls in flight.

use futures_util::future::join_all;
use quotaline_core::{Amount, Charge, Limit, Namespace, Span};
use quotaline_engine::{CallOptions, Claimant, Engine, Hold, Settings, SettleError, Settled, Terms, Ticket};

use crate::{TestStore, clock, hourly, pass_ms};

async fn hold_or_wait(engine: &Engine, charges: &[Charge], max_wait: Span) -> Option<String> {
    let claimants = vec![Claimant { cost_key: [].into(), resettable: true }; charges.len()];
    let hold = Hold { ttl: Span::MINUTE, claimants: &claimants, domain: b"api" };
    let admission = engine.admit(charges, Terms { max_wait, hold: Some(hold) }, CallOptions::default()).await;
    admission.ticket.map(|ticket| ticket.to_string())
}

/// The tickets of those that pass, of `count` holds asked for at once.
async fn hold(engine: &Engine, charges: &[Charge], count: usize) -> Vec<String> {
    join_all((0..count).map(|_| hold_or_wait(engine, charges, Span::ZERO)))
        .await
        .into_iter()
        .flatten()
        .collect()
}

async fn settle(engine: &Engine, ticket: &str, cost: Option<u64>) -> Result<Settled, SettleError> {
    engine.settle(&ticket.parse::<Ticket>()?, |_| cost.map(Amount::new), false, CallOptions::default()).await
}

fn in_flight(capacity: u64) -> [Charge; 1] {
    [Charge::new(
        Namespace::new([]).counter([]),
        Limit::in_flight(Amount::new(capacity), Span::from_secs(30)),
        Amount::ONE,
    )]
}

#[tokio::test(start_paused = true)]
async fn another_replica_settles_for_less_for_more_or_for_the_estimate_and_only_once() {
    for (cost, used) in [(Some(100), 200), (Some(900), 1800), (None, 800)] {
        let store = TestStore::new(true);
        let (first, second) = (store.replica().await, store.replica().await);
        let tokens = [Charge { amount: Amount::new(400), ..hourly("tokens", 1000) }];
        let tickets = hold(&first, &tokens, 20).await;
        assert_eq!(tickets.len(), 2);
        for ticket in &tickets {
            let (one, two) = tokio::join!(settle(&second, ticket, cost), settle(&first, ticket, cost));
            assert!([one, two].contains(&Ok(Settled::Now)) && [one, two].contains(&Ok(Settled::Before)));
            assert_eq!(settle(&second, ticket, Some(0)).await, Ok(Settled::Before));
        }
        assert_eq!(store.used(&tokens[0]), used);
    }
}

#[tokio::test(start_paused = true)]
async fn an_altered_or_expired_ticket_changes_nothing() {
    let store = TestStore::new(false);
    let (engine, charges) = (store.replica().await, [hourly("a", 5)]);
    let ticket = hold(&engine, &charges, 1).await.remove(0);
    for position in 0..ticket.len() {
        let mut altered = ticket.clone().into_bytes();
        altered[position] = if altered[position] == b'A' { b'Q' } else { b'A' };
        assert_eq!(
            settle(&engine, str::from_utf8(&altered).unwrap(), Some(0)).await,
            Err(SettleError::Unknown)
        );
    }
    pass_ms(60_000).await;
    assert_eq!(settle(&engine, &ticket, Some(0)).await, Err(SettleError::Unknown));
    assert_eq!(store.used(&charges[0]), 1);
}

#[tokio::test(start_paused = true)]
async fn the_true_cost_counts_once_wherever_in_a_settle_the_store_stalls() {
    for stalls_after_ms in 0..4 {
        let store = TestStore::new(false);
        let (first, second) = (store.replica().await, store.replica().await);
        let tokens = [Charge { amount: Amount::new(100), ..hourly("tokens", 1000) }];
        let ticket = hold(&first, &tokens, 1).await.remove(0);
        let stall = async {
            pass_ms(stalls_after_ms).await;
            *store.reply_ms.lock() = Some(40_000);
            pass_ms(3000).await;
            *store.reply_ms.lock() = Some(1);
        };
        _ = tokio::join!(biased; stall, settle(&first, &ticket, Some(900)));
        settle(&second, &ticket, Some(900)).await.unwrap();
        pass_ms(45_000).await;
        assert_eq!(store.used(&tokens[0]), 900, "with a stall after {stalls_after_ms} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_hold_can_be_settled_after_a_restart() {
    let start = || Engine::local(Settings::default(), clock());
    let (old, new, charges) = (start(), start(), in_flight(1));
    let ticket = hold(&old, &charges, 1).await.remove(0);
    old.durable_counters().for_each(|saved| new.restore(saved));
    assert!(hold(&new, &charges, 1).await.is_empty());
    assert_eq!(settle(&new, &ticket, None).await, Ok(Settled::Now));
    assert_eq!(hold(&new, &charges, 1).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reset_clears_the_counter() {
    let (engine, failures) = (TestStore::new(false).replica().await, [hourly("login", 5)]);
    let tickets = hold(&engine, &failures, 100).await;
    assert_eq!(tickets.len(), 5);
    engine.settle(&tickets[0].parse().unwrap(), |_| None, true, CallOptions::default()).await.unwrap();
    assert_eq!(hold(&engine, &failures, 100).await.len(), 5);
    settle(&engine, &tickets[1], Some(0)).await.unwrap();
    assert!(
        hold(&engine, &failures, 1).await.is_empty(),
        "an old hold cannot erase what came after the reset"
    );
}

#[tokio::test(start_paused = true)]
async fn a_place_in_flight_is_freed_by_settling_or_by_its_time_to_live() {
    let store = TestStore::new(false);
    let (first, second, charges) = (store.replica().await, store.replica().await, in_flight(10));
    let tickets = hold(&first, &charges, 50).await;
    assert_eq!(tickets.len(), 10);
    let (waited_for, _) = tokio::join!(hold_or_wait(&first, &charges, Span::SECOND), async {
        pass_ms(500).await;
        settle(&second, &tickets[0], Some(7)).await
    });
    assert!(waited_for.is_some());
    assert!(hold_or_wait(&first, &charges, Span::SECOND).await.is_none());
    pass_ms(30_000).await;
    assert_eq!(hold(&second, &charges, 50).await.len(), 10);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_old_tickets_are_put_off_and_new_ones_settle_on_their_replica() {
    let store = TestStore::new(false);
    let (engine, charges) = (store.replica().await, in_flight(2));
    let before = hold(&engine, &charges, 1).await.remove(0);
    *store.reply_ms.lock() = None;
    assert_eq!(settle(&engine, &before, None).await, Err(SettleError::StoreDown));
    for _ in 0..20 {
        let tickets = hold(&engine, &charges, 5).await;
        assert_eq!(tickets.len(), 1);
        assert_eq!(settle(&engine, &tickets[0], None).await, Ok(Settled::Now));
    }
    *store.reply_ms.lock() = Some(1);
    pass_ms(1200).await;
    assert_eq!(settle(&engine, &before, None).await, Ok(Settled::Now));
    assert_eq!(store.used(&charges[0]), 0);
}
