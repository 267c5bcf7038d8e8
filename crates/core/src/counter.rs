//! One interface over the two counter kinds. The engine's `counters.lua` is its twin inside Valkey.

use crate::{Amount, Bucket, Charge, Effect, Entry, Feedback, Ledger, Limit, Span, Standing, Time};

/// A counter dated further ahead than this shows that the clock has stepped back. It exceeds the
/// longest life of a lease, which is dated ahead on purpose.
pub(crate) const CLOCK_TOLERANCE: Span = Span::SECOND;

/// Tells apart the lives of a counter, so that a receipt from before it was emptied changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(pub u32);

impl Generation {
    fn starting(now: Time) -> Self {
        Self(now.micros() as u32)
    }
}

/// Proof of a grant, by which it can be adjusted later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub generation: Generation,
    pub amount: Amount,
    /// For a ledger, when the grant expires. For a bucket, when it began to drain.
    pub dated: Time,
    /// How long after that it may be used, if it reached into a bucket's future.
    pub turn: Span,
    /// For a bucket, its [`Bucket::poured`] with this grant.
    pub poured: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    /// Gives back this much of the grant, as far as it still counts.
    Less(Amount),
    /// Counts this much more, with the grant's date, even past the limit.
    More(Amount),
    /// Gives back a turn in a bucket, if it is still to come and is the last one reserved.
    Withdraw,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Usage {
    Ledger(Ledger),
    Bucket(Bucket),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub generation: Generation,
    pub usage: Usage,
}

impl Counter {
    pub fn empty(limit: &Limit) -> Self {
        let usage = if limit.is_bucket() {
            Usage::Bucket(Bucket::default())
        } else {
            Usage::Ledger(Ledger::default())
        };
        Self { generation: Generation::default(), usage }
    }

    pub fn used(&self, limit: &Limit, now: Time) -> Amount {
        match &self.usage {
            Usage::Ledger(ledger) => ledger.used(now),
            Usage::Bucket(bucket) => bucket.used(limit, now),
        }
    }

    /// When nothing will be in use any more, and the counter can be forgotten.
    pub fn empty_at(&self, limit: &Limit) -> Time {
        match &self.usage {
            Usage::Ledger(ledger) => ledger.empty_at(),
            Usage::Bucket(bucket) => bucket.forgettable_at(limit),
        }
    }

    /// Whether there is room for `need`, which is what [`Charge::need`] gave.
    pub fn fits(&self, charge: &Charge, need: Amount, now: Time) -> bool {
        let limit = &charge.limit;
        let when = if matches!(self.usage, Usage::Bucket(_)) { now + charge.reach } else { now };
        need.is_zero() || self.used(limit, when) + need <= limit.capacity()
    }

    /// How long until `need` fits, if it ever can.
    pub fn wait_for(&self, limit: &Limit, need: Amount, now: Time) -> Option<Span> {
        let most = limit.capacity() - need;
        (need <= limit.capacity()).then(|| match &self.usage {
            Usage::Ledger(ledger) => ledger.wait_until_used(most, now),
            Usage::Bucket(bucket) => bucket.drains_to(limit, most) - now,
        })
    }

    /// Carries out a charge, whether or not it fits. There is a receipt if it took anything.
    pub fn apply(&mut self, charge: &Charge, now: Time) -> Option<Receipt> {
        if charge.effect != Effect::Refund {
            let limit = &charge.limit;
            let reaches = charge.reach > Span::ZERO && limit.is_bucket();
            let turn =
                reaches.then(|| self.wait_for(limit, charge.amount.min(limit.capacity()), now)).flatten();
            let receipt = self.take(limit, charge.amount, now, Span::ZERO)?;
            if let (true, Usage::Bucket(bucket)) = (reaches, &mut self.usage) {
                bucket.note_turns(limit);
            }
            return Some(Receipt { turn: turn.unwrap_or_default(), ..receipt });
        }
        match &mut self.usage {
            Usage::Ledger(ledger) => ledger.refund(charge.amount),
            Usage::Bucket(bucket) => bucket.pour(&charge.limit, -(charge.amount.get() as f64), now),
        }
        None
    }

    /// Takes up to `want` to be spent within `life`, but at most an eighth of what is free, so that
    /// leases shrink as the limit nears and little is ever held back from other replicas.
    pub fn lease(&mut self, limit: &Limit, want: Amount, now: Time, life: Span) -> Option<Receipt> {
        let free = limit.capacity() - self.used(limit, now);
        self.take(limit, want.min(free / 8), now, life)
    }

    /// Counts `amount`, which may be spent up to `life` after `now`, whether or not it fits.
    pub fn take(&mut self, limit: &Limit, amount: Amount, now: Time, life: Span) -> Option<Receipt> {
        if amount.is_zero() {
            return None;
        }
        let dated = match &self.usage {
            Usage::Ledger(ledger) => ledger.expiry(limit, now, life),
            Usage::Bucket(bucket) => bucket.measured_at().max(now),
        };
        self.add(limit, amount, dated, now);
        let poured = if let Usage::Bucket(bucket) = &self.usage { bucket.poured() } else { Amount::ZERO };
        Some(Receipt { generation: self.generation, amount, dated, turn: Span::ZERO, poured })
    }

    /// The caller sees to it that no part of a grant is given back twice.
    pub fn adjust(&mut self, limit: &Limit, receipt: Receipt, adjustment: Adjustment, now: Time) {
        match (adjustment, &mut self.usage) {
            (_, Usage::Ledger(_)) if receipt.dated <= now => {}
            (Adjustment::More(amount), _) => self.add(limit, amount, receipt.dated, now),
            _ if receipt.generation != self.generation => {}
            (Adjustment::Withdraw, Usage::Bucket(bucket)) if now < receipt.dated + receipt.turn => {
                bucket.withdraw(limit, receipt.amount, receipt.dated + receipt.turn, now);
            }
            (Adjustment::Withdraw, _) => {}
            (Adjustment::Less(amount), Usage::Ledger(ledger)) => {
                ledger.remove(limit, Entry { expires: receipt.dated, amount });
            }
            (Adjustment::Less(amount), Usage::Bucket(bucket)) => {
                let undrained = bucket.undrained(limit, receipt, now);
                bucket.pour(limit, -undrained.clamp(0.0, amount.get() as f64), now);
            }
        }
    }

    fn add(&mut self, limit: &Limit, amount: Amount, dated: Time, now: Time) {
        if amount.is_zero() {
            return;
        }
        let was_empty = match &mut self.usage {
            Usage::Ledger(ledger) => {
                let was_empty = ledger.empty_at() <= now;
                ledger.add(limit, Entry { expires: dated, amount }, now);
                was_empty
            }
            Usage::Bucket(bucket) => {
                let was_empty = bucket.used(limit, now).is_zero();
                bucket.charge(limit, amount, now);
                was_empty
            }
        };
        if was_empty {
            self.generation = Generation::starting(now);
        }
    }

    /// Changes an adaptive bucket's rate, or pauses it.
    pub fn adapt(&mut self, limit: &Limit, feedback: Feedback, now: Time) {
        if let Usage::Bucket(bucket) = &mut self.usage {
            bucket.adapt(limit, feedback, now);
        }
    }

    /// What is allowed in each period, after feedback.
    pub fn rate_in_force(&self, limit: &Limit) -> f64 {
        match &self.usage {
            Usage::Ledger(_) => limit.rate(),
            Usage::Bucket(bucket) => bucket.rate(limit),
        }
    }

    pub fn is_paused(&self, now: Time) -> bool {
        matches!(&self.usage, Usage::Bucket(bucket) if now < bucket.tuning().paused_until)
    }

    /// How long until `queued` has all been served, if each part is taken as soon as it fits.
    pub fn wait_for_queue(&self, limit: &Limit, queued: Amount, now: Time) -> Option<Span> {
        let capacity = limit.capacity();
        let full_rounds = (queued - Amount::ONE).get().checked_div(capacity.get())?;
        let first = self.wait_for(limit, queued - capacity * full_rounds, now)?;
        let round = limit.period().micros() as f64 * (capacity.get() as f64 / self.rate_in_force(limit));
        let rounds = |count: u64| Span::from_micros((round * count as f64) as u64);
        Some(match limit.window_end(now) {
            Some(end) if first == Span::ZERO && full_rounds > 0 => (end - now) + rounds(full_rounds - 1),
            _ => first + rounds(full_rounds),
        })
    }

    /// Mends a counter that was written before the clock stepped back, so that it keeps its usage
    /// but does not lock callers out for the length of the step. Says whether anything changed.
    pub fn rewind(&mut self, limit: &Limit, now: Time) -> bool {
        let rewound = match &mut self.usage {
            Usage::Ledger(ledger) => ledger.rewind(limit, now),
            Usage::Bucket(bucket) => bucket.rewind(now),
        };
        if rewound {
            self.generation = Generation::starting(now);
        }
        rewound
    }

    /// What to tell a caller about this counter. `unmet` is the need that did not fit, if any.
    pub fn standing(&self, limit: &Limit, unmet: Option<Amount>, now: Time) -> Standing {
        let used = self.used(limit, now);
        let remaining = limit.capacity() - used;
        let retry_after = unmet.and_then(|need| self.wait_for(limit, need, now));
        let reset_after = retry_after
            .or_else(|| self.wait_for(limit, remaining + Amount::ONE, now))
            .or_else(|| limit.window_end(now).map(|end| end - now))
            .unwrap_or_default();
        Standing { used, remaining, reset_after, exceeded: unmet.is_some(), retry_after, current: true }
    }
}
