//! Waiting for a turn, warming up, and adapting to feedback.

use std::time::Duration;

use futures_util::future::join_all;
use quotaline_core::{Amount, Charge, Feedback, Limit, Namespace, Priority, Reserve, Signal, Span};
use quotaline_engine::{Admission, CallOptions, Claimant, Engine, Settings, Terms};
use tokio::time::{Instant, timeout};

use crate::{TestStore, clock, decide, hourly, pass_ms, sliding};

fn local() -> Engine {
    Engine::local(Settings::default(), clock())
}

/// Evenly spaced, with no burst.
fn paced(per_second: f64) -> Limit {
    Limit::token_bucket(per_second, Span::SECOND, Amount::ONE)
}

fn one(limit: Limit) -> Charge {
    Charge::new(Namespace::new([]).counter([]), limit, Amount::ONE)
}

async fn wait(engine: &Engine, charges: &[Charge], max_wait_ms: u64) -> Admission {
    engine
        .admit(
            charges,
            Terms { max_wait: Span::from_millis(max_wait_ms), hold: None },
            CallOptions::default(),
        )
        .await
}

/// The waits in milliseconds of calls that each follow the last.
async fn in_a_row(engine: &Engine, charge: &Charge, count: usize) -> Vec<u64> {
    let mut waits = Vec::new();
    for _ in 0..count {
        let admission = wait(engine, std::slice::from_ref(charge), 60_000).await;
        assert!(admission.verdict.allowed);
        waits.push(admission.waited.micros() / 1000);
    }
    waits
}

/// For calls made at once, through the replicas in turn: whether each passed, and after how many milliseconds.
async fn at_once(
    replicas: &[&Engine],
    charges: &[Charge],
    count: usize,
    max_wait_ms: u64,
) -> Vec<(bool, u128)> {
    let start = Instant::now();
    let call = async |engine| {
        (wait(engine, charges, max_wait_ms).await.verdict.allowed, start.elapsed().as_millis())
    };
    join_all(replicas.iter().copied().cycle().take(count).map(call)).await
}

#[tokio::test(start_paused = true)]
async fn waits_follow_the_rate_and_a_change_applies_to_the_next_call() {
    let engine = local();
    assert_eq!(in_a_row(&engine, &one(paced(5.0)), 3).await, [0, 200, 200]);
    pass_ms(200).await;
    assert_eq!(in_a_row(&engine, &one(paced(5.0)), 1).await, [0]);
    assert_eq!(in_a_row(&engine, &one(paced(0.1)), 2).await, [10_000, 10_000]);
    pass_ms(10_000).await;
    let fast = at_once(&[&engine], &[one(paced(2e6))], 10_001, 1000).await;
    assert_eq!(fast.iter().max(), Some(&(true, 5)));
}

#[tokio::test(start_paused = true)]
async fn a_cold_bucket_warms_up_as_guavas_does() {
    let (engine, charge) = (local(), one(paced(2.0).with_warm_up(Span::from_secs(4))));
    let cold = [0, 1375, 1125, 875, 625, 500, 500, 500];
    assert_eq!(in_a_row(&engine, &charge, 8).await, cold);
    pass_ms(4500).await;
    assert_eq!(in_a_row(&engine, &charge, 8).await, cold);
    pass_ms(2500).await;
    assert_eq!(in_a_row(&engine, &charge, 8).await, [0, 500, 500, 500, 500, 500, 500, 500]);
}

#[tokio::test(start_paused = true)]
async fn turns_are_evenly_spaced_across_replicas_and_one_too_far_reserves_nothing() {
    let store = TestStore::new(false);
    let (first, second, charge) = (store.replica().await, store.replica().await, [one(paced(5.0))]);
    let mut answers = at_once(&[&first, &second], &charge, 6, 650).await;
    answers.sort();
    assert_eq!(answers, [(false, 1), (false, 1), (true, 1), (true, 201), (true, 401), (true, 601)]);
    assert_eq!(at_once(&[&first], &charge, 1, 650).await, [(true, 200)]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_beyond_the_deadline_is_denied_at_once_with_the_time_to_it() {
    let (engine, charge) = (local(), [one(paced(1.0))]);
    decide(&engine, &[&charge[0]]).await;
    let options = CallOptions { deadline: Some(Instant::now() + Duration::from_millis(900)), gated: false };
    let admission = engine.admit(&charge, Terms { max_wait: Span::HOUR, hold: None }, options).await;
    let verdict = admission.verdict;
    assert_eq!(
        (verdict.allowed, verdict.retry_after, admission.waited),
        (false, Some(Span::SECOND), Span::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn cancelled_calls_give_back_their_turns_unless_another_waits_behind_them() {
    for engine in [local(), TestStore::new(false).replica().await] {
        let (charge, gives_up) = ([one(paced(1.0))], Duration::from_millis(100));
        decide(&engine, &[&charge[0]]).await;
        assert!(timeout(gives_up, at_once(&[&engine], &charge, 50, 60_000)).await.is_err());
        let (_, stayed, came_later) = tokio::join!(
            timeout(gives_up, wait(&engine, &charge, 60_000)),
            wait(&engine, &charge, 60_000),
            async {
                pass_ms(900).await;
                wait(&engine, &charge, 60_000).await
            }
        );
        assert_eq!([stayed, came_later].map(|it| (it.waited.micros() + 50_000) / 100_000), [19, 20]);
        assert_eq!(engine.stats().waiting, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_window_serves_its_line_in_order_and_turns_away_at_once_what_it_cannot_reach() {
    let answers = at_once(&[&local()], &[sliding("a", 2, Span::SECOND)], 8, 2500).await;
    let passed = [0, 0, 1000, 1000, 2000, 2000].map(|at| (true, at));
    assert_eq!(answers, [&passed[..], &[(false, 0); 2]].concat());
}

#[tokio::test(start_paused = true)]
async fn stacked_limits_all_hold_at_the_moment_of_release() {
    let charges = [one(paced(10.0)), sliding("a", 3, Span::SECOND), hourly("b", 7)];
    let answers = at_once(&[&local()], &charges, 9, 60_000).await;
    let mut released: Vec<u128> = answers.iter().filter(|(allowed, _)| *allowed).map(|(_, at)| *at).collect();
    released.sort();
    assert_eq!(released, [0, 100, 200, 1000, 1100, 1200, 2000]);
    assert_eq!(answers[7..], [(false, 0); 2]);
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_are_bounded_and_sent_away_at_shutdown() {
    for charge in [one(paced(0.1)), sliding("a", 1, Span::from_secs(10))] {
        let engine = Engine::local(Settings { max_waiting: 2, ..Settings::default() }, clock());
        let (charges, replicas) = ([charge], [&engine]);
        let (answers, pace) = tokio::join!(at_once(&replicas, &charges, 4, 60_000), async {
            pass_ms(5000).await;
            let pace = engine.pace(&charges[0]);
            engine.stop_waiting();
            pace
        });
        assert_eq!(answers, [(true, 0), (false, 5000), (false, 5000), (false, 0)]);
        assert_eq!((pace.queued, pace.wait), (2, Some(Span::from_secs(25))));
    }
}

#[tokio::test(start_paused = true)]
async fn feedback_halves_the_rate_for_all_replicas_and_raises_it_in_steps() {
    let store = TestStore::new(false);
    let (reporter, other, charge) =
        (store.replica().await, store.replica().await, [one(paced(100.0).with_floor(0.2))]);
    let mut rates = Vec::new();
    for signal in [[Signal::Slower; 3].as_slice(), &[Signal::Faster; 9]].concat() {
        for _ in 0..5 {
            reporter
                .report(&charge, |_| Feedback { signal, pause: Span::ZERO }, CallOptions::default())
                .await;
        }
        other.read(&charge, CallOptions::default()).await;
        rates.push(other.pace(&charge[0]).rate.round() as u64);
        pass_ms(1000).await;
    }
    assert_eq!(rates, [50, 25, 20, 30, 40, 50, 60, 70, 80, 90, 100, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_reported_elsewhere_also_holds_back_the_calls_that_have_turns() {
    let store = TestStore::new(false);
    let (reporter, other, charge) =
        (store.replica().await, store.replica().await, [one(paced(10.0).with_floor(0.1))]);
    let replicas = [&other];
    let (answers, _) = tokio::join!(at_once(&replicas, &charge, 3, 60_000), async {
        pass_ms(50).await;
        let feedback = Feedback { signal: Signal::Slower, pause: Span::from_secs(3) };
        reporter.report(&charge, |_| feedback, CallOptions::default()).await
    });
    assert_eq!(
        answers.iter().map(|(allowed, at)| (*allowed, at / 10)).collect::<Vec<_>>(),
        [(true, 0), (true, 305), (true, 325)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_queue_of_low_priority_neither_takes_the_reserve_nor_stands_in_the_way() {
    let size = Amount::new(4);
    for limit in [Limit::token_bucket(4.0, Span::MINUTE, size), Limit::sliding_window(size, Span::MINUTE)] {
        let high = [one(limit.with_reserve(Reserve { high_percent: 50, normal_percent: 0 }))];
        let mut low = high.clone();
        low[0].limit.narrow_to(Priority::Low);
        let engine = local();
        let replicas = [&engine];
        let (lows, highs) = tokio::join!(at_once(&replicas, &low, 10, 3_600_000), async {
            pass_ms(100).await;
            let queues = engine.queues();
            assert_eq!((queues.calls, queues.counters, queues.deepest), (8, 1, 8));
            assert!(queues.longest_wait > Duration::from_secs(100), "{queues:?}");
            at_once(&replicas, &high, 3, 1000).await
        });
        assert_eq!(highs, [(true, 0), (true, 0), (false, 0)]);
        assert!(lows.is_sorted() && lows.iter().all(|(allowed, _)| *allowed), "{lows:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_does_not_carry_a_turn_past_max_wait() {
    let store = TestStore::new(false);
    let (engine, charge) = (store.replica().await, [one(paced(1.0))]);
    assert!(wait(&engine, &charge, 1).await.verdict.allowed);
    *store.reply_ms.lock() = Some(300);
    let started = Instant::now();
    assert!(!wait(&engine, &charge, 1100).await.verdict.allowed);
    assert!(started.elapsed() <= Duration::from_millis(1100));
}

#[tokio::test(start_paused = true)]
async fn a_lost_turn_does_not_hand_out_a_later_one_twice() {
    let (engine, bucket) = (local(), [one(paced(10.0))]);
    let stacked = [bucket[0].clone(), hourly("window", 1)];
    assert!(wait(&engine, &bucket, 1000).await.verdict.allowed);
    let started = Instant::now();
    let released_ms = async |after_ms| {
        pass_ms(after_ms).await;
        assert!(wait(&engine, &bucket, 1000).await.verdict.allowed);
        started.elapsed().as_millis() / 10 * 10
    };
    let fill_the_window = async {
        pass_ms(50).await;
        decide(&engine, &[&stacked[1]]).await
    };
    let (loser, _, second, third) =
        tokio::join!(wait(&engine, &stacked, 1000), fill_the_window, released_ms(10), released_ms(110));
    assert_eq!((loser.verdict.allowed, second, third), (false, 200, 300));
}

#[tokio::test(start_paused = true)]
async fn a_refund_comes_back_after_a_wait_but_not_from_under_other_turns() {
    let (engine, claimants) = (local(), [Claimant::default()]);
    let size = Amount::new(100);
    let all = [Charge { amount: size, ..one(Limit::token_bucket(100.0, Span::SECOND, size)) }];
    let hold = async || {
        let terms = Terms { max_wait: Span::MINUTE, hold: Some(engine.hold(b"", &claimants)) };
        let admission = engine.admit(&all, terms, CallOptions::default()).await;
        (admission.ticket.unwrap().to_string(), admission.waited.micros() / 10_000 * 10)
    };
    let refund = async |ticket: &str| {
        let free = |_: &Claimant| Some(Amount::ZERO);
        engine.settle(&ticket.parse().unwrap(), free, false, CallOptions::default()).await.unwrap();
    };
    let (first, _) = hold().await;
    let ((_, second_ms), (third, third_ms)) = tokio::join!(hold(), async {
        pass_ms(100).await;
        refund(&first).await;
        hold().await
    });
    refund(&third).await;
    assert_eq!((second_ms, third_ms, hold().await.1), (1000, 1900, 0));
}
