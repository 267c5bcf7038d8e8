//! This replica's time, and how the store's differs from it.

use std::time::{SystemTime, UNIX_EPOCH};

use quotaline_core::{Span, Time};
use tokio::time::Instant;

pub trait Clock: Send + Sync + 'static {
    /// Never steps, in either direction: leases and local counters are timed by it.
    fn now(&self) -> Time;
}

/// The wall clock as it read at start-up, carried forward by Tokio's monotonic clock.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock {
    start: Time,
    started: Instant,
}

impl SystemClock {
    pub fn new() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::starting_at(Time::EPOCH + Span::from(since_epoch))
    }

    pub fn starting_at(start: Time) -> Self {
        Self { start, started: Instant::now() }
    }
}

impl Default for SystemClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Time {
        self.start + Span::from(self.started.elapsed())
    }
}

/// One instant on two clocks: this replica's, and the one that a counter is dated by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub local: Time,
    pub counter: Time,
}

impl Moment {
    pub fn local(now: Time) -> Self {
        Self { local: now, counter: now }
    }

    /// When the counter's clock will read `time`, by this replica's.
    pub fn to_local(self, time: Time) -> Time {
        self.local + (time - self.counter)
    }
}
