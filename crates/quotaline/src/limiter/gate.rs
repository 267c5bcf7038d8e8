//! The activation gate's count of a domain's recent calls on this replica.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(300);
/// Calls this close to the first of their run are forgotten with it, which bounds the list at 300.
const RUN: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct RecentCalls(Mutex<Runs>);

#[derive(Debug, Default)]
struct Runs {
    /// When each began, and its calls. The oldest is first.
    runs: VecDeque<(Instant, u64)>,
    total: u64,
}

impl RecentCalls {
    /// The calls of the last five minutes, before `calls` more are added to them.
    pub fn fetch_add(&self, calls: u64, now: Instant) -> u64 {
        let Runs { runs, total } = &mut *self.0.lock();
        while let Some(&(_, forgotten)) = runs.front().filter(|(began, _)| now >= *began + WINDOW) {
            *total -= forgotten;
            runs.pop_front();
        }
        match runs.back_mut() {
            Some((began, run)) if now < *began + RUN => *run += calls,
            _ => runs.push_back((now, calls)),
        }
        std::mem::replace(total, *total + calls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_the_last_five_minutes() {
        let (recent, start) = (RecentCalls::default(), Instant::now());
        for (millis, added, before) in [
            (0, 1, 0),
            (999, 1, 1),
            (100_000, 1, 2),
            (99_000, 1, 3), // another thread's call, which read the clock earlier
            (299_999, 0, 4),
            (300_000, 1, 2),
            (400_000, 0, 1),
            (9_000_000, 1, 0),
        ] {
            assert_eq!(
                recent.fetch_add(added, start + Duration::from_millis(millis)),
                before,
                "at {millis} ms"
            );
        }
    }
}
