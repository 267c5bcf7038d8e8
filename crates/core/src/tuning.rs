//! What makes a bucket slower than its configured rate: being cold, and feedback from what it protects.

use crate::{Amount, Limit, Span, Time};

/// The rate changes at most once in this time, so that many reports of one jam count as one.
const ADAPT_INTERVAL: Span = Span::SECOND;
const SLOW_DOWN_FACTOR: f64 = 0.5;
/// As a share of the configured rate.
const SPEED_UP_STEP: f64 = 0.1;
/// An idle bucket keeps a lowered rate for this long after its last change.
pub(crate) const ADAPTED_RATE_LINGERS: Span = Span::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Signal {
    #[default]
    Steady,
    Slower,
    Faster,
}

/// One report on the thing that an adaptive bucket protects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Feedback {
    pub signal: Signal,
    /// Admit nothing for this long.
    pub pause: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// The share of the configured rate that feedback has left.
    pub rate_factor: f64,
    /// From 0, cold, to 1. Each unit adds, and each idle moment takes away, its share of the warm-up.
    pub warmth: f64,
    pub slowed_at: Time,
    pub changed_at: Time,
    pub paused_until: Time,
}

impl Default for Tuning {
    fn default() -> Self {
        let never = Time::EPOCH;
        Self { rate_factor: 1.0, warmth: 0.0, slowed_at: never, changed_at: never, paused_until: never }
    }
}

impl Tuning {
    /// The floor travels with the limit, so a rule that stops being adaptive is at once at full rate.
    pub(crate) fn share(&self, limit: &Limit) -> f64 {
        self.rate_factor.max(limit.floor())
    }

    pub(crate) fn cooled(self, idle_share: f64) -> Self {
        Self { warmth: (self.warmth - idle_share).max(0.0), ..self }
    }

    /// The tuning after `amount`, and how much more than `amount` it weighs.
    ///
    /// A unit weighs 3 when cold, falling in a line to 1 at a warmth of a half. Under full load that
    /// takes exactly the warm-up time. At 2 a second with 4 s of warm-up, `units_in_warm_up` is 8, and
    /// the first calls weigh 2.75, 2.25, 1.75, 1.25 and 1.
    pub(crate) fn warmed(self, amount: Amount, units_in_warm_up: f64) -> (Self, f64) {
        let (from, warmth) = (self.warmth, (self.warmth + amount.get() as f64 / units_in_warm_up).min(1.0));
        let to = warmth.min(0.5);
        let extra = if from < to { units_in_warm_up * 2.0 * (to - from) * (1.0 - to - from) } else { 0.0 };
        (Self { warmth, ..self }, extra)
    }

    pub(crate) fn after(mut self, feedback: Feedback, limit: &Limit, now: Time) -> Self {
        let share = self.share(limit);
        match feedback.signal {
            Signal::Slower if now >= self.slowed_at + ADAPT_INTERVAL => {
                self.rate_factor = (share * SLOW_DOWN_FACTOR).max(limit.floor());
                (self.slowed_at, self.changed_at) = (now, now);
            }
            Signal::Faster
                if share < 1.0 && now >= self.paused_until.max(self.changed_at + ADAPT_INTERVAL) =>
            {
                // Steps of a tenth do not add up to exactly one.
                let raised = share + SPEED_UP_STEP;
                self.rate_factor = if raised > 0.999 { 1.0 } else { raised };
                self.changed_at = now;
            }
            _ => {}
        }
        if feedback.pause > Span::ZERO {
            self.paused_until = self.paused_until.max(now + feedback.pause);
        }
        self
    }
}
