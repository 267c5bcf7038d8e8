//! Recent calls for each of a bounded number of keys.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Add;
use std::time::Duration;

use tokio::time::Instant;

/// The window moves on by one of this many parts at a time.
const STEPS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Allowed or not.
    pub calls: u64,
    pub denied: u64,
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, denied: self.denied + other.denied }
    }
}

pub struct Tally<K> {
    counts: HashMap<K, [Counts; STEPS]>,
    /// Whether a step has a sample that stands for several calls, or lost keys.
    estimated: [bool; STEPS],
    step: usize,
    step_began: Instant,
    window: Duration,
    capacity: usize,
}

impl<K: Eq + Hash> Tally<K> {
    pub(super) fn new(window: Duration, capacity: usize, now: Instant) -> Self {
        Self { counts: HashMap::new(), estimated: [false; STEPS], step: 0, step_began: now, window, capacity }
    }

    pub fn window(&self) -> Duration {
        self.window
    }

    pub fn is_estimated(&self) -> bool {
        self.estimated.contains(&true)
    }

    /// The `most` keys that pass `filter` and have the greatest `measure`, which must be above 0.
    pub fn top(
        &self,
        most: usize,
        filter: impl Fn(&K) -> bool,
        measure: fn(Counts) -> u64,
    ) -> Vec<(K, Counts)>
    where
        K: Clone + Ord,
    {
        let all = self.counts.iter().filter(|(key, _)| filter(key)).map(|(key, steps)| (key, total(steps)));
        let mut top: Vec<_> = all.filter(|(_, counts)| measure(*counts) > 0).collect();
        top.sort_unstable_by_key(|&(key, counts)| (Reverse(measure(counts)), key));
        top.into_iter().take(most).map(|(key, counts)| (key.clone(), counts)).collect()
    }

    pub(super) fn add(&mut self, key: K, counts: Counts) {
        if self.counts.len() >= self.capacity && !self.counts.contains_key(&key) {
            self.make_room();
        }
        self.estimated[self.step] |= counts.calls > 1;
        let step = &mut self.counts.entry(key).or_default()[self.step];
        *step = *step + counts;
    }

    pub(super) fn advance(&mut self, now: Instant) {
        let length = self.window / STEPS as u32;
        let steps = now.saturating_duration_since(self.step_began).div_duration_f64(length) as u32;
        self.step_began += length * steps;
        for _ in 0..STEPS.min(steps as usize) {
            self.step = (self.step + 1) % STEPS;
            self.estimated[self.step] = false;
            self.counts.retain(|_, steps| {
                steps[self.step] = Counts::default();
                total(steps).calls > 0
            });
        }
    }

    /// Keeps at most the busiest quarter and the most-denied quarter.
    fn make_room(&mut self) {
        let mut totals: Vec<_> = self.counts.values().map(total).collect();
        let quarter = totals.len() / 4;
        let calls = totals.select_nth_unstable_by_key(quarter, |it| Reverse(it.calls)).1.calls;
        let denied = totals.select_nth_unstable_by_key(quarter, |it| Reverse(it.denied)).1.denied;
        self.counts.retain(|_, steps| total(steps).calls > calls || total(steps).denied > denied);
        self.estimated[self.step] = true;
    }
}

fn total(steps: &[Counts; STEPS]) -> Counts {
    steps.iter().copied().fold(Counts::default(), Counts::add)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOWED: Counts = Counts { calls: 1, denied: 0 };
    const DENIED: Counts = Counts { calls: 1, denied: 1 };

    #[test]
    fn forgets_what_has_left_the_window() {
        let start = Instant::now();
        let mut tally = Tally::new(Duration::from_secs(100), 10, start);
        for (secs, calls) in [(0, 1), (50, 2), (99, 3), (100, 3), (150, 3), (10_000, 1)] {
            tally.advance(start + Duration::from_secs(secs));
            tally.add("ann", ALLOWED);
            assert_eq!(tally.top(5, |_| true, |it| it.calls)[0].1.calls, calls, "at {secs} s");
        }
        assert!(!tally.is_estimated());
    }

    #[test]
    fn keeps_the_busiest_and_the_most_denied_through_a_flood_of_keys() {
        let mut tally = Tally::new(Duration::from_secs(100), 100, Instant::now());
        tally.add(-2, DENIED);
        for stranger in 0..10_000 {
            tally.add(stranger, ALLOWED);
            if stranger % 10 == 0 {
                tally.add(-1, ALLOWED);
            }
            assert!(tally.counts.len() <= 100);
        }
        assert_eq!(tally.top(1, |_| true, |it| it.calls), [(-1, Counts { calls: 1000, denied: 0 })]);
        assert_eq!(tally.top(5, |_| true, |it| it.denied), [(-2, DENIED)]);
        assert!(tally.is_estimated());
    }
}
