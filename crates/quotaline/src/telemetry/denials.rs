//! A sample of the denials, in the log. Attributes can be secrets, so a line has the counter's hash instead.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{basis, denier, hex, spans};
use crate::limiter::Outcome;

/// A flood is nearly all denials, and a call waits while its line is written.
const MAX_LINES_A_SECOND: u32 = 100;

pub struct DenialLog {
    ratio: f64,
    /// When this second began, and its lines.
    second: Mutex<(Instant, u32)>,
}

impl DenialLog {
    pub fn new(ratio: f64) -> Self {
        Self { ratio, second: Mutex::new((Instant::now(), 0)) }
    }

    pub fn note(&self, outcome: &Outcome) {
        if outcome.verdict.allowed || !rand::random_bool(self.ratio) || !self.has_room(Instant::now()) {
            return;
        }
        let policy = denier(outcome).map(|label| String::from_utf8_lossy(&label.policy));
        // An applied limit is borrowed from its charge.
        let charge = outcome.binding().and_then(|binding| {
            outcome.plan.charges.iter().find(|charge| std::ptr::eq(&charge.limit, binding.limit))
        });
        tracing::info!(
            domain = outcome.domain.name(),
            policy = policy.as_deref(),
            counter = charge.map(|charge| hex(&charge.key.0)),
            retry_after_ms = outcome.verdict.retry_after.map(|wait| wait.micros().div_ceil(1000)),
            basis = basis(outcome),
            trace_id = spans::current_trace_id(),
            "Call denied"
        );
    }

    fn has_room(&self, now: Instant) -> bool {
        let (began, lines) = &mut *self.second.lock();
        if now >= *began + Duration::from_secs(1) {
            (*began, *lines) = (now, 0);
        }
        *lines = lines.saturating_add(1);
        *lines <= MAX_LINES_A_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_second_has_room_for_a_hundred_lines() {
        let (log, start) = (DenialLog::new(1.0), Instant::now());
        let written =
            |millis| (0..150).filter(|_| log.has_room(start + Duration::from_millis(millis))).count();
        assert_eq!([0, 999, 1000].map(written), [100, 0, 100]);
    }
}
