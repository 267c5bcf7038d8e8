//! Keeps a warning that callers can provoke from flooding the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// True the first time, and then once in each interval.
    pub fn allows(&self, now: Instant) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| now >= last + INTERVAL);
        if due {
            *last = Some(now);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lets_one_through_in_each_interval() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        let allowed = [0, 0, 9, 10, 19, 500].map(|secs| throttle.allows(start + Duration::from_secs(secs)));
        assert_eq!(allowed, [true, false, false, true, false, true]);
    }
}
