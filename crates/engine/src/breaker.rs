//! One shard's circuit breaker. While it is not closed, calls get the fallback's answer at once.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Closed {
        failures: u32,
    },
    Open {
        until: Instant,
    },
    /// One probe is under way. It carries no call, so no caller waits for a store that is still down.
    HalfOpen,
}

#[derive(Debug)]
pub(crate) struct Breaker {
    state: Mutex<State>,
    /// A copy for the calls, which take no lock to read it.
    closed: AtomicBool,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { state: Mutex::new(State::Closed { failures: 0 }), closed: AtomicBool::new(true) }
    }
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// Says whether this closed it.
    pub fn succeeded(&self) -> bool {
        self.change(|_| State::Closed { failures: 0 })
    }

    /// Says whether this opened it.
    pub fn batch_failed(&self, settings: &Settings) -> bool {
        self.change(|state| match state {
            State::Closed { failures } if failures + 1 < settings.failure_threshold => {
                State::Closed { failures: failures + 1 }
            }
            State::Closed { .. } => State::Open { until: Instant::now() + settings.open_time },
            not_closed => not_closed,
        })
    }

    /// Says whether this opened it.
    pub fn probe_failed(&self, settings: &Settings) -> bool {
        self.change(|_| State::Open { until: Instant::now() + settings.open_time })
    }

    /// Whether the asker is to send the probe, and then report how it went.
    pub fn start_probe(&self) -> bool {
        let mut state = self.state.lock();
        let due = matches!(*state, State::Open { until } if until <= Instant::now());
        if due {
            *state = State::HalfOpen;
        }
        due
    }

    fn change(&self, next: impl FnOnce(State) -> State) -> bool {
        let mut state = self.state.lock();
        *state = next(*state);
        let closed = matches!(*state, State::Closed { .. });
        self.closed.swap(closed, Ordering::Relaxed) != closed
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn opens_after_failures_in_a_row_and_lets_one_probe_through() {
        let (breaker, settings) =
            (Breaker::default(), Settings { failure_threshold: 2, ..Settings::default() });
        assert!(!breaker.batch_failed(&settings));
        assert!(!breaker.succeeded());
        assert!(!breaker.batch_failed(&settings), "a success starts the count again");
        assert!(breaker.batch_failed(&settings));

        for probe_succeeds in [false, true] {
            tokio::time::advance(settings.open_time - Duration::from_millis(1)).await;
            assert!(!breaker.start_probe());
            tokio::time::advance(Duration::from_millis(1)).await;
            assert!(breaker.start_probe());
            assert!(!breaker.start_probe() && !breaker.is_closed());
            assert_eq!(
                if probe_succeeds { breaker.succeeded() } else { breaker.probe_failed(&settings) },
                probe_succeeds
            );
        }
        assert!(breaker.is_closed());
    }
}
