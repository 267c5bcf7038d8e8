//! The counter behind every window: a short list of amounts, each with the moment it stops counting.
//!
//! A fixed window has one entry, which expires at the window's end. In a sliding window a charge
//! expires one period after it was made, and charges that expire in the same 64th of the period merge
//! and take the later expiry. With 100 a minute, charges at 0.1 s and 0.9 s both count until 60.9 s.
//! So the list holds about 65 entries at most, and quota can only come back late, never early.

use smallvec::SmallVec;

use crate::counter::CLOCK_TOLERANCE;
use crate::{Algorithm, Amount, Limit, Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub expires: Time,
    pub amount: Amount,
}

/// Entries in order of expiry. None is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger(SmallVec<[Entry; 1]>);

impl FromIterator<Entry> for Ledger {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

/// Entries with the same slot merge.
fn slot(limit: &Limit, expires: Time) -> u64 {
    match limit.algorithm() {
        Algorithm::SlidingWindow => expires.micros() / (limit.period() / Limit::SLOTS).micros(),
        _ => 0,
    }
}

impl Ledger {
    /// The entries that still count at `now`.
    pub fn live(&self, now: Time) -> &[Entry] {
        &self.0[self.0.iter().take_while(|entry| entry.expires <= now).count()..]
    }

    pub(crate) fn used(&self, now: Time) -> Amount {
        self.live(now).iter().map(|entry| entry.amount).sum()
    }

    pub(crate) fn empty_at(&self) -> Time {
        self.0.last().map_or(Time::EPOCH, |entry| entry.expires)
    }

    /// How long until no more than `most` is in use.
    pub(crate) fn wait_until_used(&self, most: Amount, now: Time) -> Span {
        let mut kept = Amount::ZERO;
        let last_to_go = self.live(now).iter().rev().find(|entry| {
            kept += entry.amount;
            kept > most
        });
        last_to_go.map_or(Span::ZERO, |entry| entry.expires - now)
    }

    /// When a charge stops counting, if it may be spent up to `life` after `now`.
    pub(crate) fn expiry(&self, limit: &Limit, now: Time, life: Span) -> Time {
        match (limit.algorithm(), self.live(now).last()) {
            (Algorithm::SlidingWindow, _) => now + life + limit.period(),
            // Saves a look at the calendar, and keeps the window open if the clock has stepped back.
            (_, Some(open_window)) => open_window.expires,
            (_, None) => limit.window_end(now).unwrap_or(now),
        }
    }

    pub(crate) fn add(&mut self, limit: &Limit, entry: Entry, now: Time) {
        let expired = self.0.len() - self.live(now).len();
        self.0.drain(..expired);
        let target = slot(limit, entry.expires);
        let before = self.0.iter().rposition(|other| slot(limit, other.expires) <= target);
        match before {
            Some(index) if slot(limit, self.0[index].expires) == target => {
                let merged = &mut self.0[index];
                merged.expires = merged.expires.max(entry.expires);
                merged.amount += entry.amount;
            }
            _ => self.0.insert(before.map_or(0, |index| index + 1), entry),
        }
    }

    /// Takes `entry` out of the one that it was merged into.
    pub(crate) fn remove(&mut self, limit: &Limit, entry: Entry) {
        let target = slot(limit, entry.expires);
        if let Some(merged) = self.0.iter_mut().find(|other| slot(limit, other.expires) == target) {
            merged.amount -= entry.amount;
        }
        self.0.retain(|entry| !entry.amount.is_zero());
    }

    /// Takes `amount` out of the newest entries.
    pub(crate) fn refund(&mut self, mut amount: Amount) {
        for entry in self.0.iter_mut().rev() {
            (entry.amount, amount) = (entry.amount - amount, amount - entry.amount);
        }
        self.0.retain(|entry| !entry.amount.is_zero());
    }

    /// Brings forward what expires later than any charge made so far can.
    pub(crate) fn rewind(&mut self, limit: &Limit, now: Time) -> bool {
        if self.empty_at() <= now + limit.period() {
            return false;
        }
        // A fixed window is held to the end of the next one, as this one may be about to end.
        let latest = match limit.window_end(now) {
            Some(end) => limit.window_end(end).unwrap_or(end),
            None => now + limit.period() + CLOCK_TOLERANCE,
        };
        if self.empty_at() <= latest {
            return false;
        }
        let amount = self.used(latest);
        self.0.retain(|entry| entry.expires <= latest);
        self.add(limit, Entry { expires: latest, amount }, now);
        true
    }
}
