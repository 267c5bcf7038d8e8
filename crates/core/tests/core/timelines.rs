//! Boundaries, extremes, receipts and clock steps, each as a short story.

use quotaline_core::{Adjustment, Amount, Charge, Counter, Effect, Limit, Namespace, Span, Usage};

use crate::{START, at_ms, call, charge};

fn wait_ms(millis: u64) -> Result<(), Option<Span>> {
    Err(Some(Span::from_millis(millis)))
}

fn each_algorithm(capacity: u64) -> [Limit; 3] {
    let amount = Amount::new(capacity);
    [
        Limit::sliding_window(amount, Span::MINUTE),
        Limit::fixed_window(amount, Span::MINUTE),
        Limit::token_bucket(capacity as f64, Span::MINUTE, amount),
    ]
}

#[test]
fn each_algorithm_frees_quota_at_its_own_moment() {
    for (limit, frees_at) in each_algorithm(2).into_iter().zip([70_000, 60_000, 40_000]) {
        let mut counter = Counter::empty(&limit);
        for (now, cost, want) in [
            (10_000, 2, Ok(())),
            (10_000, 0, wait_ms(frees_at - 10_000)),
            (frees_at - 1, 1, wait_ms(1)),
            (frees_at, 1, Ok(())),
            (9_000_000, 3, Err(None)),
            (9_000_000, 2, Ok(())),
        ] {
            assert_eq!(call(&mut counter, &limit, cost, at_ms(now)), want, "{limit:?} at {now} ms");
        }
    }
}

#[test]
fn very_slow_and_very_fast_buckets_keep_their_rate() {
    for (rate, burst, step, steps, want) in [(0.1, 1, 1_000_000, 1000, 100), (2e6, 4, 1, 10_000, 20_002)] {
        let limit = Limit::token_bucket(rate, Span::SECOND, Amount::new(burst));
        let (mut counter, mut admitted) = (Counter::empty(&limit), 0);
        for now in (0..steps).map(|index| START + Span::from_micros(step * index)) {
            while call(&mut counter, &limit, 1, now).is_ok() {
                admitted += 1;
            }
        }
        assert_eq!(admitted, want, "at {rate} a second");
    }
}

#[test]
fn the_largest_amounts_neither_wrap_nor_round() {
    let most = Limit::MAX_CAPACITY.get();
    for limit in each_algorithm(most) {
        let mut counter = Counter::empty(&limit);
        assert_eq!(call(&mut counter, &limit, u64::MAX, START), Err(None));
        assert_eq!(call(&mut counter, &limit, most - 1, START), Ok(()));
        assert_eq!(call(&mut counter, &limit, 1, START), Ok(()));
        assert!(call(&mut counter, &limit, 1, START).is_err());
        for _ in 0..5000 {
            counter.apply(&Charge { effect: Effect::Incurred, ..charge(&limit, u64::MAX) }, START);
        }
        assert_eq!(counter.used(&limit, START), Amount::MAX);
    }
}

#[test]
fn a_busy_sliding_window_keeps_about_64_entries() {
    let limit = Limit::sliding_window(Limit::MAX_CAPACITY, Span::SECOND);
    let mut counter = Counter::empty(&limit);
    (0..5000).for_each(|now| call(&mut counter, &limit, 1, at_ms(now)).unwrap());
    let Usage::Ledger(ledger) = &counter.usage else { panic!("a window is a ledger") };
    assert!((64..=65).contains(&ledger.live(START).len()));
}

#[test]
fn a_give_back_from_an_earlier_life_of_the_counter_changes_nothing() {
    for limit in each_algorithm(100) {
        let old = Counter::empty(&limit).take(&limit, Amount::new(10), at_ms(0), Span::ZERO).unwrap();
        let mut reset = Counter::empty(&limit);
        let new = reset.take(&limit, Amount::new(10), at_ms(1), Span::ZERO).unwrap();
        for (receipt, left) in [(old, 10), (new, 6)] {
            reset.adjust(&limit, receipt, Adjustment::Less(Amount::new(4)), at_ms(1));
            assert_eq!(reset.used(&limit, at_ms(1)), Amount::new(left), "{limit:?}");
        }
    }
}

#[test]
fn a_bucket_takes_back_only_what_has_not_drained() {
    let limit = Limit::token_bucket(1.0, Span::SECOND, Amount::new(100));
    let mut counter = Counter::empty(&limit);
    let receipt = counter.take(&limit, Amount::new(10), at_ms(0), Span::ZERO).unwrap();
    call(&mut counter, &limit, 50, at_ms(7000)).unwrap();
    counter.adjust(&limit, receipt, Adjustment::Less(Amount::new(10)), at_ms(7000));
    assert_eq!(counter.used(&limit, at_ms(7000)), Amount::new(50));
}

#[test]
fn a_lease_is_an_eighth_of_what_is_free_and_counts_from_its_end() {
    let limit = Limit::sliding_window(Amount::new(2000), Span::MINUTE);
    let mut counter = Counter::empty(&limit);
    call(&mut counter, &limit, 400, at_ms(0)).unwrap();
    let lease = counter.lease(&limit, Amount::new(900), at_ms(5000), Span::from_millis(500)).unwrap();
    assert_eq!((lease.amount, lease.dated), (Amount::new(200), at_ms(65_500)));
}

#[test]
fn a_refund_stops_at_zero() {
    for limit in each_algorithm(5) {
        let mut counter = Counter::empty(&limit);
        call(&mut counter, &limit, 3, START).unwrap();
        for left in [1, 0] {
            counter.apply(&Charge { effect: Effect::Refund, ..charge(&limit, 2) }, START);
            assert_eq!(counter.used(&limit, START), Amount::new(left));
        }
        assert_eq!(call(&mut counter, &limit, 5, START), Ok(()));
        assert!(call(&mut counter, &limit, 1, START).is_err());
    }
}

#[test]
fn a_clock_that_steps_back_an_hour_frees_nothing_and_locks_nobody_out() {
    for (limit, wait) in each_algorithm(5).into_iter().zip([61_000, 90_000, 12_000]) {
        let mut counter = Counter::empty(&limit);
        call(&mut counter, &limit, 5, at_ms(3_630_000)).unwrap();
        assert!(!counter.rewind(&limit, at_ms(3_629_500)), "a small step is left alone");
        assert!(counter.rewind(&limit, at_ms(30_000)));
        assert_eq!(call(&mut counter, &limit, 1, at_ms(30_000)), wait_ms(wait), "{limit:?}");
    }
}

#[test]
fn a_charge_with_reach_takes_from_a_buckets_future() {
    let limit = Limit::token_bucket(5.0, Span::SECOND, Amount::ONE);
    let mut counter = Counter::empty(&limit);
    call(&mut counter, &limit, 1, START).unwrap();
    let fits = |millis| {
        counter.fits(&Charge { reach: Span::from_millis(millis), ..charge(&limit, 1) }, Amount::ONE, START)
    };
    assert_eq!((fits(199), fits(200)), (false, true));
}

#[test]
fn values_cannot_run_together_and_limits_share_a_partition() {
    let namespace = Namespace::new([&b"api"[..]]);
    let id = |values: &[&str]| namespace.counter(values.iter().map(|value| value.as_bytes()));
    assert_ne!(id(&["ab", "c"]), id(&["a", "bc"]));
    assert_ne!(id(&[""]), id(&[]));

    let [sliding, fixed, bucket] = each_algorithm(5).map(|limit| id(&["a"]).key(&limit));
    assert!(sliding != fixed && fixed != bucket && sliding != bucket);
    assert_eq!([fixed.partition(), bucket.partition()], [sliding.partition(); 2]);
    assert_eq!(
        each_algorithm(9).map(|limit| id(&["a"]).key(&limit)),
        [sliding, fixed, bucket],
        "N is not in the key"
    );
}
