//! The counter behind a token bucket: a level that charges raise and time drains.
//!
//! With 5 a second and a burst of 10, ten calls at once raise the level to 10, and the next fits 0.2 s
//! later, when it has drained to 9. A call that will wait may raise it past the burst, which reserves
//! a turn. The level is a double because rates run from one a century to 10^15 in 10 ms; the script
//! does the same operations in the same order, so both agree to the bit. Reading never rewrites the
//! level, so polling a bucket piles up no rounding.

use crate::counter::CLOCK_TOLERANCE;
use crate::tuning::{ADAPTED_RATE_LINGERS, Feedback, Tuning};
use crate::{Amount, Limit, Receipt, Span, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bucket {
    level: f64,
    /// When the level was measured.
    at: Time,
    /// All the charges since the bucket was last empty, or the most there is if a turn has been reserved.
    poured: Amount,
    /// `None` is the default. Few buckets have another, and every counter would pay for the space.
    tuning: Option<Box<Tuning>>,
}

impl Bucket {
    pub fn new(level: f64, at: Time, poured: Amount, tuning: Tuning) -> Self {
        let mut bucket = Self { level, at, poured, tuning: None };
        bucket.set_tuning(tuning);
        bucket
    }

    pub fn level(&self) -> f64 {
        self.level
    }

    pub fn measured_at(&self) -> Time {
        self.at
    }

    pub fn poured(&self) -> Amount {
        self.poured
    }

    pub fn tuning(&self) -> Tuning {
        self.tuning.as_deref().copied().unwrap_or_default()
    }

    fn set_tuning(&mut self, tuning: Tuning) {
        match &mut self.tuning {
            _ if tuning == Tuning::default() => self.tuning = None,
            Some(boxed) => **boxed = tuning,
            None => self.tuning = Some(Box::new(tuning)),
        }
    }

    /// The units that drain in each period, after feedback.
    pub(crate) fn rate(&self, limit: &Limit) -> f64 {
        limit.rate() * self.tuning.as_ref().map_or(1.0, |tuning| tuning.share(limit))
    }

    fn drained_in(&self, limit: &Limit, span: Span) -> f64 {
        span.micros() as f64 * self.rate(limit) / limit.period().micros() as f64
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
        let micros = excess * limit.period().micros() as f64 / self.rate(limit);
        let mut span = Span::from_micros(micros.ceil() as u64);
        // The division can round down, and a caller who waits this long must find room.
        let mut step = Span::from_micros(1);
        while span < Span::MAX && self.level - self.drained_in(limit, span) > most.get() as f64 {
            (span, step) = (span + step, step * 2);
        }
        self.at + span
    }

    /// When it will be like a new bucket: empty, cold and at its configured rate.
    pub(crate) fn forgettable_at(&self, limit: &Limit) -> Time {
        let empty_at = self.drains_to(limit, Amount::ZERO);
        let Some(tuning) = &self.tuning else { return empty_at };
        let cold_at = empty_at.max(self.at) + limit.warm_up();
        if tuning.rate_factor < 1.0 { cold_at.max(tuning.changed_at + ADAPTED_RATE_LINGERS) } else { cold_at }
    }

    /// Raises the level, or lowers it if `units` is negative.
    pub(crate) fn pour(&mut self, limit: &Limit, units: f64, now: Time) {
        let left = self.level - self.drained_in(limit, now - self.at);
        if left < 0.0 && limit.warm_up() > Span::ZERO {
            self.set_tuning(self.tuning().cooled(-left / self.drained_in(limit, limit.warm_up())));
        }
        self.level = (left.max(0.0) + units).clamp(0.0, Amount::MAX.get() as f64);
        self.at = self.at.max(now);
    }

    /// Pours a charge, which weighs more while the bucket is cold.
    pub(crate) fn charge(&mut self, limit: &Limit, amount: Amount, now: Time) {
        self.poured = if self.level_at(limit, now) == 0.0 { amount } else { self.poured + amount };
        self.pour(limit, amount.get() as f64, now);
        if limit.warm_up() > Span::ZERO {
            let (tuning, extra) = self.tuning().warmed(amount, self.drained_in(limit, limit.warm_up()));
            self.set_tuning(tuning);
            self.pour(limit, extra, now);
        }
    }

    /// Notes that a level above the burst is made of turns, whose moments are in callers' hands.
    pub(crate) fn note_turns(&mut self, limit: &Limit) {
        if self.level > limit.capacity().get() as f64 {
            self.poured = Amount::MAX;
        }
    }

    /// Gives back a turn that has not come yet, unless later turns have been reserved behind it: the
    /// next caller would then be handed the same moment as the last of those.
    pub(crate) fn withdraw(&mut self, limit: &Limit, amount: Amount, turn: Time, now: Time) {
        let overdraft = self.level_at(limit, now) - limit.capacity().get() as f64;
        let behind = (overdraft - self.drained_in(limit, turn - now)).max(0.0);
        self.pour(limit, -(amount.get() as f64 - behind).max(0.0), now);
    }

    pub(crate) fn adapt(&mut self, limit: &Limit, feedback: Feedback, now: Time) {
        let (before, after) = (self.tuning(), self.tuning().after(feedback, limit, now));
        if after == before {
            return;
        }
        self.pour(limit, 0.0, now);
        self.set_tuning(Tuning { warmth: self.tuning().warmth, ..after });
        // The next turn keeps its moment, as the turns before it are already in callers' hands.
        let open_level = (limit.capacity() - Amount::ONE).get() as f64;
        if self.level > open_level {
            self.level = open_level + (self.level - open_level) * after.share(limit) / before.share(limit);
        }
        if feedback.pause > Span::ZERO {
            self.level = self.level.max(open_level + self.drained_in(limit, feedback.pause));
        }
        self.pour(limit, 0.0, now);
    }

    /// How much of a grant is surely still in the level. What has drained came back already, and others
    /// may have spent it since.
    ///
    /// A grant that had the bucket to itself has lost all that drained meanwhile. One that lay on top of
    /// older usage has lost nothing, as long as the level is that far above all that was poured later.
    /// Nothing comes back from under turns that are still to come: they keep their moments, and the next
    /// caller would be handed one of the same.
    pub(crate) fn undrained(&self, limit: &Limit, receipt: Receipt, now: Time) -> f64 {
        if self.poured == Amount::MAX && self.level_at(limit, now) > limit.capacity().get() as f64 {
            return 0.0;
        }
        let dated = receipt.dated + receipt.turn;
        let alone = receipt.amount.get() as f64 - self.drained_in(limit, self.at.max(now) - dated);
        // Warm-up and feedback raise the level by more than is poured.
        let Tuning { changed_at, paused_until, .. } = self.tuning();
        let is_tuned = limit.warm_up() > Span::ZERO || changed_at.max(paused_until) >= dated;
        if is_tuned || self.poured == Amount::MAX || self.poured < receipt.poured {
            return alone;
        }
        alone.max(self.level_at(limit, now) - (self.poured - receipt.poured).get() as f64)
    }

    /// Lets a bucket that was measured in the future drain again.
    pub(crate) fn rewind(&mut self, now: Time) -> bool {
        let stepped_back = self.at > now + CLOCK_TOLERANCE;
        if stepped_back {
            self.at = now;
            if let Some(tuning) = &mut self.tuning {
                (tuning.slowed_at, tuning.changed_at, tuning.paused_until) = (now, now, now);
            }
        }
        stepped_back
    }
}
