//! What the fallback admitted and the store has not heard of.

use quotaline_core::{Adjustment, Amount, Counter, CounterKey, Limit, Receipt, Span, Time, Usage};
use smallvec::SmallVec;

use crate::Op;
use crate::clock::Moment;

/// Replies that take more or less time move the store's clock, as a replica sees it, by less than this.
const CLOCK_JUMP: Span = Span::SECOND;

/// Kept as a counter of its own, so it ages as it would have in the store: after an hour's outage, a
/// limit by the second has one second's calls to write back, not an hour's.
#[derive(Debug)]
pub(crate) struct Debt {
    pub limit: Limit,
    pub counter: Counter,
    /// Whether a lane has it on its list. If not, it goes with the counter's next claim.
    pub listed: bool,
    /// A reading of the clock that `counter` is dated by.
    clock: Moment,
}

impl Debt {
    pub fn new(limit: &Limit, now: Moment) -> Self {
        Self { limit: limit.clone(), counter: Counter::empty(limit), listed: false, clock: now }
    }

    /// What the debt's own clock reads, if the store's has turned out to be another: a replica goes by
    /// its own until it first hears from the store, and the store's can step.
    fn outdated_time(&self, now: Moment) -> Option<Time> {
        let own = self.clock.counter + (now.local - self.clock.local);
        ((own - now.counter).max(now.counter - own) > CLOCK_JUMP).then_some(own)
    }

    /// Dates the debt by the store's clock as it is now known, so that more can be added.
    pub fn follow_clock(&mut self, now: Moment) {
        if self.outdated_time(now).is_some() {
            let items = self.items(now);
            (self.counter, self.clock) = (Counter::empty(&self.limit), now);
            for item in items {
                self.counter.adjust(&self.limit, item, Adjustment::More(item.amount), now.counter);
            }
        }
    }

    /// Each amount that still counts, with its date by the store's clock.
    pub fn items(&self, now: Moment) -> SmallVec<[Receipt; 1]> {
        let own = self.outdated_time(now).unwrap_or(now.counter);
        let generation = self.counter.generation;
        let item =
            |amount, dated| Receipt { generation, amount, dated, turn: Span::ZERO, poured: Amount::ZERO };
        match &self.counter.usage {
            Usage::Ledger(ledger) => {
                // A later date would keep all of a fixed window's usage for the next one.
                let dated =
                    |expires| self.limit.window_end(now.counter).unwrap_or(now.counter + (expires - own));
                ledger.live(own).iter().map(|entry| item(entry.amount, dated(entry.expires))).collect()
            }
            Usage::Bucket(_) => {
                let used = self.counter.used(&self.limit, own);
                (!used.is_zero()).then(|| item(used, now.counter)).into_iter().collect()
            }
        }
    }

    pub fn into_write_backs(self, key: CounterKey, now: Moment) -> impl Iterator<Item = Op> {
        self.items(now).into_iter().map(move |receipt| Op::Adjust {
            key,
            limit: self.limit.clone(),
            receipt,
            adjustment: Adjustment::More(receipt.amount),
        })
    }
}
