//! Draws every call while there are few, and about 500 a second when there are many.
//!
//! Each draw adds one to a debt that time pays off. Up to `BURST` of debt every call is drawn; past it, one
//! in `1 + excess / 4`, with that number as its weight. So sums are unbiased, and the debt settles where
//! draws match payments: at 150,000 calls a second, an excess of 1,200 and one call in 300.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const BURST: u32 = 1000;
const PAYMENT_INTERVAL: Duration = Duration::from_millis(2);

/// A cache line of its own, which is read by every call and written by few.
#[derive(Default)]
#[repr(align(128))]
pub struct Sampler {
    debt: AtomicU32,
}

impl Sampler {
    /// The weight of this call, if it is drawn.
    #[inline]
    pub fn draw(&self) -> Option<u64> {
        let weight = u64::from(1 + self.debt.load(Relaxed).saturating_sub(BURST) / 4);
        // Scales 32 random bits to the range below `weight`.
        ((random() * weight) >> 32 == 0).then(|| {
            self.debt.fetch_add(1, Relaxed);
            weight
        })
    }

    pub fn rest(&self, elapsed: Duration) {
        let paid = elapsed.div_duration_f64(PAYMENT_INTERVAL).round() as u32;
        let _ = self.debt.fetch_update(Relaxed, Relaxed, |debt| Some(debt.saturating_sub(paid)));
    }
}

/// The high half of Knuth's 64-bit congruential generator. It only has to be quick, and not in step with
/// a pattern in the calls.
#[inline]
fn random() -> u64 {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(0) });
    let state = STATE.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    STATE.set(state);
    state >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_exact_for_few_calls_and_close_and_cheap_for_many() {
        let sampler = Sampler::default();
        let second = |calls: u64| {
            let drawn: Vec<_> = (0..calls).filter_map(|_| sampler.draw()).collect();
            sampler.rest(Duration::from_secs(1));
            (drawn.len() as u64, drawn.iter().sum::<u64>())
        };
        assert_eq!([1000, 500, 500].map(second), [(1000, 1000), (500, 500), (500, 500)]);

        let flood = [150_000; 10].map(second);
        assert!(flood[5..].iter().all(|(drawn, _)| (400..600).contains(drawn)), "{flood:?}");
        assert!(flood.iter().map(|(_, sum)| sum).sum::<u64>().abs_diff(1_500_000) < 75_000, "{flood:?}");

        sampler.rest(Duration::from_secs(5));
        assert_eq!(second(100), (100, 100));
    }
}
