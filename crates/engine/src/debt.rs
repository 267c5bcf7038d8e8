//! What the fallback admitted and the store has not heard of.

use quotaline_core::{Adjustment, Amount, Counter, CounterKey, Limit, Receipt, Span, Time, Usage};
use smallvec::SmallVec;

use crate::Op;

/// Kept as a counter of its own, so it ages as it would have in the store: after an hour's outage, a
/// limit by the second has one second's calls to write back, not an hour's.
#[derive(Debug)]
pub(crate) struct Debt {
    pub limit: Limit,
    pub counter: Counter,
    /// Whether a lane has it on its list. If not, it goes with the counter's next claim.
    pub listed: bool,
}

impl Debt {
    pub fn new(limit: &Limit) -> Self {
        Self { limit: limit.clone(), counter: Counter::empty(limit), listed: false }
    }

    /// Each amount that still counts, with its date.
    pub fn items(&self, now: Time) -> SmallVec<[Receipt; 1]> {
        let item = |amount: Amount, dated| Receipt {
            generation: self.counter.generation,
            amount,
            dated,
            turn: Span::ZERO,
        };
        match &self.counter.usage {
            Usage::Ledger(ledger) => {
                ledger.live(now).iter().map(|entry| item(entry.amount, entry.expires)).collect()
            }
            Usage::Bucket(_) => {
                let used = self.counter.used(&self.limit, now);
                (!used.is_zero()).then(|| item(used, now)).into_iter().collect()
            }
        }
    }

    pub fn into_write_backs(self, key: CounterKey, now: Time) -> impl Iterator<Item = Op> {
        self.items(now).into_iter().map(move |receipt| Op::Adjust {
            key,
            limit: self.limit.clone(),
            receipt,
            adjustment: Adjustment::More(receipt.amount),
        })
    }
}
