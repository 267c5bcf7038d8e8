//! The counter behind a token bucket: a level that charges raise and time drains.
//!
//! With 5 a second and a burst of 10, ten calls at once raise the level to 10, and the next fits 0.2 s
//! later, when it has drained to 9. The level is a double because rates run from one a century to
//! 10^15 in 10 ms; the script does the same operations in the same order, so both agree to the bit.
//! Reading never rewrites the level, so polling a bucket piles up no rounding.

use crate::counter::CLOCK_TOLERANCE;
use crate::{Amount, Limit, Span, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    pub level: f64,
    /// When the level was measured.
    pub at: Time,
    /// The share of the limit's rate at which this bucket drains.
    pub rate_factor: f64,
}

impl Default for Bucket {
    fn default() -> Self {
        Self { level: 0.0, at: Time::EPOCH, rate_factor: 1.0 }
    }
}

impl Bucket {
    pub(crate) fn drained_in(&self, limit: &Limit, span: Span) -> f64 {
        span.micros() as f64 * (limit.rate() * self.rate_factor) / limit.period().micros() as f64
    }

    fn level_at(&self, limit: &Limit, now: Time) -> f64 {
        (self.level - self.drained_in(limit, now - self.at)).max(0.0)
    }

    /// A unit that has only partly come back is still in use.
    pub(crate) fn used(&self, limit: &Limit, now: Time) -> Amount {
        Amount::new(self.level_at(limit, now).ceil() as u64)
    }

    /// When no more than `most` will be in use.
    pub(crate) fn drains_to(&self, limit: &Limit, most: Amount) -> Time {
        let excess = self.level - most.get() as f64;
        if excess <= 0.0 {
            return Time::EPOCH;
        }
        let micros = excess * limit.period().micros() as f64 / (limit.rate() * self.rate_factor);
        let mut span = Span::from_micros(micros.ceil() as u64);
        // The division can round down, and a caller who waits this long must find room.
        let mut step = Span::from_micros(1);
        while span < Span::MAX && self.level - self.drained_in(limit, span) > most.get() as f64 {
            (span, step) = (span + step, step * 2);
        }
        self.at + span
    }

    /// Raises the level, or lowers it if `units` is negative.
    pub(crate) fn pour(&mut self, limit: &Limit, units: f64, now: Time) {
        self.level = (self.level_at(limit, now) + units).clamp(0.0, Amount::MAX.get() as f64);
        self.at = self.at.max(now);
    }

    /// Lets a bucket that was measured in the future drain again.
    pub(crate) fn rewind(&mut self, now: Time) -> bool {
        let stepped_back = self.at > now + CLOCK_TOLERANCE;
        if stepped_back {
            self.at = now;
        }
        stepped_back
    }
}
