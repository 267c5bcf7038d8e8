//! Random histories, judged by models that keep every call and do no merging or rounding.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use quotaline_core::{Amount, Counter, Limit, Span, Time};

use crate::{START, call};

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

/// Calls as (thousandths of the period since the last, cost).
fn calls() -> impl Strategy<Value = Vec<(u64, u64)>> {
    let gap = prop_oneof![4 => Just(0), 8 => 0..40u64, 2 => 0..700u64, 1 => 990..1010u64];
    prop::collection::vec((gap, prop_oneof![5 => Just(1), 2 => 0..12u64]), 1..200)
}

fn period() -> impl Strategy<Value = Span> {
    prop_oneof![10..2000u64, Just(60_000), Just(86_400_000)].prop_map(Span::from_millis)
}

/// The calls admitted so far.
struct Log(Vec<(Time, u64)>);

impl Log {
    fn sum(&self, counts: impl Fn(Time) -> bool) -> u64 {
        self.0.iter().filter(|(time, _)| counts(*time)).map(|(_, cost)| cost).sum()
    }
}

/// Plays the calls, checks every wait, and lets `judge` see each answer with the need and the log before it.
fn play(limit: &Limit, calls: &[(u64, u64)], mut judge: impl FnMut(bool, u64, Time, &Log)) {
    let (mut counter, mut now, mut log) = (Counter::empty(limit), START, Log(Vec::new()));
    for &(gap, cost) in calls {
        now = now + limit.period() * gap / 1000;
        let answer = call(&mut counter, limit, cost, now);
        judge(answer.is_ok(), cost.max(1), now, &log);
        match answer {
            Ok(()) => log.0.push((now, cost)),
            Err(None) => {
                assert!(cost.max(1) > limit.capacity().get(), "only a cost that never fits has no wait")
            }
            Err(Some(wait)) => {
                assert_eq!(call(&mut counter.clone(), limit, cost, now + wait), Ok(()), "the wait is enough");
                let sooner = now + (wait - Span::from_micros(2));
                assert!(call(&mut counter.clone(), limit, cost, sooner).is_err(), "the wait is needed");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_fixed_window_equals_its_model(capacity in 0..30u64, period in period(), calls in calls()) {
        let window = |time: Time| time.micros() / period.micros();
        play(&Limit::fixed_window(Amount::new(capacity), period), &calls, |allowed, need, now, log| {
            assert_eq!(allowed, log.sum(|time| window(time) == window(now)) + need <= capacity);
        });
    }

    #[test]
    fn a_sliding_window_is_never_over_and_at_most_a_64th_late(capacity in 0..120u64, period in period(), calls in calls()) {
        play(&Limit::sliding_window(Amount::new(capacity), period), &calls, |allowed, need, now, log| {
            let fits_over = |span: Span| log.sum(|time| now - time < span) + need <= capacity;
            assert!(if allowed { fits_over(period) } else { !fits_over(period + period / 64) });
        });
    }

    #[test]
    fn a_bucket_equals_its_model(burst in 1..30u64, tenths in 1..400u64, period in period(), calls in calls()) {
        // Whole numbers: one unit is ten times the period's microseconds, and `tenths` drain in each.
        let unit = i128::from(period.micros()) * 10;
        let limit = Limit::token_bucket(tenths as f64 / 10.0, period, Amount::new(burst));
        play(&limit, &calls, |allowed, need, now, log| {
            let drained = |since: Time| i128::from((now - since).micros() * tenths);
            let backlog = |&(since, _): &(Time, u64)| i128::from(log.sum(|time| time >= since)) * unit - drained(since);
            let level = log.0.iter().map(backlog).max().unwrap_or(0).max(0);
            let spare = (i128::from(burst) - i128::from(need)) * unit - level;
            // Exactly on the line, after some drain, a double may fall either way.
            let on_the_line = spare == 0 && log.0.iter().any(|(time, _)| *time < now);
            assert!(allowed == (spare >= 0) || on_the_line, "spare: {spare}");
        });
    }
}
